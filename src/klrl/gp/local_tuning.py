"""Tunes the GP of a query's nearest residuals, by leave-one-out likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.gp.descent import descend
from klrl.gp.metric import MAX_MIXED_COLUMNS
from klrl.gp.rows import Indices, Rows, column_spreads, without_self
from klrl.kernels import RBF, Kernel, Matern

_NEIGHBOURS = 32  # while tuning
_ORDERS = (0.5, 1.5, 2.5, math.inf)
_ORDER_QUERIES, _ORDER_EVALUATIONS = 600, 10
_ROUNDS, _EVALUATIONS = 3, 10  # Each round takes other rows, and finds their neighbours anew.
_PRIOR_STD = 0.25  # of each entry of the change that a round makes to the metric
_MIN_NOISE = 1e-9  # as a share of the variance
_PLAIN_ALLOWANCE = 1.15  # the ratio of squared errors from which one metric is clearly better
_MIN_GAIN = 0.005  # as a share of the squared error
_QUERIES_PER_COLUMN = 100  # With fewer, a whole metric would overfit them.


@dataclass(frozen=True)
class LocalKernel:
    """A Matérn kernel of order `nu` and length 1 on x·matrix, and the noise beside it."""

    matrix: Array
    nu: float
    variance: float
    noise: float

    @property
    def kernel(self) -> Kernel:
        if math.isinf(self.nu):
            return RBF(1.0, self.variance)
        return Matern(1.0, self.nu, self.variance)


def tune_local_kernel(
    rows: Rows, matrix: Array, count: int, noise: float | None
) -> LocalKernel | None:
    """For rows of residuals, of which `count` at a time are left out. A given noise is held.

    The order and one length come first, and then the whole metric. That starts from the columns'
    spreads unless the metric `matrix` is clearly better, since a global metric can hide what
    matters nearby. It gives None if neighbours say next to nothing.
    """
    queries, fixed_noise = np.arange(min(count, len(rows.x))), noise is not None
    power = float(np.average(rows.y[:, 0] ** 2, weights=rows.weights)) + 1e-30
    weight = float(rows.weights.mean())

    def best_order(matrix: Array, orders: tuple[float, ...]) -> tuple[LocalKernel, float]:
        loss = LocalLoss(rows, matrix, queries[:_ORDER_QUERIES], fixed_noise=fixed_noise)
        start = LocalKernel(matrix / loss.radius, 0.5, 0.8 * power, noise or 0.2 * weight * power)
        fits = [
            loss.minimum(replace(start, nu=nu), _ORDER_EVALUATIONS, whole=False) for nu in orders
        ]
        return min(fits, key=lambda fit: fit[1])

    best, squared_error = best_order(matrix, _ORDERS)
    spreads = np.diag(1 / column_spreads(rows.x[queries]))
    if (
        len(matrix) > 1
        and (plain := best_order(spreads, (best.nu,)))[1] < _PLAIN_ALLOWANCE * squared_error
    ):
        # If it is far better, the first metric's order says little.
        is_close = plain[1] * _PLAIN_ALLOWANCE > squared_error
        best, squared_error = plain if is_close else best_order(spreads, _ORDERS)
    if squared_error >= (1 - _MIN_GAIN) * np.mean(rows.y[queries[:_ORDER_QUERIES]] ** 2):
        return None
    whole = len(matrix) <= MAX_MIXED_COLUMNS and len(queries) >= _QUERIES_PER_COLUMN * len(matrix)
    for turn in range(_ROUNDS):
        later = (queries + turn * len(queries)) % len(rows.x)
        loss = LocalLoss(rows, best.matrix, later, fixed_noise=fixed_noise)
        # A floor under the variances keeps close pairs, such as copies, from ruling the loss.
        loss.floor = squared_error
        best, squared_error = loss.minimum(best, _EVALUATIONS, whole=whole)
    return best


class LocalLoss:
    """The loss of predicting some rows from their neighbours, which are found once in `matrix`."""

    def __init__(self, rows: Rows, matrix: Array, queries: Indices, *, fixed_noise: bool) -> None:
        z = _core.matmul(rows.x, matrix)
        near = _core.nearest_rows(z, z[queries], min(_NEIGHBOURS + 1, len(z)))
        groups = np.c_[queries, without_self(near, queries)]
        distances = np.linalg.norm(z[groups[:, -1]] - z[queries], axis=1)
        self.radius = float(np.median(distances[distances > 0])) if distances.any() else 1.0
        """The typical distance to the farthest neighbour."""
        self.floor = 1e-4 * float(np.mean(rows.y[queries] ** 2))
        used, places = np.unique(groups, return_inverse=True)
        self._rows, self._groups = rows.take(used), places.reshape(groups.shape)
        self._fixed_noise = fixed_noise

    def minimum(
        self, start: LocalKernel, evaluations: int, *, whole: bool
    ) -> tuple[LocalKernel, float]:
        """The best kernel near `start`, and its mean squared error.

        The metric changes to diag(exp(stretch))·matrix·(I + mixing), or only in size.
        """
        d, (x, y, weights) = len(start.matrix), self._rows
        least_noise = min(_MIN_NOISE * weights.mean(), start.noise / start.variance / 2)
        squared_errors: dict[bytes, float] = {}

        def kernel_at(position: Array) -> LocalKernel:
            (variance, noise, size), stretch, mixing = np.split(position, [3, 3 + d])
            matrix = start.matrix * math.exp(size)
            if whole:
                matrix = np.exp(stretch)[:, None] * _core.matmul(
                    matrix, np.eye(d) + mixing.reshape(d, d)
                )
            variance, noise = start.variance * math.exp(variance), start.noise * math.exp(noise)
            return LocalKernel(matrix, start.nu, variance, noise)

        def loss(position: Array) -> tuple[float, Array] | None:
            k = kernel_at(position)
            if k.noise < least_noise * k.variance:
                return None
            found = _core.local_loss(
                x, y[:, 0], weights, self._groups, k.matrix, k.nu, k.variance, k.noise, self.floor
            )
            squared_errors[position.tobytes()] = float(np.mean(found.errors**2))
            by_stretch = (found.by_metric * k.matrix).sum(axis=1)
            by_noise = 0.0 if self._fixed_noise else found.by_log_noise
            gradient = np.array([found.by_log_variance, by_noise, by_stretch.sum()])
            if not whole:
                return found.value, gradient
            left = np.exp(position[3 : 3 + d] + position[2])[:, None] * start.matrix
            by_mixing = _core.matmul(left, found.by_metric, True).ravel()
            precisions = np.r_[0, 0, 0, np.ones(d), np.full(d * d, _PRIOR_STD**-2)]
            value = found.value + float(np.sum(precisions * position**2)) / 2
            return value, np.r_[gradient, by_stretch, by_mixing] + precisions * position

        *_, (position, _) = descend(loss, np.zeros(3 + (d + d * d) * whole), evaluations)
        return kernel_at(position), squared_errors[position.tobytes()]
