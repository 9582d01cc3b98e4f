"""Finds targets that are far from the model, and from the targets of the nearest rows too.

The second test keeps peaks, steps and rare kinds of row, which their neighbours bear out.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.fitting.likelihood import Rows
from klrl.fitting.search import column_spreads

Mask = NDArray[np.bool_]

MAX_ERROR = 7.0  # in standard deviations
_NEIGHBOURS = 2
_MAX_COMPARED = 20_000  # rows among which neighbours are sought
_MIN_ROWS = 10


def gross_outliers(rows: Rows) -> Mask:
    """Those that a wide gap separates from all other targets, which needs no model."""
    if len(rows.y) < _MIN_ROWS:
        return np.zeros(len(rows.y), bool)
    scales = _core.ColumnScales(rows.y)
    suspect = (rows.y < scales.low) | (rows.y > scales.high)
    return _isolated(rows.x / column_spreads(rows.x), rows.y, rows.y - scales.centre, suspect)


def unlikely_rows(x: Array, y: Array, errors: Array, variances: Array) -> Mask:
    """Given a model's errors, and x in its length scales."""
    if len(y) < _MIN_ROWS:
        return np.zeros(len(y), bool)
    sizes = np.abs(errors) / np.sqrt(variances)
    # Outliers inflate the noise that was found, so the yardstick is the bulk of the errors.
    deviation = np.quantile(sizes, 0.9, axis=0, method="lower") / 1.645
    return _isolated(x, y, errors, (sizes > MAX_ERROR * deviation) & (sizes > 2))


def _isolated(x: Array, y: Array, errors: Array, suspect: Mask) -> Mask:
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
