"""The LASSO: minimise |y − Xw|²/(2n) + alpha·|w|₁, to a duality gap of tol·|y|²/(2n)."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array, as_array, as_count, as_real
from klrl.sparse_coding.problem import Problem, Settings

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_TOL, _MAX_ITER, _L1_RATIO = 1e-8, 100_000, 1.0
_DEFAULTS = Settings(_TOL, _MAX_ITER)


class ConvergenceWarning(UserWarning):
    """The solver stopped before it could certify the requested duality gap."""


class LassoResult(NamedTuple):
    """A solution and its duality gap.

    With several targets, `gap` is the largest of their gaps and `n_iter` is their total.
    """

    coef: Array
    """The coefficients, with shape (p,) or (p, targets)."""
    gap: float
    """The duality gap: the objective is at most this far above its minimum."""
    n_iter: int
    """The number of coordinate descent sweeps plus the number of active-set iterations."""
    converged: bool


class LassoPath(NamedTuple):
    """The fields of `LassoResult`, stacked along a first axis in the order of `alphas`."""

    alphas: Array
    coef: Array
    gap: Array
    n_iter: NDArray[np.int64]
    converged: NDArray[np.bool_]


def lasso(
    X: Any,
    y: ArrayLike,
    alpha: float,
    *,
    l1_ratio: float = _L1_RATIO,
    positive: bool = False,
    penalty_factor: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    tol: float = _TOL,
    max_iter: int = _MAX_ITER,
    warm_start: ArrayLike | None = None,
) -> LassoResult:
    """Solves for a dense or sparse X (n, p) and y of shape (n,) or (n, targets), with no intercept.

    The penalty is alpha·(l1_ratio·|w|₁ + (1 − l1_ratio)·|w|²/2), and `positive` requires w ≥ 0.
    `penalty_factor` (p,) multiplies each column's penalty, and a factor of 0 leaves it unpenalised.
    `warm_start` holds coefficients to start from.
    """
    alphas = [as_real(alpha, "alpha", minimum=0)]
    settings = _as_settings(tol, max_iter, l1_ratio, positive)
    problem = Problem(X, y, sample_weight)
    settings = settings.with_factors(penalty_factor, problem.features)
    _, (result,) = _solve(problem, alphas, warm_start, settings)
    _warn_unless_converged(result)
    return result


def lasso_path(
    X: Any,
    y: ArrayLike,
    alphas: ArrayLike | int = 100,
    *,
    eps: float = 1e-3,
    l1_ratio: float = _L1_RATIO,
    positive: bool = False,
    penalty_factor: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    tol: float = _TOL,
    max_iter: int = _MAX_ITER,
) -> LassoPath:
    """Solves for each of `alphas`, in any order, with warm starts from the largest down.

    An integer gives that many values on a log scale, from the smallest alpha at which all
    penalised coefficients are zero down to `eps` times that alpha.
    """
    settings = _as_settings(tol, max_iter, l1_ratio, positive)
    problem = Problem(X, y, sample_weight)
    settings = settings.with_factors(penalty_factor, problem.features)
    if isinstance(alphas, Integral):
        count, eps = as_count(alphas, "alphas"), as_real(eps, "eps", positive=True)
        values = problem.automatic_alphas(count, eps, [settings.l1_ratio], settings)[0]
    else:
        values = as_array(alphas, "alphas")
    if values.ndim != 1 or values.size == 0 or values.min() < 0:
        raise ValueError(
            f"alphas must be a count or a sequence of numbers that are at least 0, got {alphas!r}"
        )
    coefs, results = _solve(problem, values.tolist(), None, settings)
    _warn_unless_converged(*results)
    gap, n_iter, converged = map(np.array, zip(*(each[1:] for each in results), strict=True))
    return LassoPath(values.copy(), coefs, gap, n_iter, converged)


def lasso_gram(
    gram: ArrayLike,
    xty: ArrayLike,
    alpha: float,
    *,
    yty: float | None = None,
    n_samples: int = 1,
    l1_ratio: float = _L1_RATIO,
    positive: bool = False,
    penalty_factor: ArrayLike | None = None,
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
    settings = _as_settings(tol, max_iter, l1_ratio, positive)
    settings = settings.with_factors(penalty_factor, len(products))
    result = LassoResult(
        *_core.lasso_gram(
            matrix,
            products,
            as_real(alpha, "alpha", minimum=0),
            as_real(yty, "yty", minimum=0),
            as_count(n_samples, "n_samples"),
            _as_start(warm_start, products.shape),
            settings,
        )
    )
    l1 = n_samples * alpha * l1_ratio
    _require_real_residual(matrix, products, yty, result.coef, l1, settings.factors)
    _warn_unless_converged(result)
    return result


def _solve(
    problem: Problem, alphas: list[float], warm_start: ArrayLike | None, settings: Settings
) -> tuple[Array, list[LassoResult]]:
    """Returns all the coefficients, with alphas along the first axis, and a result for each."""
    starts, count = None, len(problem.targets)
    if warm_start is not None:
        shape = (problem.features,) if problem.flat else (problem.features, count)
        starts = np.ascontiguousarray(_as_start(warm_start, shape).T)
    coefs, _, gaps, iterations, converged = problem.solve(alphas, starts, settings)
    if problem.flat:
        return coefs, [
            LassoResult(coefs[a], gaps[a], iterations[a], bool(converged[a]))
            for a in range(len(alphas))
        ]
    return coefs.reshape(len(alphas), count, -1).swapaxes(1, 2), [
        LassoResult(coefs[part].T, max(gaps[part]), sum(iterations[part]), all(converged[part]))
        for part in (slice(first, first + count) for first in range(0, len(coefs), count))
    ]


def _as_settings(tol: float, max_iter: int, l1_ratio: float, positive: bool) -> Settings:
    if tol is _TOL and max_iter is _MAX_ITER and l1_ratio is _L1_RATIO and positive is False:
        return _DEFAULTS  # Checking the defaults would take a tenth of a small problem's time.
    if not isinstance(positive, bool | np.bool_):
        raise TypeError(f"positive must be True or False, got {positive!r}")
    return Settings(
        as_real(tol, "tol", minimum=0),
        as_count(max_iter, "max_iter"),
        as_real(l1_ratio, "l1_ratio", minimum=0, maximum=1),
        bool(positive),
    )


def _as_start(warm_start: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if warm_start is None:
        return np.zeros(shape)
    start = as_array(warm_start, "warm_start")
    if start.shape != shape:
        raise ValueError(f"warm_start must have shape {shape}, got {start.shape}")
    return start


# The next two checks allow for the rounding errors of products that were summed in float32.
def _require_gram(gram: Array, p: int) -> None:
    if gram.shape != (p, p):
        raise ValueError(f"gram must have shape ({p}, {p}) to match xty, got {gram.shape}")
    diagonal = gram.diagonal()
    if diagonal.min() < 0 or (gram - gram.T).max() > 1e-5 * diagonal.max():
        raise ValueError("gram must be symmetric and positive semidefinite, as XᵀX is")


def _require_real_residual(
    gram: Array, xty: Array, yty: float, coef: Array, l1: float, factors: Array | None
) -> None:
    """Raises if no X and y could have given these products.

    The residual r = y − Xw must satisfy |Xⱼ·r| ≤ |Xⱼ|·|r|, and a solution w must satisfy
    l1·Σ factorⱼ·|wⱼ| ≤ |y|².
    """
    with np.errstate(all="ignore"):
        lengths, correlations = np.sqrt(gram.diagonal()), xty - gram @ coef
        rounding = 1e-5 * (yty + (np.abs(coef) @ lengths) ** 2)
        residual = np.sqrt(yty - coef @ (xty + correlations) + rounding)
        diverged = l1 * np.abs(coef if factors is None else factors * coef).sum() > yty
        if diverged or not (np.abs(correlations) <= lengths * residual).all():
            raise ValueError("gram, xty and yty must be XᵀX, Xᵀy and |y|² of one X and y")


def _warn_unless_converged(*results: LassoResult) -> None:
    if gaps := [result.gap for result in results if not result.converged]:
        warnings.warn(
            f"the LASSO stopped at a duality gap of {max(gaps):.3g}, above tol·|y|²/(2n); "
            "raise alpha, tol or max_iter",
            ConvergenceWarning,
            stacklevel=3,
        )
