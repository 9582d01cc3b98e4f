"""What a library of models stores of a task: some of its steps, and its policy."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.envs.adapter import Interface
from klrl.lifelong.models.features import Rows
from klrl.models.memory import TapMemory
from klrl.models.replay import Replay
from klrl.parts.functions import with_unused_inputs

_RUNS = 15  # Resampling cuts a task's steps into this many consecutive runs.


class Steps(NamedTuple):
    states: Array
    actions: Array
    outputs: Array  # [the change of the observation, the reward, whether it ended]

    @classmethod
    def of(cls, replay: Replay, memory: TapMemory) -> "Steps":
        """The replay's steps that have no outlying reading."""
        changes = (replay.next_states - replay.states)[:, : memory.observed]
        outputs = np.column_stack([changes, replay.rewards, replay.terminated])
        return cls(replay.remembered(memory)[0], replay.actions, outputs).at(replay.is_inlier)

    def at(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Steps":
        return Steps(*(each[rows] for each in self))

    def then(self, later: "Steps") -> "Steps":
        return Steps(*map(np.vstack, zip(self, later, strict=True)))

    @property
    def rows(self) -> tuple[Rows, Rows]:
        """The regression data of the dynamics, and of the payoffs (reward and termination)."""
        changes, payoffs = np.hsplit(self.outputs, [-2])
        inputs = payoff_inputs(self.states[:, : changes.shape[1]], self.actions, changes)
        return Rows(np.hstack([self.states, self.actions]), changes), Rows(inputs, payoffs)


def payoff_inputs(observations: Array, actions: Array, changes: Array) -> Array:
    return np.hstack([changes, actions, observations + changes])


@dataclass(frozen=True)
class ModelledTask(Stateful, saved_as="ModelledTask"):
    _saved = entries(
        "packed",
        "origin",
        "starts",
        "horizon",
        "policy",
        "score",
        "noise",
        "interface",
        "num_timesteps",
        "num_segments",
        "rehearsed_at",
    )

    # These are [states, actions, outputs] − origin. Single precision is far finer than any model.
    packed: NDArray[np.float32]
    origin: Array
    starts: Array  # The first observations of a few episodes.
    horizon: int  # The number of steps in its longest segment.
    policy: _core.KernelFunction
    score: float  # The return that its agent, or its last rehearsal, expected of the policy.
    noise: Array
    interface: Interface
    num_timesteps: int
    num_segments: int
    rehearsed_at: int  # Training and rehearsal raise it, and the lowest task is rehearsed next.

    @property
    def steps(self) -> Steps:
        width = len(self.policy.scaler.centre)
        return Steps(
            *np.hsplit(self.packed + self.origin, [width, width + len(self.policy.offset)])
        )

    @property
    def nbytes(self) -> int:
        return self.packed.nbytes + self.origin.nbytes + self.starts.nbytes + size_of(self.policy)

    def thinned(self, count: int, rng: np.random.Generator) -> Self:
        """The task with at most `count` of its steps, still in order."""
        return replace(self, packed=self.packed[np.sort(rng.permutation(len(self.packed))[:count])])

    def resampled(self, rng: np.random.Generator) -> Self:
        """The task without a third of its steps. They go in runs, as neighbours are correlated."""
        runs = np.arange(len(self.packed)) * _RUNS // len(self.packed)
        dropped = rng.permutation(runs.max() + 1)[2::3]
        return replace(self, packed=self.packed[~np.isin(runs, dropped)])

    def widened(self, taps: Array, rng: np.random.Generator) -> Self:
        """The task with more memory taps, filled at random so that no output depends on them."""
        steps, drawn = self.steps, taps[rng.integers(len(taps), size=len(self.packed))]
        packed, origin = pack(steps._replace(states=np.hstack([steps.states, drawn])))
        policy = with_unused_inputs(self.policy, taps.shape[1])
        return replace(self, packed=packed, origin=origin, policy=policy)


def pack(steps: Steps) -> tuple[NDArray[np.float32], Array]:
    rows = np.hstack(steps)
    origin = np.median(rows, axis=0)
    return (rows - origin).astype(np.float32), origin


def size_of(function: _core.KernelFunction) -> int:
    """The bytes in the function's arrays."""
    parts = function.points, function.coefficients, function.scaler.metric, function.slopes
    return sum(part.nbytes for part in parts)
