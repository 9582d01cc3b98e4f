"""A table's rows with their weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask, as_array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Indices = NDArray[np.intp]


class Rows(NamedTuple):
    x: Array
    """(n, d)"""
    y: Array
    """(n, outputs)"""
    weights: Array
    """(n,), positive. A row's noise variance is divided by its weight."""

    def take(self, index: Indices | Mask | slice) -> Rows:
        return Rows(self.x[index], self.y[index], self.weights[index])


def as_weights(sample_weight: ArrayLike | None, count: int) -> Array:
    """A checked weight for each of `count` rows. Some may be 0."""
    if sample_weight is None:
        return np.ones(count)
    weights = as_array(sample_weight, "sample_weight")
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight must have shape ({count},), got {weights.shape}")
    if not ((weights == 0) | ((weights >= 1e-100) & (weights <= 1e100))).all():
        raise ValueError("sample_weight must be 0 or positive, between 1e-100 and 1e100")
    return np.full(count, weights)


def without_copies(rows: Rows, *, rescale: bool) -> tuple[Rows, Indices]:
    """The rows sorted, with the copies of each merged into its weight, and where each row went.

    Copies would suggest that there is no noise. But where some x has two different targets, its
    repeats are real measurements, and all rows stay. `rescale` keeps the mean weight as it was,
    so that a noise variance that is found describes one row and not all its copies.
    """
    order = np.argsort(rows.x[:, 0])
    if not np.diff(rows.x[order, 0]).all():
        order = np.lexsort((*rows.y.T, *rows.x.T[::-1]))
    rows, places = rows.take(order), np.empty(len(order), np.intp)
    same_x = (rows.x[1:] == rows.x[:-1]).all(axis=1)
    if not same_x.any() or (rows.y[1:] != rows.y[:-1])[same_x].any():
        places[order] = np.arange(len(order))
        return rows, places
    firsts = np.flatnonzero(np.r_[True, ~same_x])
    places[order] = np.r_[0, np.cumsum(~same_x)]
    weights = np.add.reduceat(rows.weights, firsts) * (len(firsts) / len(order) if rescale else 1)
    return Rows(rows.x[firsts], rows.y[firsts], weights), places


def column_spreads(x: Array) -> Array:
    """Standard deviations without outliers, and 1 for a constant column."""
    deviation = _core.ColumnScales(x).deviation
    return np.where(deviation > 0, deviation, 1.0)


def without_self(near: Indices, queries: Indices) -> Indices:
    """Each query's neighbours less itself, or less the last one if ties have crowded it out."""
    own = near == queries[:, None]
    own[~own.any(axis=1), -1] = True
    others: Indices = near[~own]
    return others.reshape(len(near), -1)
