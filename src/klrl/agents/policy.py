"""A fixed policy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._state import entries
from klrl.agents.acting import Mask, Policy, best_legal
from klrl.agents.memory import Memory
from klrl.envs.adapter import Interface
from klrl.kernels import Kernel, kernel_from_state


class KernelPolicy(Policy, saved_as="KernelPolicy"):
    """a(x) = centre + Σᵢ kernel(pointsᵢ, x)·coefficientsᵢ, clipped to the action space.

    Unless `deterministic`, `predict` adds Gaussian noise of standard deviation `noise`. For
    discrete actions the sum is a score for each, and `noise` holds the chance of a random one.
    x is the observation, followed by the values of any `memory`.
    """

    _saved = entries("function", "noise", "memory")

    def __init__(
        self,
        function: _core.KernelFunction,
        interface: Interface,
        noise: Array,
        seed: int,
        memory: Memory | None = None,
    ) -> None:
        super().__init__(interface, seed)
        self.function = function  # of unscaled values
        self.noise = noise
        self.memory = memory

    @property
    def kernel(self) -> Kernel:
        return kernel_from_state(self.function.kernel.state())

    @property
    def points(self) -> Array:
        return self.function.points

    @property
    def coefficients(self) -> Array:
        return self.function.coefficients

    @property
    def centre(self) -> Array:
        return self.function.offset

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        if self.interface.actions.count:
            return best_legal(self.function(observations), masks, self.noise[0], rng)
        return with_noise(self.function(observations), self.noise, rng)

    def _memory(self) -> Memory | None:
        return self.memory

    def _actor(self) -> _core.Actor | None:
        if self.memory:
            return None
        if self.interface.actions.count:
            return _core.GreedyActor(self.function)
        return _core.GaussianActor(self.function, 0 * self.noise)


def with_noise(mean: Array, noise: Array, rng: np.random.Generator | None) -> Array:
    return mean if rng is None else mean + noise * rng.standard_normal(mean.shape)
