"""Tests that tell a change in the function from a change in the inputs."""

from __future__ import annotations

import math

import numpy as np

from klrl._checks import Array
from klrl.sklearn.streaming.solution import Solution

_GROSS_ERROR = 3.0  # a median error, in deviations
_MIN_OVERLAP = 0.6  # of the older rows, within the range of the newer ones in every column
_KS_CRITICAL = 1.8  # chance exceeds it in 3 columns of 1000


def same_inputs(older: Array, newer: Array, error_size: float) -> bool:
    """Whether errors of this size on the newer rows cannot be put down to their inputs.

    They must range as widely as the older ones. Unless the errors are gross, they must be
    distributed like them too, by Kolmogorov and Smirnov's test.
    """
    within = (older >= newer.min(axis=0)) & (older <= newer.max(axis=0))
    if not len(older) or within.mean(axis=0).min() < _MIN_OVERLAP:
        return False
    chance = _KS_CRITICAL * math.sqrt(1 / len(older) + 1 / len(newer))
    return error_size > _GROSS_ERROR or max(map(_ks_distance, older.T, newer.T)) < chance


def better_alone(fresh: Solution, pooled_errors: Array) -> bool:
    """Whether the newer rows predict each other better without the older ones.

    `fresh` fits them alone. `pooled_errors` are theirs in a fit of all rows, in the units of y.
    """
    ridge = fresh.ridge
    own = np.sum(ridge.errors**2, axis=0)
    pooled = np.sum((pooled_errors[fresh.used] / ridge.tuning.y_scale) ** 2, axis=0)
    gains = np.log((pooled + 1e-30) / (own + 1e-30))
    overfitting = ridge.rows.x.shape[1] + 5  # the log likelihood that tuning on them can gain
    return bool(gains.max() > 0.2 and len(fresh.used) / 2 * gains.sum() > overfitting)


def _ks_distance(a: Array, b: Array) -> float:
    """The greatest difference between two samples' distribution functions."""
    both = np.r_[a, b]
    first, second = (np.sort(s).searchsorted(both, "right") / len(s) for s in (a, b))
    return float(np.abs(first - second).max())
