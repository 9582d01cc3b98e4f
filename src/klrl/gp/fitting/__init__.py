"""A kernel's parameters and the noise, by marginal likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from klrl._checks import Seed, as_array, as_columns, as_count, as_points, as_real, as_seed
from klrl.gp.fitting.search import Search
from klrl.gp.rows import Rows
from klrl.kernels import Kernel, as_any_kernel

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

__all__ = ["KernelFit", "fit_kernel"]


class KernelFit(NamedTuple):
    """What `fit_kernel` found, ready for `OnlineGP(fit.kernel, fit.noise)`."""

    kernel: Kernel
    noise: float
    """The noise variance."""
    log_likelihood: float
    """Of all the rows: exact up to `exact_size` of them, and the block approximation beyond."""


def fit_kernel(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    *,
    noise: float | None = None,
    fixed: str | Iterable[str] = (),
    exact_size: int = 2500,
    rng: Seed = 0,
) -> KernelFit:
    """Maximises the marginal likelihood of y = f(X) + noise with f ~ GP(0, kernel).

    It tunes every continuous parameter that `fixed` does not name, and the noise variance unless
    that is given. The kernel's own values are one start among several that come from the data.
    Outputs share the kernel and the noise. The prior mean is 0, so centre y or add a constant to
    the kernel. `rng` draws the rows of the approximation that is used past `exact_size` rows.
    """
    kernel = as_any_kernel(kernel)
    x = as_points(X, "X")
    targets = as_columns(as_array(y, "y"), "y", len(x), "X")
    if targets.size == 0:
        raise ValueError("X and y must have at least one row, and y at least one output")
    if np.abs(targets).max() > 1e100:
        raise ValueError("y must be at most 1e100 in size; rescale it")
    held = {fixed} if isinstance(fixed, str) else set(fixed)
    if unknown := held - kernel.params.keys():
        raise ValueError(
            f"fixed names {min(unknown)!r}, but the kernel has only {', '.join(kernel.params)}"
        )
    search = Search(
        kernel,
        Rows(x, targets, np.ones(len(x))),
        noise=None if noise is None else as_real(noise, "noise", positive=True),
        fixed=held,
        exact_size=as_count(exact_size, "exact_size", minimum=10),
        seed=as_seed(rng),
    )
    best = search.polish(search.explore(), tolerance=1e-5)
    found, noises = search.space.split(best)
    return KernelFit(found, float(noises[0]), search.log_likelihood(best))
