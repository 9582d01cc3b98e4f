"""Scales from data, which outliers cannot move, and a metric learned from a function's gradients."""

import math

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.parts.functions import even_sample

_GRADIENT_SAMPLE = 200


def spreads(scales: _core.ColumnScales) -> Array:
    """Each column's scale, or 0 for one that is constant or drifts, and so cannot be learned from.

    It is the standard deviation, but the range is at most six of it, so that rare values stay
    within reach. Two values are two spreads apart, however rare one is.
    """
    spread = np.maximum(scales.deviation, (scales.high - scales.low) / np.where(scales.two_valued, 2, 6))
    return np.where(scales.drifting | (scales.deviation == 0), 0.0, spread)


def unit_variance_scaler(scales: _core.ColumnScales, relevance: Array | float = 1.0) -> _core.Scaler:
    """Gives the columns a total variance near 1, shared out by a `relevance` of mean square 1."""
    spread = spreads(scales)
    factors = np.divide(1, spread, np.zeros_like(spread), where=spread > 0)
    variances = np.where(scales.two_valued, (scales.deviation * factors) ** 2, spread > 0)
    return _core.Scaler(scales.centre, (relevance * factors / math.sqrt(max(variances.sum(), 1)))[None])


def learned_relevance(
    function: _core.KernelFunction,
    inputs: Array,
    scales: _core.ColumnScales,
    earlier: Array,
    power: float,
) -> Array:
    """Moves the `earlier` relevance halfway to how much `function` depends on each column.

    Sensitivity grows with relevance, so at a `power` of 1 the weaker columns would starve.
    """
    spread = spreads(scales)
    learned = (spread > 0) & ~scales.two_valued  # a slope between two values means little
    if learned.sum() < 2:
        return earlier
    gradients = function.gradients(inputs[even_sample(len(inputs), _GRADIENT_SAMPLE)])
    sensitivity = np.square(gradients.reshape(-1, len(spread)) * spread).sum(axis=0) ** power
    if not (mean := sensitivity[learned].mean()) > 0:
        return earlier
    return np.where(learned, np.sqrt((earlier**2 + sensitivity / mean) / 2), earlier)
