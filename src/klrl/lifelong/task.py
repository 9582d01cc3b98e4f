"""What the learner remembers of a task, so that it never needs its environment again."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.envs.adapter import Interface
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import function_of, whitened

TaskName: TypeAlias = str | int


@dataclass(frozen=True, eq=False)
class Task(Stateful, saved_as="Task"):
    _saved = entries(
        "summary",
        "interface",
        "noise",
        "progress",
        "score",
        "num_timesteps",
        "num_segments",
        "model",
    )

    summary: _core.TaskSummary  # the single-task policy, and the states of its Hessian
    interface: Interface  # with this task's own wrapper statistics
    noise: Array
    progress: int  # on the schedule of its training
    score: float  # the return that the policy was last earning
    num_timesteps: int
    num_segments: int
    model: _core.KernelFunction | None  # of its dynamics and rewards, to recognise similar tasks

    @property
    def policy(self) -> _core.KernelFunction:
        summary, actions = self.summary, self.interface.actions
        centre = ActionBounds(actions.low, actions.high).centre
        return function_of(summary.dictionary, summary.policy_weights, centre)

    @property
    def is_trained(self) -> bool:
        """Whether its policy is more than the centre of the bounds, and so depends on a kernel."""
        return bool(self.summary.policy_weights.any())

    def with_kernel(self, kernel: _core.Kernel) -> Self:
        """For a task that is not trained."""
        states, weights = self.summary.states, self.summary.weights
        empty = _core.Dictionary(kernel, states.shape[1]), self.summary.policy_weights[:0]
        return replace(self, summary=_core.TaskSummary(*empty, states, weights, len(states)))


def summarise(
    policy: _core.KernelFunction, states: Array, earlier: Task | None, max_states: int
) -> _core.TaskSummary:
    """The states of an `earlier` visit still count while the present one has seen only a few."""
    # The paper weighs a trajectory by its reward, which would have to be positive.
    weights = np.ones(len(states))
    if earlier is not None:
        states = np.vstack([earlier.summary.states, states])
        weights = np.append(max_states * earlier.summary.weights, weights)
    return _core.TaskSummary(*whitened(policy), states, weights, max_states)


def name_for(task: object, tasks: list[TaskName]) -> TaskName:
    """A user's name for a task, or for None the next free one."""
    if task is None:
        taken = set(tasks)
        names = (f"task-{number}" for number in range(len(taken), 2 * len(taken) + 1))
        return next(name for name in names if name not in taken)
    if isinstance(task, str):
        return str(task)
    if isinstance(task, int | np.integer):
        return int(task)
    raise TypeError(f"task must be a string or an integer, got {task!r}")
