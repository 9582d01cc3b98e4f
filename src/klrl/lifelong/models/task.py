"""What a library of models stores of a task: some of its steps, and its policy."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.agents.dyna.policy_iteration import Plan
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Interface
from klrl.lifelong.models.features import Rows
from klrl.models.dynamics import reward_inputs
from klrl.models.memory import TapMemory
from klrl.models.periods import shortest
from klrl.models.replay import Replay
from klrl.parts.functions import reading


class Steps(NamedTuple):
    states: Array
    actions: Array
    outputs: Array  # [the change of the observation, the reward, whether it ended]

    @classmethod
    def of(cls, replay: Replay, memory: TapMemory, periods: Array) -> "Steps":
        """The replay's states may have any taps, and the steps get those of `memory`."""
        changes = shortest((replay.next_states - replay.states)[:, : memory.observed], periods)
        outputs = np.column_stack([changes, replay.rewards, replay.terminated])
        return cls(replay.remembered(memory)[0], replay.actions, outputs)

    def at(self, rows: NDArray[np.intp] | Mask | slice) -> "Steps":
        return Steps(*(each[rows] for each in self))

    def then(self, *later: "Steps") -> "Steps":
        return Steps(*map(np.vstack, zip(self, *later, strict=True)))

    def without(self, columns: tuple[int, ...]) -> "Steps":
        """These observed columns are 0 in every task, so that no model reads them."""
        states, outputs = self.states.copy(), self.outputs.copy()
        states[:, list(columns)] = outputs[:, list(columns)] = 0
        return Steps(states, self.actions, outputs)

    @property
    def ended(self) -> Mask:
        ended: Mask = self.outputs[:, -1] > 0.5
        return ended

    @property
    def ordinary(self) -> "Steps":
        """Those that the atoms model. A last step's reward often follows another rule."""
        return self if self.ended.all() else self.at(~self.ended)

    @property
    def rows(self) -> tuple[Rows, Rows]:
        """The regression data of the dynamics, and of the reward, which reads no taps."""
        changes, rewards = self.outputs[:, :-2], self.outputs[:, -2:-1]
        observations = self.states[:, : changes.shape[1]]
        inputs = reward_inputs(observations, self.actions, observations + changes)
        return Rows(np.hstack([self.states, self.actions]), changes), Rows(inputs, rewards)

    def replay(self, memory: TapMemory, action_count: int) -> Replay:
        """No step of it follows another, and every discrete action is legal."""
        reached = self.states[:, : memory.observed] + self.outputs[:, :-2]
        next_states = memory.states(reached, memory.carry(self.states, self.actions))
        never = np.zeros(len(reached), bool)
        return Replay(
            states=self.states,
            actions=self.actions,
            rewards=self.outputs[:, -2],
            reward_excess=np.zeros(len(reached)),
            next_states=next_states,
            terminated=self.ended,
            continues=never,
            chained=never,
            legal=np.ones((len(reached), action_count), bool),
            is_inlier=~never,
            scales=_core.ColumnScales(np.random.default_rng(0).permutation(self.states)),
            first_step=0,
        )


@dataclass(frozen=True)
class ModelledTask(Stateful, saved_as="ModelledTask"):
    _saved = entries(
        "packed",
        "origin",
        "starts",
        "horizon",
        "policy",
        "value",
        "metric",
        "replay_share",
        "noise",
        "interface",
        "num_timesteps",
        "num_segments",
        "rehearsed_at",
        "is_supervised",
        "proven",
    )

    # These are [states, actions, outputs] − origin. Single precision is far finer than any model.
    packed: NDArray[np.float32]
    origin: Array
    starts: Array  # The first observations of a few episodes.
    horizon: int  # The number of steps in its longest segment.
    # These four are of its plan.
    policy: _core.KernelFunction
    value: _core.KernelFunction
    metric: Array
    replay_share: float
    noise: Array
    interface: Interface
    num_timesteps: int
    num_segments: int
    rehearsed_at: int  # Training and rehearsal raise it, and the lowest task is rehearsed next.
    # Beside a baseline, users get only a policy that has won its trial, and that is never changed.
    is_supervised: bool = False
    proven: KernelPolicy | None = None

    @property
    def steps(self) -> Steps:
        width = len(self.policy.scaler.centre)
        return Steps(
            *np.hsplit(self.packed + self.origin, [width, width + len(self.policy.offset)])
        )

    def plan(self, step_size: float) -> Plan:
        policy, share = self.policy, self.replay_share
        return Plan(self.value, policy, policy, self.metric, step_size, replay_share=share)

    @property
    def nbytes(self) -> int:
        arrays = self.packed, self.origin, self.starts, self.metric
        functions = self.policy, self.value, *([self.proven.function] if self.proven else [])
        return sum(each.nbytes for each in arrays) + sum(map(size_of, functions))

    def thinned(self, count: int, rng: np.random.Generator) -> Self:
        """The task with at most `count` of its steps, still in order. Endings go last."""
        return replace(
            self,
            packed=self.packed[sample(np.ones(len(self.packed)), self.steps.ended, count, rng)],
        )

    def placed(self, columns: NDArray[np.intp], others: Array, rng: np.random.Generator) -> Self:
        """The task in a longer memory, where its states are these columns.

        It takes the other taps from random rows of `others`, so that no output depends on them.
        """
        if np.array_equal(columns, np.arange(width := others.shape[1])):
            return self
        steps, states = self.steps, others[rng.integers(len(others), size=len(self.packed))]
        states[:, columns] = steps.states
        packed, origin = pack(steps._replace(states=states))
        policy, value = (reading(each, columns, width) for each in (self.policy, self.value))
        metric = np.eye(width) / width
        return replace(
            self, packed=packed, origin=origin, policy=policy, value=value, metric=metric
        )


def sample(chances: Array, ended: Mask, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """At most `count` sorted row numbers. Endings are rare, so up to a tenth are those."""
    ranks = rng.exponential(size=len(chances)) / chances
    ranks[np.flatnonzero(ended)[::-1][: count // 10]] = -1
    return np.sort(np.argsort(ranks)[:count])


def pack(steps: Steps) -> tuple[NDArray[np.float32], Array]:
    rows = np.hstack(steps)
    origin = np.median(rows, axis=0)
    return (rows - origin).astype(np.float32), origin


def size_of(function: _core.KernelFunction) -> int:
    """The bytes in the function's arrays."""
    parts = function.points, function.coefficients, function.scaler.metric, function.slopes
    return sum(part.nbytes for part in parts)
