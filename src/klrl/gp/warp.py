"""Draws in the long tails of skewed columns, where one length scale cannot serve every value."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries

# A column is worth trying warped if its quantiles correlate less than this with a normal's.
_NORMAL_ENOUGH = 0.95
_MIN_DISTINCT = 20


@dataclass(frozen=True)
class Warp(Stateful, saved_as="Warp"):
    """x ↦ asinh((x − origin)/scale) for some columns: a logarithm that also takes 0 and below."""

    _saved = entries("columns")

    columns: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The origin and scale of each warped column."""

    def __call__(self, x: Array) -> Array:
        if not self.columns:
            return x
        warped = np.array(x, dtype=float, order="C")
        for column, (origin, scale) in self.columns.items():
            warped[:, column] = np.arcsinh((warped[:, column] - origin) / scale)
        return warped

    def slopes(self, x: Array) -> Array:
        """The derivative of each warped value by its own."""
        slopes = np.ones_like(x)
        for column, (origin, scale) in self.columns.items():
            slopes[:, column] = 1 / np.hypot(x[:, column] - origin, scale)
        return slopes


def propose_warp(x: Array) -> Warp:
    """For each column far from normal, the warp about one end or the middle that mends it best."""
    scales, columns = _core.ColumnScales(x), {}
    for column, raw in enumerate(x.T):
        values = np.sort(raw[(raw >= scales.low[column]) & (raw <= scales.high[column])])
        distinct = np.unique(values)
        if len(distinct) < _MIN_DISTINCT or (plain := _normality(values)) > _NORMAL_ENOUGH:
            continue
        edge, quarter = 1 + len(distinct) // 100, len(distinct) // 4
        options = [
            (distinct[0], distinct[edge] - distinct[0]),
            (distinct[-1], distinct[-1] - distinct[-1 - edge]),
            (distinct[2 * quarter], (distinct[3 * quarter] - distinct[quarter]) / 4),
        ]
        scores = [_normality(np.arcsinh((values - origin) / scale)) for origin, scale in options]
        if 1 - max(scores) < (1 - plain) / 2:
            origin, scale = options[int(np.argmax(scores))]
            columns[column] = float(origin), float(scale)
    return Warp(columns)


def _normality(ascending: Array) -> float:
    """The correlation of sorted values with the quantiles of a normal distribution."""
    # Importing SciPy here keeps it out of programs that only use the online GP.
    from scipy.special import ndtri  # type: ignore[import-untyped]

    expected = ndtri((np.arange(len(ascending)) + 0.5) / len(ascending))
    unit = (ascending - ascending[0]) / (ascending[-1] - ascending[0])
    return float(np.mean(unit * expected) / (unit.std() * expected.std()))
