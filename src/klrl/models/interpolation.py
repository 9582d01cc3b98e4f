"""Finds readings that a historian compressed, and then filled in with straight lines."""

import numpy as np

from klrl._checks import Array
from klrl.envs.masks import Flags

_LEAST_SHARE = 0.25  # Of all readings, this share must lie on a sloping line.
_LEAST_SLOPES = 8  # A clock has only one.
_MOST_DECIMALS = 8


def is_interpolated(readings: Array, next_readings: Array, continues: Flags) -> bool:
    """Whether many readings lie on the line between their neighbours, and the lines' slopes vary.

    `continues` says whether the following row is the next step of the same episode.
    """
    if not len(rows := np.flatnonzero(continues)):
        return False
    changes, tolerance = next_readings - readings, _rounding_error(readings)
    before, after = changes[rows], changes[rows + 1]
    on_line = (np.abs(after - before) <= tolerance) & (np.abs(after) > 5 * tolerance)
    if on_line.mean() < _LEAST_SHARE:
        return False
    # Interpolation turns at corners, where a smooth signal bends by degrees.
    at_corner = np.abs(after - before) > 5 * tolerance
    slopes = after[:-1][at_corner[:-1] & on_line[1:]]
    return len(np.unique(np.round(slopes / (5 * tolerance)))) >= _LEAST_SLOPES


def _rounding_error(readings: Array) -> float:
    """How far rounding, to decimals or to a float's precision, can bend a straight line."""
    size = float(np.quantile(np.abs(readings), 0.99))
    with np.errstate(over="ignore"):
        is_single = (readings.astype(np.float32) == readings).all()
    precision = size * (2.4e-7 if is_single else 1e-13)
    sample = readings[:: max(len(readings) // 1000, 1)]
    for decimals in range(_MOST_DECIMALS + 1):
        if (step := 10.0**-decimals) < size and (
            np.abs(sample - sample.round(decimals)) <= precision
        ).all():
            return max(1.5 * step, precision)
    return precision
