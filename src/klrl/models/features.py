"""A GP as a linear model: features whose weights have a standard normal prior."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.metric import Metric
from klrl.gp.output_model import Scaling
from klrl.kernels import Matern
from klrl.parts.scaling import inverse_spreads

KERNEL = Matern(nu=2.5)


@dataclass(frozen=True)
class Features(Stateful, saved_as="LibraryFeatures"):
    """ψ = [the whitened kernel values at a pool of points, a linear term, 1]."""

    _saved = entries("scaler", "pool", "factors")

    scaler: _core.Scaler
    pool: Array
    factors: Array  # They scale each input in the linear term.

    @classmethod
    def of(cls, metric: Metric, scaling: Scaling) -> Self:
        """Those of a sparse GP, in units of its kernel's deviation."""
        assert metric.points is not None
        scaler = _core.Scaler(scaling.centre, metric.matrix / scaling.spreads[:, None])
        factors = np.sqrt(metric.linear[:-1] / metric.variance) / scaling.spreads
        return cls(scaler, _core.matmul(metric.points, metric.matrix), factors)

    @classmethod
    def spanning(
        cls, x: Array, metric: Array, size: int, linear_deviation: float, rng: np.random.Generator
    ) -> Self:
        """Features on `size` pivots of `x`, where a difference d has squared length d·metric·dᵀ."""
        scales = np.sqrt(metric.diagonal())
        safe = np.where(scales > 0, scales, 1)
        root = _core.lower_factor(metric / np.outer(safe, safe) + 1e-9 * np.eye(len(metric)))
        scaler = _core.Scaler(x.mean(axis=0), scales[:, None] * root)
        dictionary = _core.Dictionary(KERNEL.native, x.shape[1])
        dictionary.admit_pivots(scaler(x[rng.permutation(len(x))[: 3 * size]]), 1e-9, size)
        factors = inverse_spreads(_core.ColumnScales(x)) * linear_deviation / math.sqrt(len(root))
        return cls(scaler, dictionary.points, factors)

    @cached_property
    def _dictionary(self) -> _core.Dictionary:
        dictionary = _core.Dictionary(KERNEL.native, self.pool.shape[1])
        dictionary.admit_in_order(self.pool, 0.0, len(self.pool))
        return dictionary

    def __call__(self, x: Array) -> Array:
        linear = (x - self.scaler.centre) * self.factors
        return np.hstack([self._dictionary.features(self.scaler(x)), linear, np.ones((len(x), 1))])

    def function(self, weights: Array) -> _core.KernelFunction:
        """The function ψ·weights."""
        points, m = self._dictionary.points, self._dictionary.size
        coefficients = self._dictionary.coefficients(weights[:m])
        slopes = self.factors[:, None] * weights[m:-1]
        return _core.KernelFunction(
            KERNEL.native, self.scaler, points, coefficients, weights[-1], slopes
        )
