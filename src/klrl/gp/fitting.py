"""A kernel's parameters and the noise, by marginal likelihood."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from klrl._checks import Seed, as_array, as_columns, as_count, as_points, as_real, as_seed
from klrl.gp.rows import Rows, without_copies
from klrl.gp.search import Search
from klrl.kernels import Kernel, as_any_kernel
from klrl.kernels.base import Constant, Sum

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

__all__ = ["KernelFit", "fit_kernel"]

_HIGH_LEVEL = 100.0  # a mean of y, in its standard deviations
_MAX_SIGNAL_TO_NOISE = 1e10  # Beyond this ratio of variances, a GP's jitter would rival its noise.


class KernelFit(NamedTuple):
    """What `fit_kernel` found, ready for `OnlineGP(fit.kernel, fit.noise)`."""

    kernel: Kernel
    noise: float
    """The noise variance."""
    log_likelihood: float
    """Of the rows: exact up to `exact_size` of them, and the block approximation beyond."""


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
    the kernel. While the noise is sought, exact copies of a row count once.
    `rng` draws the rows of the approximation that is used past `exact_size` rows.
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
    noise = None if noise is None else as_real(noise, "noise", positive=True)
    rows = Rows(x, targets, np.ones(len(x)))
    if noise is None and len((distinct := without_copies(rows, rescale=True)[0]).x) < len(x):
        rows = distinct._replace(weights=np.ones(len(distinct.x)))
    new_search = partial(
        Search, exact_size=as_count(exact_size, "exact_size", minimum=10), seed=as_seed(rng)
    )

    # A level far above the targets' spread would hide the rest from the search, so it is taken off.
    constant = next((name for name in _constant_terms(kernel) if name not in held), None)
    levels = rows.y.mean(axis=0)
    level = float(np.abs(levels).max())
    is_high = constant is not None and level > _HIGH_LEVEL * rows.y.std(axis=0).max() > 0
    search = new_search(kernel, rows._replace(y=rows.y - levels * is_high), noise=noise, fixed=held)
    best = search.polish(search.explore(), tolerance=1e-5)
    found, (noise,) = search.space.split(best)
    if constant and is_high:
        variance = min(level**2, _MAX_SIGNAL_TO_NOISE * noise)
        if level * rows.y.std(axis=0).max() > variance:
            raise ValueError(
                f"the mean of y, {level:.3g}, is too large beside its noise for a constant in the "
                "kernel to carry; subtract it from y"
            )
        found = found.with_params(**{constant: variance})
        search = new_search(found, rows, noise=noise, fixed=set(found.params))
        best = search.given
    return KernelFit(found, float(noise), search.log_likelihood(best))


def _constant_terms(kernel: Kernel, path: str = "") -> list[str]:
    """The names of the variances of the constants that are added to the rest of the kernel."""
    if isinstance(kernel, Sum):
        return _constant_terms(kernel.k1, f"{path}k1__") + _constant_terms(kernel.k2, f"{path}k2__")
    return [f"{path}variance"] if isinstance(kernel, Constant) else []
