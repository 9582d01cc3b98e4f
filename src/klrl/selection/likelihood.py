"""A score for `smc` that needs no environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from klrl._checks import Array, as_array, as_columns, as_points
from klrl.gp import OnlineGP
from klrl.kernels import Kernel


def predictive_likelihood(X: ArrayLike, y: ArrayLike, **options: Any) -> Callable[[Kernel], float]:
    """Scores a kernel by Σ log p(yₜ | earlier samples) under `OnlineGP(kernel, **options)`."""
    points, targets = as_points(X, "X"), as_array(y, "y")
    as_columns(targets, "y", len(points), "X")
    return partial(_log_likelihood, points, targets, options)


def _log_likelihood(X: Array, y: Array, options: dict[str, Any], kernel: Kernel) -> float:
    return OnlineGP(kernel, **options).update(X, y).log_likelihood
