"""Destructive KOMP with the RBF kernel, as fast as NumPy and LAPACK allow.

It pivots or factorises at once, whichever the caller says suits the rank, and delays its updates.
It bounds what the pivots leave out as klrl does, but makes no allowance for rounding.
"""

from typing import Any

import numpy as np
import numpy_gram
from scipy.linalg import blas, cho_factor, cho_solve, lapack

JITTER = 1e-12
MIN_NOVELTY = 1e-10
DELAY = 64


def by_pivoting(x: Any, w: Any, length: float, tol: float) -> tuple[Any, Any]:
    """Pivots until what is left can cost a thousandth of tol² at most, then prunes."""
    n = len(x)
    left, right = numpy_gram.scaled_squared_distances(x, x, -0.5 / length**2)
    right = np.ascontiguousarray(right)
    features, residuals, pivots = np.empty((min(n, 1000), n)), np.ones(n), []
    spread = np.linalg.eigvalsh(w.T @ w)[-1]
    while (
        residuals[pivot := residuals.argmax()] > MIN_NOVELTY
        and spread * residuals.sum() > 1e-3 * tol**2
    ):
        rank = len(pivots)
        row = np.exp(left[pivot] @ right, out=features[rank])
        row -= features[:rank, pivot] @ features[:rank]
        row[pivot] += JITTER
        row *= row[pivot] ** -0.5
        residuals -= row * row
        pivots.append(pivot)
    upper, whitened = np.triu(features[: len(pivots), pivots]), features[: len(pivots)] @ w
    weights = lapack.dtrtrs(upper, whitened)[0]
    kept = _eliminate(lapack.dpotri(upper.T, lower=True)[0], weights, tol**2, n)
    columns = upper[:, kept]
    return np.array(pivots)[kept], cho_solve(cho_factor(columns.T @ columns), columns.T @ whitened)


def at_full_rank(x: Any, w: Any, length: float, max_size: int) -> tuple[Any, Any]:
    gram = numpy_gram.rbf(x, x, length, np.empty((len(x), len(x))))
    lower = lapack.dpotrf(gram.T, lower=True, clean=False)[0]
    kept = _eliminate(lapack.dpotri(lower, lower=True, overwrite_c=True)[0], w, 0, max_size)
    rows = gram[kept]
    factor = cho_factor(rows[:, kept], overwrite_a=True, check_finite=False)
    return kept, cho_solve(factor, rows @ w, check_finite=False)


def _eliminate(inverse: Any, weights: Any, budget: float, max_size: int) -> Any:
    """The points kept, given the lower triangle of K⁻¹ in Fortran order."""
    kept, weights = np.arange(len(weights)), np.array(weights, order="F")
    while True:
        size = len(kept)
        diagonal, gone, updates = inverse.diagonal().copy(), np.zeros(size), np.empty((DELAY, size))
        for t in range(DELAY):
            costs = np.einsum("ij,ij->i", weights, weights) / diagonal + gone
            j = costs.argmin()
            budget -= costs[j]
            if budget < 0 and size - t <= max_size:
                return kept[gone == 0]
            column, scale = updates[t], diagonal[j] ** -0.5
            column[:j], column[j:] = inverse[j, :j], inverse[j:, j]
            column -= updates[:t, j] @ updates[:t]
            column *= scale
            blas.dger(-scale, column, weights[j].copy(), a=weights, overwrite_a=True)
            diagonal -= column * column
            diagonal[j], gone[j] = 1, np.inf
        live = np.flatnonzero(gone == 0)
        kept, weights = kept[live], np.asfortranarray(weights[live])
        inverse = inverse.T.take(live, 0).take(live, 1).T
        inverse = blas.dsyrk(-1, updates[:, live].T, 1, inverse, lower=True, overwrite_c=True)
