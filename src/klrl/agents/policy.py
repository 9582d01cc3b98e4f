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

    _saved = entries("noise", native="_native")

    def __init__(
        self, native: _core.KernelPolicy, interface: Interface, noise: Array, seed: int
    ) -> None:
        super().__init__(interface, seed)
        self._native = native
        self.noise = noise

    @property
    def kernel(self) -> Kernel:
        return kernel_from_state(self._native.dictionary.kernel.state())

    @property
    def points(self) -> Array:
        return self._native.dictionary.points

    @property
    def coefficients(self) -> Array:
        return self._native.dictionary.coefficients(self._native.weights)

    @property
    def centre(self) -> Array:
        return self._native.centre

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> Array:
        return with_noise(self._native.mean(observations), self.noise, rng)

    def _actor(self) -> _core.Actor:
        return _core.KernelPolicyActor(self._native)


def with_noise(mean: Array, noise: Array, rng: np.random.Generator | None) -> Array:
    return mean if rng is None else mean + noise * rng.standard_normal(mean.shape)
