"""Finds targets that are far from the model, and from the targets of the nearest rows too.

The second test keeps peaks, steps and rare kinds of row, which their neighbours bear out.
"""

from __future__ import annotations

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.gp.rows import Mask, Rows, column_spreads

MAX_ERROR = 10.0  # in standard deviations
_GAP = 1.7  # the ratio of successive errors that ends a tail
_NEIGHBOURS = 2
_MAX_COMPARED = 20_000  # rows among which neighbours are sought
_MIN_ROWS = 10


def gross_outliers(rows: Rows) -> Mask:
    """Those that a wide gap separates from all other targets, which needs no model."""
    if len(rows.y) < _MIN_ROWS:
        return np.zeros(len(rows.y), bool)
    errors = rows.y - _core.ColumnScales(rows.y).centre
    return _isolated(rows.x / column_spreads(rows.x), rows.y, errors, _beyond_gap(rows.y))


def unlikely_rows(x: Array, y: Array, errors: Array, variances: Array) -> Mask:
    """Given a model's errors, and x in its length scales."""
    if len(y) < _MIN_ROWS:
        return np.zeros(len(y), bool)
    z = errors / np.sqrt(variances)
    suspect = np.column_stack([_suspects(*output) for output in zip(y.T, z.T, strict=True)])
    return _isolated(x, y, errors, suspect)


def _suspects(y: Array, z: Array) -> Mask:
    """Rows of one output with extreme standardised errors z.

    Leaving them out must not move the mean, as cutting one long tail would.
    """
    if np.mean(y == np.median(y)) > 0.5:  # among counts or claims, the rare values are the signal
        return _beyond_gap(y[:, None])[:, 0]
    sizes = np.sort(np.abs(z))
    # Outliers inflate the noise that was found, so the deviation comes from the 90% quantile.
    limit = max(MAX_ERROR * sizes[(len(z) - 1) * 9 // 10] / 1.645, 2)
    high, low = np.sum(z > limit), np.sum(z < -limit)
    if min(high, low) <= max(high, low) / 3:  # one tail: cut it only at a gap
        after_gaps = sizes[1:][sizes[1:] > np.maximum(_GAP * sizes[:-1], limit)]
        limit = after_gaps.min(initial=np.inf)
    suspect: Mask = np.abs(z) >= limit
    return suspect


def _beyond_gap(y: Array) -> Mask:
    scales = _core.ColumnScales(np.ascontiguousarray(y))
    return (y < scales.low) | (y > scales.high)


def _isolated(x: Array, y: Array, errors: Array, suspect: Mask) -> Mask:
    """The suspect rows whose target is over half its error from every neighbour's target."""
    found = np.zeros(len(y), bool)
    for row in np.flatnonzero(suspect.any(axis=1)).tolist():
        first = row - row % _MAX_COMPARED
        others = slice(max(min(first, len(y) - _MAX_COMPARED), 0), first + _MAX_COMPARED)
        distances = np.abs(x[others] - x[row]).sum(axis=1)
        distances[row - others.start] = np.inf
        nearest = y[others][np.argpartition(distances, _NEIGHBOURS)[:_NEIGHBOURS]]
        apart = np.abs(nearest - y[row]).min(axis=0) > np.abs(errors[row]) / 2
        found[row] = (apart & suspect[row]).any()
    return found
