"""The LASSO: minimise |y − Xw|²/(2n) + alpha·|w|₁, to a duality gap of tol·|y|²/(2n)."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array, as_array, as_columns, as_count, as_points, as_real

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_TOL, _MAX_ITER = 1e-8, 100_000


class ConvergenceWarning(UserWarning):
    """The solver stopped before it could certify the duality gap asked for."""


class LassoResult(NamedTuple):
    """A solution and its certificate. Several targets give the largest gap and all iterations."""

    coef: Array
    """Shape (p,), or (p, targets)."""
    gap: float
    """The duality gap: the objective is at most this far above its minimum."""
    n_iter: int
    """Coordinate sweeps and active-set steps."""
    converged: bool


class LassoPath(NamedTuple):
    """The fields of `LassoResult` along a first axis that follows `alphas`."""

    alphas: Array
    coef: Array
    gap: Array
    n_iter: NDArray[np.int64]
    converged: NDArray[np.bool_]


def lasso(
    X: ArrayLike,
    y: ArrayLike,
    alpha: float,
    *,
    tol: float = _TOL,
    max_iter: int = _MAX_ITER,
    warm_start: ArrayLike | None = None,
) -> LassoResult:
    """Solves for X of shape (n, p) and y of shape (n,) or (n, targets). There is no intercept.

    `warm_start` holds coefficients to start from.
    """
    alphas = [as_real(alpha, "alpha", minimum=0)]
    (result,) = _solve_designs(X, y, alphas, tol, max_iter, warm_start)
    _warn_unless_converged(result)
    return result


def lasso_path(
    X: ArrayLike, y: ArrayLike, alphas: ArrayLike, *, tol: float = _TOL, max_iter: int = _MAX_ITER
) -> LassoPath:
    """Solves for each of `alphas`, in any order, with warm starts from the largest down."""
    values = as_array(alphas, "alphas")
    if values.ndim != 1 or values.size == 0 or values.min() < 0:
        raise ValueError(
            f"alphas must be a sequence of numbers that are at least 0, got {alphas!r}"
        )
    results = _solve_designs(X, y, values.tolist(), tol, max_iter, None)
    _warn_unless_converged(*results)
    coef, gap, n_iter, converged = map(np.array, zip(*results, strict=True))
    return LassoPath(values.copy(), coef, gap, n_iter, converged)


def lasso_gram(
    gram: ArrayLike,
    xty: ArrayLike,
    alpha: float,
    *,
    yty: float | None = None,
    n_samples: int = 1,
    tol: float = _TOL,
    max_iter: int = _MAX_ITER,
    warm_start: ArrayLike | None = None,
) -> LassoResult:
    """Solves from gram = XᵀX, which may be singular, xty = Xᵀy of shape (p,) and yty = |y|².

    `yty` only scales the stopping rule. Without it, y is taken to lie in the span of X.
    """
    matrix, products = as_array(gram, "gram"), as_array(xty, "xty")
    if products.ndim != 1 or products.size == 0:
        raise ValueError(f"xty must have shape (p,), got {products.shape}")
    _require_gram(matrix, len(products))
    if yty is None:
        yty = _core.spanned_squared_norm(matrix, products)
    result = LassoResult(
        *_core.lasso_gram(
            matrix,
            products,
            as_real(alpha, "alpha", minimum=0),
            as_real(yty, "yty", minimum=0),
            as_count(n_samples, "n_samples"),
            _as_start(warm_start, products.shape),
            *_stopping_rule(tol, max_iter),
        )
    )
    _require_real_residual(matrix, products, yty, result.coef, n_samples * alpha)
    _warn_unless_converged(result)
    return result


def _solve_designs(
    X: ArrayLike,
    y: ArrayLike,
    alphas: list[float],
    tol: float,
    max_iter: int,
    warm_start: ArrayLike | None,
) -> list[LassoResult]:
    """A result for each alpha."""
    design, transposed = _as_design(X)
    n, p = design.shape[::-1] if transposed else design.shape
    if n == 0:
        raise ValueError("X must have at least one row")
    targets = as_array(y, "y")
    start = _as_start(warm_start, (p, *targets.shape[1:]))
    rule = _stopping_rule(tol, max_iter)
    if targets.shape == (n,):
        path = _core.lasso_path(design, transposed, targets, alphas, start, *rule)
        return list(map(LassoResult._make, path))
    columns = as_columns(targets, "y", n, "X").T
    if len(columns) == 0:
        raise ValueError("y must have at least one column")
    _core.require_memory(16 * len(alphas) * start.size, "the coefficients")
    paths = [
        _core.lasso_path(design, transposed, target, alphas, first, *rule)
        for target, first in zip(columns, start.T, strict=True)
    ]
    return [_side_by_side(*solutions) for solutions in zip(*paths, strict=True)]


def _as_design(X: ArrayLike) -> tuple[Array, bool]:
    """X or its transpose, whichever is row-major. The core notices values that are not finite."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        flags = X.flags
        if flags.aligned and flags.forc:
            return (X, False) if flags.c_contiguous else (X.T, True)
    return as_points(X, "X"), False


def _side_by_side(*solutions: tuple[Array, float, int, bool]) -> LassoResult:
    coefs, gaps, iterations, converged = zip(*solutions, strict=True)
    return LassoResult(np.column_stack(coefs), max(gaps), sum(iterations), all(converged))


def _stopping_rule(tol: float, max_iter: int) -> tuple[float, int]:
    if tol is _TOL and max_iter is _MAX_ITER:  # checking them is a tenth of a small call
        return tol, max_iter
    return as_real(tol, "tol", minimum=0), as_count(max_iter, "max_iter")


def _as_start(warm_start: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if warm_start is None:
        return np.zeros(shape)
    start = as_array(warm_start, "warm_start")
    if start.shape != shape:
        raise ValueError(f"warm_start must have shape {shape}, got {start.shape}")
    return start


# Both checks leave room for products that were summed in float32.
def _require_gram(gram: Array, p: int) -> None:
    if gram.shape != (p, p):
        raise ValueError(f"gram must have shape ({p}, {p}) to match xty, got {gram.shape}")
    diagonal = gram.diagonal()
    if diagonal.min() < 0 or (gram - gram.T).max() > 1e-5 * diagonal.max():
        raise ValueError("gram must be symmetric and positive semidefinite, as XᵀX is")


def _require_real_residual(
    gram: Array, xty: Array, yty: float, coef: Array, penalty: float
) -> None:
    """For a real X and y, r = y − Xw has |Xⱼ·r| ≤ |Xⱼ|·|r|, and a solution penalty·|w|₁ ≤ |y|²."""
    with np.errstate(all="ignore"):
        lengths, correlations = np.sqrt(gram.diagonal()), xty - gram @ coef
        rounding = 1e-5 * (yty + (np.abs(coef) @ lengths) ** 2)
        residual = np.sqrt(yty - coef @ (xty + correlations) + rounding)
        ran_away = penalty * np.abs(coef).sum() > yty
        if ran_away or not (np.abs(correlations) <= lengths * residual).all():
            raise ValueError("gram, xty and yty must be XᵀX, Xᵀy and |y|² of one X and y")


def _warn_unless_converged(*results: LassoResult) -> None:
    if gaps := [result.gap for result in results if not result.converged]:
        warnings.warn(
            f"the LASSO stopped at a duality gap of {max(gaps):.3g}, above tol·|y|²/(2n); "
            "raise alpha, tol or max_iter",
            ConvergenceWarning,
            stacklevel=3,
        )
