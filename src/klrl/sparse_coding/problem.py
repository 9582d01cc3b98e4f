"""The LASSO's data and settings, in the forms that the core reads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import Array, as_array, as_columns, as_float_points

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Design: TypeAlias = tuple[Any, ...]
"""(row-major values, whether they are X's transpose), or (n, starts, rows, values) by column."""

_IN_PLACE = (np.dtype(np.float64), np.dtype(np.float32))
_LEAST_ALPHA = 1e-15  # the whole of an automatic path, if no column is correlated with y


class Settings(NamedTuple):
    tol: float
    max_iter: int
    l1_ratio: float = 1.0
    positive: bool = False
    intercept: bool = False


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
        """(targets, n)"""
        if len(self.targets) == 0:
            raise ValueError("y must have at least one column")
        self.weights = None if sample_weight is None else _as_weights(sample_weight, n)

    def solve(
        self, alphas: list[float], starts: Array | None, settings: Settings
    ) -> tuple[Array, list[float], list[float], list[int], list[int]]:
        """Coefficients, intercepts, gaps, iterations and convergence, by alpha and then target.

        `starts` is row-major, with a row for each target.
        """
        return _core.lasso_paths(
            self.design, self.targets, len(self.targets), self.weights, alphas, starts, settings
        )

    def automatic_alphas(
        self, count: int, eps: float, l1_ratios: list[float], settings: Settings
    ) -> Array:
        """For each ratio, a row from the least alpha that gives zeros down to `eps` times that."""
        if min(l1_ratios) == 0:
            raise ValueError("no alpha gives zeros at l1_ratio=0, so alphas must list its values")
        _core.require_memory(8 * count * len(l1_ratios), "alphas")
        largest = _core.largest_lasso_alpha(self.design, self.targets, self.weights, settings)
        if largest == 0:
            return np.full((len(l1_ratios), count), _LEAST_ALPHA)
        return np.array([np.geomspace(largest / r, eps * largest / r, count) for r in l1_ratios])


def _as_design(X: Any, *, read_whole: bool) -> tuple[Design, tuple[int, ...]]:
    """X for the core, and its shape.

    The core notices values that are not finite in the rows that it reads. So with `read_whole`,
    a contiguous array is passed unchecked.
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
    """Scaled to at most 1, since only their ratios matter."""
    weights = as_array(sample_weight, "sample_weight")
    if weights.shape not in ((), (n,)):
        raise ValueError(f"sample_weight must have shape ({n},), got {weights.shape}")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, got {weights.min()}")
    if weights.max() == 0:
        raise ValueError("sample_weight must hold at least one weight that is not zero")
    return np.full(n, weights / weights.max())
