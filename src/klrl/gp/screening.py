"""Quick looks at a table, for structure that a climb from long length scales would not find."""

from __future__ import annotations

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.gp.rows import Indices, Rows

MAX_COLUMNS = 64  # A wider table is not screened.
_MAX_ROWS = 3000
_MAX_FEATURES = 600
_CELLS = 5  # along each column of a pair's grid
_SIGNIFICANT = 7.0  # standard deviations of a χ² statistic


def interacting_columns(rows: Rows) -> Indices:
    """The two columns on whose grid y varies most, or none if chance can explain it."""
    x, y, _ = _sample(rows)
    n, d = x.shape
    if not 2 < d <= MAX_COLUMNS:
        return np.empty(0, np.intp)
    edges = np.quantile(x, np.arange(1, _CELLS) / _CELLS, axis=0)
    cells = (x > edges[:, None]).sum(axis=0)
    members = 1.0 * (cells[..., None] == np.arange(_CELLS)).reshape(n, -1)
    counts, explained = _core.matmul(members, members, True), np.zeros((d * _CELLS, d * _CELLS))
    for values in (y - y.mean(axis=0)).T[:8]:
        sums = _core.matmul(members * (values / (values.std() or 1))[:, None], members, True)
        explained = np.maximum(explained, sums**2 / counts.clip(1))
    chi2, free = (
        each.reshape(d, _CELLS, d, _CELLS).sum(axis=(1, 3)) for each in (explained, counts > 0)
    )
    scores = np.triu((chi2 - free) / np.sqrt(2 * free), 1)
    if scores.max() < _SIGNIFICANT:
        return np.empty(0, np.intp)
    return np.array(np.unravel_index(scores.argmax(), scores.shape))


def additive_error(rows: Rows) -> float:
    """The leave-one-out squared error of a sum of piecewise linear functions, one for each column.

    It is a weighted mean over rows and outputs, and infinite for a table that is not screened.
    """
    x, y, weights = _sample(rows)
    errors, roots = [np.inf], np.sqrt(weights / weights.mean())[:, None]
    for knots in (5, 10, 20) if 1 < x.shape[1] <= MAX_COLUMNS else ():
        features = np.hstack([_hats(column, knots) for column in x.T]) * roots
        if features.shape[1] > min(len(x) / 2, _MAX_FEATURES):
            break
        gram = _core.matmul(features, features, True) + 0.01 * np.eye(features.shape[1])
        solved, targets = _core.solve_positive(gram, features.T), (y - y.mean(axis=0)) * roots
        residuals = targets - _core.matmul(features, _core.matmul(solved, targets))
        leverages = np.einsum("ij,ji->i", features, solved)
        errors.append(float(np.mean((residuals / (1 - leverages[:, None])) ** 2)))
    return min(errors)


def _sample(rows: Rows) -> Rows:
    return rows.take(slice(None, None, -(-len(rows.x) // _MAX_ROWS)))


def _hats(values: Array, count: int) -> Array:
    """The basis of linear interpolation between at most `count` quantiles."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, count), method="nearest"))
    places = np.interp(values, knots, np.arange(len(knots)))
    hats: Array = (1 - np.abs(places[:, None] - np.arange(len(knots)))).clip(0)
    return hats
