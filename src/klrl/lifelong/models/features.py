"""The features that all the tasks' models share, and the choice of their pool of points."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.models.surrogate import KERNEL
from klrl.parts.data_pruning import prune_on_rows
from klrl.parts.functions import even_sample
from klrl.parts.scaling import inverse_spreads

_LINEAR_DEVIATION = 20.0  # The linear term's prior is wide, so it survives a large ridge.
_MEAN_RIDGE, _TASK_RIDGE = 1e-3, 1e-2  # They regularise the rough models that guide pruning.
_PRUNING_ROWS = 2000


class Rows(NamedTuple):
    inputs: Array
    outputs: Array


@dataclass(frozen=True)
class Features(Stateful, saved_as="LibraryFeatures"):
    """ψ = [the pool's whitened kernel values, a linear term, 1]."""

    _saved = entries("scaler", "pool", "factors")

    scaler: _core.Scaler
    pool: Array
    factors: Array  # They scale each input in the linear term.

    @classmethod
    def spanning(cls, x: Array, metric: Array, size: int, rng: np.random.Generator) -> "Features":
        """Features on `size` pivots of `x`, where a difference d has squared length d·metric·dᵀ."""
        scales = np.sqrt(metric.diagonal())
        safe = np.where(scales > 0, scales, 1)
        root = _core.lower_factor(metric / np.outer(safe, safe) + 1e-9 * np.eye(len(metric)))
        scaler = _core.Scaler(x.mean(axis=0), scales[:, None] * root)
        dictionary = _core.Dictionary(KERNEL.native, x.shape[1])
        dictionary.admit_pivots(scaler(x[rng.permutation(len(x))[: 3 * size]]), 1e-9, size)
        factors = inverse_spreads(_core.ColumnScales(x)) * _LINEAR_DEVIATION / math.sqrt(len(root))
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


def pruned_features(
    tasks: list[Rows], metric: Array, size: int, rng: np.random.Generator
) -> Features:
    """From twice `size` points, KOMP keeps those that the mean and the tasks' models need most.

    The tasks' outputs are standardised.
    """
    inputs, outputs = map(np.vstack, zip(*tasks, strict=True))
    features = Features.spanning(inputs, metric, 2 * size, rng)
    rows = even_sample(len(inputs), 3 * _PRUNING_ROWS)
    mean = _ridge_weights(features(inputs[rows]), outputs[rows], _MEAN_RIDGE)
    models = [mean * math.sqrt(len(tasks))]  # The mean counts once for each task.
    for x, y in tasks:
        values = features(x)
        models.append(_ridge_weights(values, y - _core.matmul(values, mean), _TASK_RIDGE))
    whole, sample = features.function(np.hstack(models)), inputs[rows[:_PRUNING_ROWS]]
    pruned = prune_on_rows(
        KERNEL, whole.points, whole.coefficients, features.scaler(sample), 0, size
    )
    return replace(features, pool=pruned.points)


def _ridge_weights(features: Array, targets: Array, ridge: float) -> Array:
    regression = _core.Regression()
    regression.add(features)
    regression.factorize(ridge)
    return regression.fit(features, targets)
