"""Gaussian process regression: on a stream, and the fitting of kernels."""

from klrl.gp.fitting import KernelFit, fit_kernel
from klrl.gp.online import OnlineGP

__all__ = ["KernelFit", "OnlineGP", "fit_kernel"]
