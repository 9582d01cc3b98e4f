"""A score for `smc` that needs no environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from klrl._checks import Array, as_array, as_columns, as_points
from klrl.gp import OnlineGP
from klrl.kernels import Kernel
from klrl.selection.priors import NoisyKernel


def predictive_likelihood(
    X: ArrayLike, y: ArrayLike, **options: Any
) -> Callable[[Kernel | NoisyKernel], float]:
    """Scores a kernel by Σ log p(yₜ | earlier samples) under `OnlineGP(kernel, **options)`.

    A pair (kernel, noise) is scored with its own noise.
    """
    points, targets = as_points(X, "X"), as_array(y, "y")
    as_columns(targets, "y", len(points), "X")
    return partial(_log_likelihood, points, targets, options)


def _log_likelihood(
    X: Array, y: Array, options: dict[str, Any], candidate: Kernel | NoisyKernel
) -> float:
    if isinstance(candidate, tuple):
        return _log_likelihood(X, y, options | {"noise": candidate[1]}, candidate[0])
    return OnlineGP(candidate, **options).update(X, y).log_likelihood
