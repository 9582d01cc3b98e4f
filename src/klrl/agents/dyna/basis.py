"""Kernel ridge regression on imagined states, factorised once for all of a sweep's fits."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.agents.dyna.world import World
from klrl.parts.scaling import metric_scaler

_JITTER = 1e-7


class Basis:
    """The features are plain kernel values. Whitening them would double the cost."""

    def __init__(
        self, world: World, states: Array, metric: Array, size: int, rng: np.random.Generator
    ) -> None:
        settings, self.kernel = world.settings, world.kernel
        self.scaler = metric_scaler(
            states, world.replay.scales, metric, settings.policy_metric_floor, settings.length_scale
        )
        dictionary = _core.Dictionary(self.kernel.native, states.shape[1])
        candidates = states[rng.permutation(len(states))[: 2 * size]]
        dictionary.admit_pivots(self.scaler(candidates), _JITTER, size)
        self.points = dictionary.points
        self.features = self.features_at(states)
        penalty = np.asarray(self.kernel(self.points), np.float64)
        penalty[np.diag_indices_from(penalty)] *= 1 + _JITTER
        self.regression = _core.Regression()
        self.regression.add(self.features)
        self.regression.factorize(settings.ridge * len(states), penalty)

    def features_at(self, states: Array) -> Array:
        return np.asarray(self.kernel(self.scaler(states), self.points), np.float64)

    def fit(self, targets: Array) -> Array:
        return self.regression.fit(self.features, targets)

    def function(self, coefficients: Array, offset: Array) -> _core.KernelFunction:
        kernel = self.kernel.native
        return _core.KernelFunction(kernel, self.scaler, self.points, coefficients, offset)
