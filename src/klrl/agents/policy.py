"""A fixed policy for continuous actions."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import entries
from klrl.agents.acting import Mask, Policy
from klrl.envs.adapter import Interface
from klrl.kernels import Kernel, kernel_from_state


class KernelPolicy(Policy, saved_as="KernelPolicy"):
    """a(x) = centre + Σᵢ kernel(pointsᵢ, x)·coefficientsᵢ, clipped to the action space.

    Unless `deterministic`, `predict` adds Gaussian noise of standard deviation `noise`.
    """

    _saved = entries("function", "noise")

    def __init__(
        self, function: _core.KernelFunction, interface: Interface, noise: Array, seed: int
    ) -> None:
        super().__init__(interface, seed)
        self.function = function  # of raw observations
        self.noise = noise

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
    ) -> Array:
        return with_noise(self.function(observations), self.noise, rng)

    def _actor(self) -> _core.Actor:
        return _core.GaussianActor(self.function, 0 * self.noise)


def with_noise(mean: Array, noise: Array, rng: np.random.Generator | None) -> Array:
    return mean if rng is None else mean + noise * rng.standard_normal(mean.shape)
