"""A fixed policy, and how any kernel function's outputs become actions."""

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._state import entries
from klrl.agents.acting import Mask, Policy, best_legal
from klrl.agents.memory import Memory
from klrl.envs.adapter import Interface
from klrl.kernels import Kernel, kernel_from_state

if TYPE_CHECKING:
    from klrl.export.files import Export


class KernelPolicy(Policy, saved_as="KernelPolicy"):
    """a(x) = centre + Σᵢ kernel(pointsᵢ, x)·coefficientsᵢ, clipped to the action space.

    Unless `deterministic`, `predict` adds Gaussian noise of standard deviation `noise`. For
    discrete actions the sum is a score for each, and `noise` holds the chance of a random one.
    x is the observation, followed by the values of any `memory`. Some agents' `function` also
    scales x for the kernel, and adds a linear term.

    `observed_range` holds the least and the greatest value of each flattened observation that it
    was trained for, if its agent records them. `is_unproven` marks an agent's `candidate`.
    """

    _saved = entries("function", "noise", "memory", "observed_range", "is_unproven")

    def __init__(
        self,
        function: _core.KernelFunction,
        interface: Interface,
        noise: Array,
        seed: int,
        memory: Memory | None = None,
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

    def export(
        self,
        path: str | PathLike[str],
        *,
        max_size: int | None = None,
        tol: float = 0.0,
        observations: Any = None,
        episode_starts: Any = None,
        normalise: bool | None = None,
        masked: bool = False,
    ) -> "Export":
        """Write the deterministic policy to a `.c` or `.onnx` file; see docs/export.md.

        max_size, tol: prune by KOMP while the action error is within `tol`, and to at most
            `max_size` points, which wins. The result and the file state the error.
        observations: a batch on which to choose the points and measure the error. By default the
            policy's own points serve. With a memory they are successive steps, and
            `episode_starts` marks each episode's first.
        normalise: build in NormalizeObservation's statistics, so that the file takes raw values.
        masked: let the caller pass the legal actions, as with `predict`'s `action_masks`.
        """
        from klrl.export.files import export_policy

        return export_policy(
            self, path, max_size, tol, observations, episode_starts, normalise, masked
        )

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        discrete = self.interface.actions.count > 0
        return select_actions(self.function(observations), self.noise, masks, rng, discrete)

    def _memory(self) -> Memory | None:
        return self.memory

    def _actor(self) -> _core.Actor | None:
        if self.memory:
            return None
        return deterministic_actor(self.function, discrete=self.interface.actions.count > 0)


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
