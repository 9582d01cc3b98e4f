"""Finds the values, such as −9999, that a logger writes when it has no reading."""

import numpy as np

from klrl._checks import Array
from klrl.envs.masks import Flags
from klrl.models.columns import Columns

# The usual codes are nines, the limits of integer types, and numbers near the limit of a float.
_FRACTIONAL = np.array([999.25, 999.9, 999.99, 9999.9, 9999.99, 99999.9])
_LIMITS = [2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1]
_CODES = np.r_[10.0 ** np.arange(3, 11) - 1, _FRACTIONAL, _FRACTIONAL.astype(np.float32), _LIMITS]
_HUGE = 1e30

_FAR = 10  # Any other sentinel lies this many of the readings' ranges away from them.
_LEAST_REPEATS = 3
# A measurement has many values and changes often, unlike a setpoint or a flag.
_LEAST_VALUES, _LEAST_CHANGES = 10, 0.1


def sentinel_readings(states: Array, next_states: Array, columns: Columns) -> tuple[Flags, Flags]:
    """Which rows of the observations, and of the next ones, hold a sentinel."""
    both = np.vstack([states, next_states])
    is_sentinel = sentinel_codes(both, columns)
    for column in np.flatnonzero(columns.is_quantity):
        is_read = ~is_sentinel[:, column].reshape(2, -1).any(axis=0)
        readings = both[:, column].reshape(2, -1)[:, is_read]
        values = _far_repeats(readings, columns.low[column], columns.high[column])
        is_sentinel[:, column] |= np.isin(both[:, column], values)
    before, after = np.split(np.asarray(is_sentinel.any(axis=1)), 2)
    return before, after


def sentinel_codes(rows: Array, columns: Columns) -> Flags:
    """Which cells hold one of the usual codes, well apart from the rest of their column."""
    is_sentinel = np.zeros(rows.shape, bool)
    for column, cells in enumerate(rows.T):
        values = np.unique(cells[np.abs(cells) >= _CODES.min()])
        is_code = np.isin(np.abs(values), _CODES)
        # A reading at a bound of its space is saturated.
        is_code &= (values != columns.low[column]) & (values != columns.high[column])
        if not len(codes := values[is_code | (np.abs(values) >= _HUGE)]):
            continue
        if len(others := np.unique(cells[~np.isin(cells, codes)])):
            least, most = _bulk(others)
            is_apart = (codes < 2 * least - most) | (codes > 2 * most - least)
            codes = codes[is_apart | ((codes < 0) & (least >= 0))]
        else:
            codes = codes[codes < 0]
        is_sentinel[:, column] = np.isin(cells, codes)
    return is_sentinel


def _far_repeats(readings: Array, low: float, high: float) -> Array:
    """The values that recur far from a measurement's others. `readings` is (before, after) × n.

    Ranges are taken over distinct values, so the length of an outage does not matter.
    """
    values = np.unique(readings)
    if len(values) < _LEAST_VALUES:
        return np.empty(0)
    least, most = _bulk(values)
    with np.errstate(over="ignore"):
        groups = np.r_[0, np.cumsum(np.diff(values) > _FAR * (most - least))]
    is_usual = groups == groups[len(values) // 2]
    least, most = values[is_usual][[0, -1]]
    before, after = readings[:, ((readings >= least) & (readings <= most)).all(axis=0)]
    if (before != after).sum() <= _LEAST_CHANGES * len(before):
        return np.empty(0)
    far = values[~is_usual]
    # A steady reading may really fall to zero or double, and reach anywhere within its bounds.
    nearest = far.clip(least, most)
    far = far[np.abs(far - nearest) > np.abs(nearest)]
    if max(-low, high) < _HUGE:
        far = far[(far < low) | (far > high)]
    far = far[(far != 0) & (far != low) & (far != high)]
    repeats = np.array([(readings == value).sum(axis=1).max() for value in far])
    sentinels: Array = far[repeats >= _LEAST_REPEATS]
    return sentinels


def _bulk(values: Array) -> tuple[float, float]:
    """The range of sorted, distinct values without their outermost few, which may be glitches."""
    trimmed = 0 if len(values) < _LEAST_VALUES else max(len(values) // 100, 2)
    return float(values[trimmed]), float(values[-1 - trimmed])
