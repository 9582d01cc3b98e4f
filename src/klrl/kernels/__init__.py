"""Kernels are immutable, and combine with `+` and `*`."""

from klrl.kernels.base import (
    Constant,
    Kernel,
    Product,
    Sum,
    as_any_kernel,
    as_kernel,
    kernel_from_state,
)
from klrl.kernels.custom import CustomKernel
from klrl.kernels.kinds import RBF, Delta, Linear, Matern, Periodic, Polynomial, RationalQuadratic

__all__ = [
    "RBF",
    "Constant",
    "CustomKernel",
    "Delta",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Product",
    "RationalQuadratic",
    "Sum",
    "as_any_kernel",
    "as_kernel",
    "kernel_from_state",
]
