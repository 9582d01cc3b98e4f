"""KOMP by the error on given rows.

It looks for the g of few points that minimises Σ |f(x) − g(x)|² + ridge·|f − g|². The RKHS term
holds g near f where there are no rows. That sum is a squared distance between vectors, one for each
point, so KOMP with a linear kernel on those vectors drops the points that matter least.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.kernels import Kernel, Linear
from klrl.pruning import komp

# KOMP starts from the points that best span the others: this many, or this many for each one kept.
_MIN_CANDIDATES, _CANDIDATES_PER_POINT = 1000, 4
_NOVELTY = 1e-11

# The ridges are in units of the mean k(x, x). The first is used to choose the points. The weights
# are then refitted with the ridge whose leave-one-out error is least. That error is measured on
# _LEFT_OUT_ROWS rows, or on _LEFT_OUT_PER_POINT for each point if that is more.
_RIDGES = (0.1, 10.0, 1e-3, 1e-5, 1e-8)
_LEFT_OUT_ROWS, _LEFT_OUT_PER_POINT = 5000, 4

_FEATURES_AT_ONCE = 2**22


class Pruned(NamedTuple):
    points: Array
    weights: Array
    error: float
    """The root mean square of |f − g| over the rows that measure it."""


def prune_on_rows(
    kernel: Kernel,
    points: Array,
    weights: Array,
    x: Array,
    tol: float,
    max_size: int | None,
    held_out: Array | None = None,
) -> Pruned:
    """Keeps about the fewest points whose error is within `tol`, and at most `max_size`.

    They are fitted on x. The error is measured on `held_out`, or on x without it.
    """
    limit = len(points) if max_size is None else min(max_size, len(points))
    whole = Pruned(points, weights, 0.0)
    if limit == len(points) and (tol == 0 or limit == 0):
        return whole
    function = _Function(kernel, points, weights, x, held_out)
    dictionary = _core.Dictionary(kernel.native, x.shape[1])
    room = max(_MIN_CANDIDATES, 0 if tol else _CANDIDATES_PER_POINT * limit)
    while True:  # The candidates double until they meet `tol`, or more could not help.
        dictionary.admit_pivots(points, _NOVELTY, room)
        candidates, exhausted = _Candidates(function, dictionary), dictionary.size < room
        most = min(limit, dictionary.size if exhausted else room // _CANDIDATES_PER_POINT)
        largest = candidates.best(most)
        if largest.error <= tol:
            return candidates.fewest(tol, most)
        if exhausted or most == limit:
            return whole if limit == len(points) else largest
        room *= 2


class _Function:
    """f, with its values on the rows."""

    def __init__(
        self, kernel: Kernel, points: Array, weights: Array, x: Array, held_out: Array | None
    ) -> None:
        self.kernel, self.points, self.weights, self.x = kernel, points, weights, x
        self.values = kernel.matvec(x, points, weights)
        self.prior = float(kernel.diag(points).mean()) or 1.0
        self._measured, self._expected = x, self.values
        if held_out is not None:
            self._measured, self._expected = held_out, kernel.matvec(held_out, points, weights)

    def error(self, points: Array, weights: Array) -> float:
        difference = self._expected - self.kernel.matvec(self._measured, points, weights)
        return math.sqrt((difference**2).sum() / len(difference))


class _Fit:
    """The objective over the span of a dictionary, in its whitened features Ψ."""

    def __init__(self, function: _Function, dictionary: _core.Dictionary) -> None:
        self._function, self._dictionary = function, dictionary
        # These are the weights p of f's RKHS projection on the span (points × outputs).
        self._projection = np.zeros((dictionary.size, function.weights.shape[1]))
        for part, features in self._features(function.points):
            self._projection += _core.matmul(features, function.weights[part], transpose_a=True)
        # A ridge regression fits the remainder on the rows, from ΨᵀΨ and Ψᵀ(f − Ψp).
        self.regression, self._moments = _core.Regression(), np.zeros_like(self._projection)
        for part, features in self._features(function.x):
            self.regression.add(features)
            self._moments += _core.matmul(
                features, self._residuals(part, features), transpose_a=True
            )

    def weights(self, ridge: float) -> Array:
        self.regression.factorize(ridge)
        return self._dictionary.coefficients(
            self._projection + self.regression.solve(self._moments)
        )

    def best_ridge(self) -> float:
        x = self._function.x
        count = max(_LEFT_OUT_ROWS, _LEFT_OUT_PER_POINT * self._dictionary.size)
        part = slice(None, None, math.ceil(len(x) / count))
        features, regression = self._dictionary.features(x[part].copy()), _core.Regression()
        regression.add(features)
        residuals = self._residuals(part, features)

        def squared_error(ridge: float) -> float:
            regression.factorize(ridge)
            return float((regression.leave_one_out_errors(features, residuals) ** 2).sum())

        rounding = 1e-13 * regression.trace
        return min((max(r * self._function.prior, rounding) for r in _RIDGES), key=squared_error)

    def _residuals(self, part: slice, features: Array) -> Array:
        return self._function.values[part] - _core.matmul(features, self._projection)

    def _features(self, rows: Array) -> Iterator[tuple[slice, Array]]:
        step = max(_FEATURES_AT_ONCE // self._dictionary.size, 1)
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            yield part, self._dictionary.features(rows[part])


class _Candidates:
    """A dictionary's points, as vectors whose distances are those of the objective."""

    def __init__(self, function: _Function, dictionary: _core.Dictionary) -> None:
        self._function, self._points = function, dictionary.points
        if dictionary.size == 0:
            return
        fit = _Fit(function, dictionary)
        ridge = max(_RIDGES[0] * function.prior, 1e-13 * fit.regression.trace)
        self._weights = fit.weights(ridge)
        # With ΨᵀΨ + ridge·I = UᵀU, a point whose features are ψ is the vector Uψ.
        upper = _core.cholesky(fit.regression.state()["gram"] + ridge * np.eye(dictionary.size))
        self._vectors = _core.matmul(dictionary.features(self._points), upper, transpose_b=True)

    def best(self, size: int) -> Pruned:
        """KOMP's choice of at most `size` points, refitted."""
        function = self._function
        points, weights = self._points[:0], function.weights[:0]
        dictionary = _core.Dictionary(function.kernel.native, points.shape[1])
        if size > 0:
            kept = komp(Linear(), self._vectors, self._weights, max_size=size).indices
            dictionary.admit_pivots(self._points[kept], 0.0, size)
        if dictionary.size > 0:
            fit = _Fit(function, dictionary)
            points, weights = dictionary.points, fit.weights(fit.best_ridge())
        return Pruned(points, weights, function.error(points, weights))

    def fewest(self, tol: float, enough: int) -> Pruned:
        """Finds the fewest points by bisection, below a size that is known to meet `tol`."""
        return self.best(bisect_left(range(enough), True, key=lambda m: self.best(m).error <= tol))
