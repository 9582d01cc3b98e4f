"""The GP's posterior for a batch of rows, on a dictionary as large as they need.

A row's variance is its noise plus γ, the part of k(x, x) that the dictionary leaves unexplained.
With those variances V and the whitened features Ψ, the mean's weights are (I + ΨᵀV⁻¹Ψ)⁻¹ΨᵀV⁻¹y.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.gp.online import NOISE_SHARE, NOVELTY
from klrl.gp.rows import Rows
from klrl.gp.tuning import Tuning

FIRST_SIZE = 500  # points in the first dictionary that is tried
_WORTH_DOUBLING = 0.96  # the dictionary doubles again if the squared error fell below this share
_WORTH_KEEPING = 0.99  # and goes back to half its size unless it fell below this one
_NEGLIGIBLE = 0.02  # a mean γ of this share of the noise needs no more points
_CANDIDATES_PER_POINT = 4
_FEATURES_AT_ONCE = 2**22
_LEFT_OUT_ROWS = 3000


class Sums(NamedTuple):
    """Of one group of outputs, with features Ψ and variances V."""

    regression: _core.Regression
    """Holds ΨᵀV⁻¹Ψ."""
    projection: Array
    """ΨᵀV⁻¹y"""
    log_likelihood_of_zero: float


class Ridge:
    """The fit to scaled rows in random order. `errors` and `variances` are (n, outputs).

    Those of the first `left_out` rows are leave-one-out, and those of the rest are plain residuals.
    """

    def __init__(
        self,
        dictionary: _core.Dictionary,
        rows: Rows,
        tuning: Tuning,
        left_out: int = _LEFT_OUT_ROWS,
    ) -> None:
        self.dictionary, self.rows, self.tuning = dictionary, rows, tuning
        n, size = len(rows.x), dictionary.size
        regressions = [_core.Regression() for _ in tuning.groups]
        projection = np.zeros((size, rows.y.shape[1]))
        self.unexplained, self.variances = np.empty(n), np.empty(rows.y.shape)
        for part, features in self._features(n):
            priors = tuning.kernel.diag(rows.x[part])
            self.unexplained[part] = (priors - np.einsum("ij,ij->i", features, features)).clip(0)
            variances = tuning.noises / rows.weights[part, None] + self.unexplained[part, None]
            variances = np.maximum(variances, 1e-12 * priors[:, None])  # as in the online GP
            self.variances[part] = tuning.by_output(variances)
            for regression, column in zip(regressions, variances.T, strict=True):
                regression.add(features, 1 / column)
            projection += _core.matmul(features, rows.y[part] / self.variances[part], True)

        at_zero = (
            -(rows.y**2 / self.variances + np.log(2 * math.pi * self.variances)).sum(axis=0) / 2
        )
        self.sums, weights = [], np.empty_like(projection)
        for regression, outputs in zip(regressions, tuning.groups, strict=True):
            regression.factorize(1.0)
            weights[:, outputs] = regression.solve(projection[:, outputs])
            self.sums.append(Sums(regression, projection[:, outputs], at_zero[outputs].sum()))
        self.points, self.coefficients = dictionary.points, dictionary.coefficients(weights)
        self.errors = rows.y - self.predict(rows.x)
        self.left_out = slice(min(n, left_out))
        self._leave_rows_out()

    def predict(self, x: Array) -> Array:
        return np.asarray(self.tuning.kernel.matvec(x, self.points, self.coefficients), float)

    def _features(self, count: int) -> Iterator[tuple[slice, Array]]:
        step = max(_FEATURES_AT_ONCE // max(self.dictionary.size, 1), 1)
        for first in range(0, count, step):
            part = slice(first, min(first + step, count))
            yield part, self.dictionary.features(self.rows.x[part])

    def _leave_rows_out(self) -> None:
        """Divides an error, and its variance, by 1 − leverage."""
        for part, features in self._features(self.left_out.stop):
            for (regression, _, _), outputs in zip(self.sums, self.tuning.groups, strict=True):
                latent = np.einsum("ij,ji->i", features, regression.solve(features.T))
                kept = (1 - latent[:, None] / self.variances[part, outputs]).clip(1e-14)
                self.errors[part, outputs] /= kept
                self.variances[part, outputs] /= kept

    def squared_error(self) -> float:
        """The geometric mean over outputs of the weighted leave-one-out error."""
        squares = self.errors[self.left_out] ** 2
        means = np.average(squares, axis=0, weights=self.rows.weights[self.left_out])
        return math.exp(np.log(means + 1e-300).mean())

    def unexplained_share(self) -> float:
        """The mean γ as a share of the noise, and 0 if it is mostly rounding."""
        rounding = 1e-9 * self.tuning.kernel.diag(self.rows.x[self.left_out]).mean()
        excess = (self.unexplained - rounding).clip(0) * self.rows.weights
        return float(excess.mean() / self.tuning.noises.min())

    def is_too_small(self) -> bool:
        """Whether γ outweighs the noise, and is more than a sliver of the targets' variance."""
        return self.unexplained_share() > 1 and self.unexplained.mean() > 1e-3 * self.rows.y.var()


def empty_dictionary(rows: Rows, tuning: Tuning) -> _core.Dictionary:
    return _core.Dictionary(tuning.kernel.native, rows.x.shape[1])


def default_novelty(rows: Rows, tuning: Tuning) -> float:
    """The online GP's own rule, as one share of k(x, x)."""
    prior = float(tuning.kernel.diag(rows.x[:FIRST_SIZE]).mean()) or 1.0
    return min(NOVELTY, NOISE_SHARE * float(tuning.noises.min() / rows.weights.max()) / prior)


def grown_ridge(rows: Rows, tuning: Tuning, limit: int, novelty: float | None) -> Ridge:
    """Doubles the dictionary while that lowers the leave-one-out error, up to `limit` points."""
    novelty = default_novelty(rows, tuning) if novelty is None else novelty
    size, smaller = min(FIRST_SIZE, limit), None
    while True:
        dictionary = copy.copy(smaller.dictionary) if smaller else empty_dictionary(rows, tuning)
        candidates = rows.x[: _CANDIDATES_PER_POINT * size]
        dictionary.admit_pivots(candidates, novelty, size)
        ridge = Ridge(dictionary, rows, tuning)
        ratio = ridge.squared_error() / smaller.squared_error() if smaller else 0.0
        if ridge.is_too_small():
            ratio = 0.0  # the error of a long series falls only once the points resolve it
        if smaller and ratio > _WORTH_KEEPING:
            return smaller
        exhausted = dictionary.size < size and len(candidates) == len(rows.x)
        if (
            ratio > _WORTH_DOUBLING
            or exhausted
            or size == limit
            or ridge.unexplained_share() < _NEGLIGIBLE
        ):
            return ridge
        size, smaller = min(2 * size, limit), ridge
