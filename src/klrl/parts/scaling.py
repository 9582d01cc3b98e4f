"""Scales from data, which outliers cannot move, and a metric learned from gradients."""

import math
from collections.abc import Sequence

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.parts.functions import even_sample

_GRADIENT_SAMPLE = 200


def column_scales(x: Array, trends: Sequence[int] = ()) -> _core.ColumnScales:
    """The columns `trends` are not taken for clocks, even if they move one way down the rows."""
    if columns := list(trends):
        x = x.copy()
        x[:, columns] = np.random.default_rng(0).permutation(x[:, columns])
    return _core.ColumnScales(x)


def spreads(scales: _core.ColumnScales) -> Array:
    """Each column's scale, or 0 for one that is constant or drifts, and so cannot be learned from.

    It is the standard deviation, but the range is at most six of it, so that rare values stay
    within reach. Two values are two spreads apart, however rare one is.
    """
    spread = np.maximum(
        scales.deviation, (scales.high - scales.low) / np.where(scales.two_valued, 2, 6)
    )
    return np.where(scales.drifting | (scales.deviation == 0), 0.0, spread)


def unit_variance_scaler(
    scales: _core.ColumnScales, relevance: Array | float = 1.0, label_gap: float = 1.0
) -> _core.Scaler:
    """Gives the columns a total variance near 1, shared out by a `relevance` of mean square 1.

    If none is continuous, the states are categorical. One-hot ones then differ by `label_gap`.
    """
    factors = inverse_spreads(scales)
    total = float(np.where(scales.two_valued, (scales.deviation * factors) ** 2, factors > 0).sum())
    width = math.sqrt(max(total, 1))
    if scales.two_valued.all():  # A one-hot code has a total of 4.
        width = min(width, max(total, 4) / (2 * label_gap))
    return _core.Scaler(scales.centre, (relevance * factors / width)[None])


def learned_relevance(
    function: _core.KernelFunction,
    inputs: Array,
    scales: _core.ColumnScales,
    earlier: Array,
    power: float,
) -> Array:
    """Moves the `earlier` relevance halfway to how much `function` depends on each column.

    Sensitivity grows with relevance, so at a `power` of 1 the weaker columns would vanish.
    """
    spread = spreads(scales)
    learned = (spread > 0) & ~scales.two_valued  # A slope between two values means little.
    if learned.sum() < 2:
        return earlier
    gradients = function.gradients(inputs[even_sample(len(inputs), _GRADIENT_SAMPLE)])
    sensitivity = np.square(gradients.reshape(-1, len(spread)) * spread).sum(axis=0) ** power
    if not (mean := sensitivity[learned].mean()) > 0:
        return earlier
    return np.where(learned, np.sqrt((earlier**2 + sensitivity / mean) / 2), earlier)


def inverse_spreads(scales: _core.ColumnScales) -> Array:
    """1/spread, or 0 for a column that cannot be learned from."""
    spread = spreads(scales)
    factors: Array = np.divide(1, spread, np.zeros_like(spread), where=spread > 0)
    return factors


def gradient_metric(gradients: Array, scales: _core.ColumnScales) -> Array:
    """The mean outer product of gradients (n × outputs × d) by the standardised columns.

    Each output weighs the same, and the trace is 1, or 0 if all are flat. This is the metric of
    recursive feature machines (Radhakrishnan et al., 2024).
    """
    scaled = gradients * spreads(scales)
    sizes = np.sqrt(np.square(scaled).sum(axis=(0, 2), keepdims=True))
    normalised = np.divide(scaled, sizes, np.zeros_like(scaled), where=sizes > 0)
    rows = normalised.reshape(-1, scaled.shape[2])
    return _core.matmul(rows, rows, transpose_a=True) / max(int(np.count_nonzero(sizes)), 1)


def metric_scaler(
    x: Array, scales: _core.ColumnScales, metric: Array, floor: float, length: float
) -> _core.Scaler:
    """Measures the standardised columns by metric + floor·I/d, so that x spreads over 1/length."""
    root = _core.lower_factor(metric + floor / len(metric) * np.eye(len(metric)))
    root *= inverse_spreads(scales)[:, None]
    spread = math.sqrt(_core.Scaler(scales.centre, root)(x).var(axis=0).sum())
    return _core.Scaler(scales.centre, root / (max(spread, 1e-3) * length))
