"""The part of a batch GP that reads the residuals and the noise of a query's nearest rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.rows import Indices, Rows, without_self
from klrl.kernels import Kernel


class LocalPrediction(NamedTuple):
    means: Array
    variances: Array
    innovations: Array
    """The neighbours' squared standardised errors: (n, count), nearest first."""
    target_weights: Array
    """On request, the mean is these times the neighbours' residuals."""
    coefficients: Array
    """On request, it is also these times the kernel between the query and its neighbours."""


class LocalPart(Stateful, saved_as="LocalPart"):
    """An exact GP of the residuals of a query's `count` nearest rows, under `kernel` on x·matrix.

    With no kernel the residuals are only noise. `lengths` divide the columns in the search alone.
    """

    _saved = entries("kernel", "noise", "count", matrix="_matrix", native="_native")

    def __init__(
        self,
        residuals: Rows,
        kernel: Kernel | None,
        noise: float,
        count: int,
        matrix: Array | None = None,
        lengths: Array | None = None,
    ) -> None:
        x, y, weights = residuals
        self.kernel, self.noise, self._matrix = kernel, noise, matrix
        self.count = min(count, len(x) - 1)
        self._native = _core.LocalGP(
            None if kernel is None else kernel.native,
            self._inputs(x),
            y[:, 0],
            noise / weights,
            np.ones(x.shape[1]) if lengths is None else 1 / lengths,
        )

    def _inputs(self, x: Array) -> Array:
        return x if self._matrix is None else _core.matmul(x, self._matrix)

    def predict(self, x: Array) -> LocalPrediction:
        return self._with_neighbours(x, with_weights=False)[2]

    def predict_left_out(self, x: Array) -> tuple[Indices, LocalPrediction]:
        """For x that are its own first rows: their neighbours, and what those others say."""
        z = self._inputs(x)
        near = without_self(self._native.neighbours(z, self.count + 1), np.arange(len(x)))
        return near, LocalPrediction(*self._native.predict(z, near, False))

    def _with_neighbours(
        self, x: Array, *, with_weights: bool
    ) -> tuple[Array, Indices, LocalPrediction]:
        z = self._inputs(x)
        near = self._native.neighbours(z, self.count)
        return z, near, LocalPrediction(*self._native.predict(z, near, with_weights))

    def gradients(self, x: Array) -> Array:
        """Of the mean, while each query keeps its neighbours."""
        if self.kernel is None or not len(x):
            return np.zeros_like(x)
        (z, near, found), points = self._with_neighbours(x, with_weights=True), self._native.points
        by_z = np.vstack(
            [
                self.kernel.gradient(query[None], points[rows], coefficients)
                for query, rows, coefficients in zip(z, near, found.coefficients, strict=True)
            ]
        )
        return by_z if self._matrix is None else _core.matmul(by_z, self._matrix, transpose_b=True)

    def covariance(self, x: Array) -> Array:
        """Of the errors f(xᵢ) − aᵢ·y(neighbours of xᵢ), where aᵢ are the weights of query i.

        Each error is a signed sum of values, so this is positive semidefinite by construction.
        """
        covariance = np.zeros((len(x), len(x)))
        if self.kernel is None or not len(x):
            return covariance
        z, near, found = self._with_neighbours(x, with_weights=True)
        used, places = np.unique(near, return_inverse=True)
        points = np.vstack([self._native.points[used], z])
        noises = np.r_[self._native.noises[used], np.zeros(len(x))]
        terms = np.c_[places.reshape(near.shape), len(used) + np.arange(len(x))]
        weights = np.c_[-found.target_weights, np.ones(len(x))]
        for row, own, own_weights in zip(covariance, terms, weights, strict=True):
            with_points = self.kernel.matvec(points, points[own], own_weights)
            with_points[own] += noises[own] * own_weights
            row[:] = (with_points[terms] * weights).sum(axis=1)
        return (covariance + covariance.T) / 2
