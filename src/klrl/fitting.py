"""The documented import path of `fit_kernel` and its result, which live in `klrl.gp`."""

from klrl.gp import KernelFit, fit_kernel

__all__ = ["KernelFit", "fit_kernel"]
