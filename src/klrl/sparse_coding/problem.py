"""The LASSO's data and settings, in the forms that the core reads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import Array, as_array, as_columns, as_float_points

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Design: TypeAlias = tuple[Any, ...]
"""A dense X is (row-major values, whether they are X's transpose). A sparse X is
(n, column starts, row indices, values), in compressed sparse column format.
"""

_IN_PLACE = (np.dtype(np.float64), np.dtype(np.float32))
_LEAST_ALPHA = 1e-15  # Every automatic alpha has this value if no column is correlated with y.


class Settings(NamedTuple):
    tol: float
    max_iter: int
    l1_ratio: float = 1.0
    positive: bool = False
    intercept: bool = False
    factors: Array | None = None

    def with_factors(self, penalty_factor: ArrayLike | None, features: int) -> Settings:
        """These settings, with a checked penalty factor for each of the columns."""
        if penalty_factor is None:
            return self
        factors = as_array(penalty_factor, "penalty_factor")
        if factors.shape != (features,):
            raise ValueError(
                f"penalty_factor must have shape ({features},), one value for each column, "
                f"got {factors.shape}"
            )
        if factors.min() < 0:
            raise ValueError(f"penalty_factor must not be negative, got {factors.min()}")
        return self._replace(factors=factors)


class Problem:
    """X of shape (n, p), y of shape (n,) or (n, targets), and the rows' weights."""

    def __init__(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> None:
        self.design, (n, self.features) = _as_design(X, read_whole=sample_weight is None)
        if n == 0:
            raise ValueError("X must have at least one row")
        given = as_array(y, "y")
        self.flat = given.shape == (n,)
        self.targets: Array = (
            given[None] if self.flat else np.ascontiguousarray(as_columns(given, "y", n, "X").T)
        )
        """The transpose of y, with shape (targets, n)."""
        if len(self.targets) == 0:
            raise ValueError("y must have at least one column")
        self.weights = None if sample_weight is None else _as_weights(sample_weight, n)

    def solve(
        self, alphas: list[float], starts: Array | None, settings: Settings
    ) -> tuple[Array, list[float], list[float], list[int], list[int]]:
        """Returns the coefficients, intercepts, gaps, iteration counts and convergence flags.

        Each is ordered by alpha and then by target. `starts` holds the initial coefficients in
        row-major order, with a row for each target.
        """
        return _core.lasso_paths(
            self.design, self.targets, len(self.targets), self.weights, alphas, starts, settings
        )

    def automatic_alphas(
        self, count: int, eps: float, l1_ratios: list[float], settings: Settings
    ) -> Array:
        """A row of `count` alphas for each of `l1_ratios`, on a log scale.

        A row runs from the smallest alpha at which all penalised coefficients are zero to `eps`
        times that.
        """
        if min(l1_ratios) == 0:
            raise ValueError("no alpha gives zeros at l1_ratio=0, so alphas must list its values")
        _core.require_memory(8 * count * len(l1_ratios), "alphas")
        largest = _core.largest_lasso_alpha(self.design, self.targets, self.weights, settings)
        if largest == 0:
            return np.full((len(l1_ratios), count), _LEAST_ALPHA)
        return np.array([np.geomspace(largest / r, eps * largest / r, count) for r in l1_ratios])


def _as_design(X: Any, *, read_whole: bool) -> tuple[Design, tuple[int, ...]]:
    """Converts X to the form that the core reads, and also returns its shape.

    The core rejects values that are not finite, but only in the rows that it reads. `read_whole`
    means that it will read every row, so a contiguous array need not be checked here.
    """
    if read_whole and type(X) is np.ndarray and X.dtype in _IN_PLACE and X.ndim == 2 and X.size:
        flags = X.flags
        if flags.aligned and flags.forc:
            return (X, False) if flags.c_contiguous else (X.T, True), X.shape
    if hasattr(X, "tocsc"):
        return _as_sparse_design(X), X.shape
    by_columns = isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0 and X.flags.fnc
    values = as_float_points(X.T if by_columns else X, "X")
    return (values, by_columns), values.shape[::-1] if by_columns else values.shape


def _as_sparse_design(X: Any) -> Design:
    if X.ndim != 2 or X.shape[1] == 0 or X.shape[0] >= 2**31:
        raise ValueError(f"a sparse X must have shape (n, p) with n under 2³¹, got {X.shape}")
    columns = X.tocsc()
    if not columns.has_canonical_format:
        columns = columns.copy()
        columns.sum_duplicates()
    return (
        X.shape[0],
        np.require(columns.indptr, np.int64, ["C", "A"]),
        np.require(columns.indices, np.int32, ["C", "A"]),
        as_array(columns.data, "X"),
    )


def _as_weights(sample_weight: ArrayLike, n: int) -> Array:
    """Checks the weights, and scales the largest to 1 because only their ratios matter."""
    weights = as_array(sample_weight, "sample_weight")
    if weights.shape not in ((), (n,)):
        raise ValueError(f"sample_weight must have shape ({n},), got {weights.shape}")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, got {weights.min()}")
    if weights.max() == 0:
        raise ValueError("sample_weight must hold at least one weight that is not zero")
    return np.full(n, weights / weights.max())
