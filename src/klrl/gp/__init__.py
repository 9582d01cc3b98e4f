"""Gaussian process regression: on a whole table, on a stream, and the fitting of kernels."""

from klrl.gp.batch import GP
from klrl.gp.fitting import KernelFit, fit_kernel
from klrl.gp.online import OnlineGP

__all__ = ["GP", "KernelFit", "OnlineGP", "fit_kernel"]
