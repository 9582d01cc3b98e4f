"""Learns a full metric, a linear term, the noise and the inducing points, by their evidence.

The model is y = f(x·M) + [x, 1]·β + noise for standardised x, where f has a Matérn 5/2 kernel of
length 1. The metric is M = diag(1/lengths)·(I + mixing), and a prior holds the mixing near 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.descent import descend
from klrl.gp.rows import Rows
from klrl.kernels import Kernel, Matern

MAX_MIXED_COLUMNS = 64  # A wider table gets only a length for each column.
# The deviations of the normal priors on the mixing, on the logarithm of the kernel's variance, and
# on the logarithms of the lengths and of the linear term's variances.
_MIXING_STD, _VARIANCE_STD, _LOG_STD = 0.5, 3.0, 6.0
_POOLING_DOF = 4.0  # of the Student t prior that draws the log lengths towards their mean
_MIN_NOISE = 1e-10  # as a share of the kernel's variance plus the targets'
_POINT_STEP = 2.0  # how far a point moves for a unit of the search, in its shorter lengths


@dataclass(frozen=True)
class Metric(Stateful, saved_as="Metric"):
    """The parameters of the model above."""

    _saved = entries("variance", "noise", "linear", "lengths", "mixing", "points")

    variance: float
    noise: float
    linear: Array
    """The prior variance of each entry of β: (d + 1,)."""
    lengths: Array
    mixing: Array
    points: Array | None = None
    """The inducing points, as rows of x. The exact GP has none."""

    @property
    def matrix(self) -> Array:
        matrix: Array = (np.eye(len(self.lengths)) + self.mixing) / self.lengths[:, None]
        return matrix

    @property
    def kernel(self) -> Kernel:
        return Matern(1.0, 2.5, self.variance)

    def log_likelihood(self, rows: Rows) -> float:
        """Under the exact GP, and without the priors."""
        found = _core.metric_loss(
            _core.matmul(rows.x, self.matrix),
            np.c_[rows.x, np.ones(len(rows.x))] * np.sqrt(self.linear),
            rows.y[:, 0].copy(),
            rows.weights,
            self.variance,
            self.noise,
            None,
            0.0,
        )
        return -math.inf if found is None else -found.value


class MetricLoss:
    """Minus the log posterior of a `Metric`, as a function of one vector that is 0 at `start`.

    `trace` weighs the variance that the points leave unexplained, and 1 gives Titsias's bound.
    """

    def __init__(
        self,
        start: Metric,
        rows: Rows,
        *,
        trace: float,
        fixed_noise: bool,
        mixed: bool = True,
        moves_points: bool = True,
    ) -> None:
        self._start, self._trace, self._fixed_noise = start, trace, fixed_noise
        self._x, self._y, self._weights = rows.x, rows.y[:, 0].copy(), rows.weights
        d = rows.x.shape[1]
        self._with_ones = np.c_[rows.x, np.ones(len(rows.x))]
        self._mixed = mixed and 1 < d <= MAX_MIXED_COLUMNS
        point_values = 0 if start.points is None else start.points.size * moves_points
        self._ends = np.cumsum([2, d + 1, d, d * d * self._mixed, point_values])
        self._point_steps = _POINT_STEP * np.minimum(start.lengths, 1.0)
        self._least_noise = _MIN_NOISE * float(rows.weights.mean())
        self._usual_length = 1.5 * math.sqrt(d)

    def descend(self, evaluations: int) -> Iterator[tuple[Metric, float]]:
        """The start and then ever better metrics, each with its loss."""
        for position, value in descend(self, np.zeros(self._ends[-1]), evaluations):
            yield self.metric_at(position), value

    def metric_at(self, position: Array) -> Metric:
        start = self._start
        (variance, noise), linear, lengths, mixing, moves, _ = np.split(position, self._ends)
        points = start.points
        return replace(
            start,
            variance=start.variance * math.exp(variance),
            noise=start.noise * math.exp(noise),
            linear=start.linear * np.exp(linear),
            lengths=start.lengths * np.exp(lengths),
            mixing=start.mixing + (mixing.reshape(start.mixing.shape) if self._mixed else 0),
            points=points + moves.reshape(points.shape) * self._point_steps
            if points is not None and moves.size
            else points,
        )

    def __call__(self, position: Array) -> tuple[float, Array] | None:
        metric = self.metric_at(position)
        matrix, points = metric.matrix, metric.points
        found = _core.metric_loss(
            _core.matmul(self._x, matrix),
            self._with_ones * np.sqrt(metric.linear),
            self._y,
            self._weights,
            metric.variance,
            metric.noise,
            None if points is None else _core.matmul(points, matrix),
            self._trace,
        )
        if found is None:
            return None
        by_matrix, by_points = _core.matmul(self._x, found.by_u, True), np.empty(0)
        if points is not None:
            by_matrix += _core.matmul(points, found.by_points, True)
            by_points = _core.matmul(found.by_points, matrix, transpose_b=True) * self._point_steps

        # These are in the deviations of their normal priors. The noise's acts only as a floor.
        lengths = np.log(metric.lengths / self._usual_length) / _LOG_STD
        variance = math.log(metric.variance) / _VARIANCE_STD
        linear = np.log(metric.linear / 0.01) / _LOG_STD
        pooling, by_pooling = _pooling_prior(np.log(metric.lengths))
        mixing = metric.mixing / _MIXING_STD
        floor = min(math.log(metric.noise / (self._least_noise * (1 + metric.variance))), 0.0)
        steep = len(self._y) * (not self._fixed_noise)
        prior = sum(float(np.sum(z * z)) for z in (lengths, variance, linear, mixing))
        by_mixing = by_matrix / metric.lengths[:, None] + mixing / _MIXING_STD
        by_variance = found.by_log_variance + variance / _VARIANCE_STD
        by_variance -= steep * floor * metric.variance / (1 + metric.variance)
        gradient: list[ArrayLike] = [
            [by_variance, 0.0 if self._fixed_noise else found.by_log_noise + steep * floor],
            found.by_log_linear + linear / _LOG_STD,
            lengths / _LOG_STD + by_pooling - (by_matrix * matrix).sum(axis=1),
            by_mixing.ravel() if self._mixed else [],
            by_points.ravel() if self._ends[-1] > self._ends[-2] else [],
        ]
        return found.value + pooling + (prior + steep * floor**2) / 2, np.concatenate(gradient)


def _pooling_prior(logs: Array) -> tuple[float, Array]:
    """Minus the log density of a multivariate Student t about the mean, and its gradient.

    It holds the lengths together where few rows cannot tell them apart, and lets go where they can.
    """
    offsets, power = logs - logs.mean(), _POOLING_DOF + len(logs) - 1
    spread = _POOLING_DOF + float(np.sum(offsets**2))
    return power / 2 * math.log(spread), power * offsets / spread
