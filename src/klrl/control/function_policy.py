"""A policy that is one kernel function, and how any kernel function's outputs become actions."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import entries
from klrl.control.policy import Policy, best_legal
from klrl.envs.adapter import Interface
from klrl.kernels import Kernel, kernel_from_state
from klrl.models.memory import TapMemory


class FunctionPolicy(Policy):
    """All of `KernelPolicy` but `export`, which is written in terms of this class."""

    _saved = entries("function", "noise", "memory", "observed_range", "is_unproven")

    def __init__(
        self,
        function: _core.KernelFunction,
        interface: Interface,
        noise: Array,
        seed: int,
        memory: TapMemory | None = None,
        *,
        observed_range: Array | None = None,
        is_unproven: bool = False,
    ) -> None:
        super().__init__(interface, seed)
        self.function = function
        self.noise = noise
        self.memory = memory
        self.observed_range = observed_range
        self.is_unproven = is_unproven

    @property
    def kernel(self) -> Kernel:
        """Between x and the points."""
        return kernel_from_state(self.function.kernel.state())

    @property
    def points(self) -> Array:
        """The dictionary, with a row for each point."""
        return self.function.points

    @property
    def coefficients(self) -> Array:
        """A row for each point, and a column for each action."""
        return self.function.coefficients

    @property
    def centre(self) -> Array:
        """The constant term of each action."""
        return self.function.offset

    def in_range(self, observation: Any) -> Any:
        """Whether an observation, or each of a batch, lies within `observed_range`."""
        if self.observed_range is None:
            raise ValueError("this policy has no observed_range; only a trained GPDyna's has one")
        rows, is_batch = self.interface.observations.rows(observation)
        inside = ((rows >= self.observed_range[0]) & (rows <= self.observed_range[1])).all(axis=1)
        return inside if is_batch else bool(inside[0])

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        discrete = self.interface.actions.count > 0
        return select_actions(self.function(observations), self.noise, masks, rng, discrete)

    def _memory(self) -> TapMemory | None:
        return self.memory

    def _actor(self) -> _core.Actor | None:
        if self.memory:
            return None
        return deterministic_actor(self.function, discrete=self.interface.actions.count > 0)


AnyPolicy = TypeVar("AnyPolicy", bound=FunctionPolicy)


def select_actions(
    outputs: Array,
    noise: Array,
    masks: Mask | None,
    rng: np.random.Generator | None,
    discrete: bool,
) -> NDArray[Any]:
    """Actions from a policy's outputs. With an `rng` they are ε-greedy, or have Gaussian noise."""
    if discrete:
        return best_legal(outputs, masks, noise[0], rng)
    return with_noise(outputs, noise, rng)


def deterministic_actor(function: _core.KernelFunction, discrete: bool) -> _core.Actor:
    if discrete:
        return _core.GreedyActor(function)
    return _core.GaussianActor(function, np.zeros(len(function.offset)))


def with_noise(mean: Array, noise: Array, rng: np.random.Generator | None) -> Array:
    return mean if rng is None else mean + noise * rng.standard_normal(mean.shape)
