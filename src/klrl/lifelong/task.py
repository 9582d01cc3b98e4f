"""What a library of policies stores of a task, so that it never needs its environment again."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.agent import KernelPG
from klrl.envs.adapter import Interface
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import function_of, whitened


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

    summary: _core.TaskSummary  # The task's own policy θ, and the states that define its Hessian.
    interface: Interface  # It includes the statistics of this task's normalising wrappers.
    noise: Array
    progress: int  # The position on KernelPG's annealing schedule.
    score: float  # The policy's recent mean return.
    num_timesteps: int
    num_segments: int
    model: _core.KernelFunction | None  # It predicts (x′ − x, r), to recognise similar tasks.

    @classmethod
    def of(cls, agent: KernelPG, max_states: int) -> Self:
        states, returns = agent.recent_states()
        if not len(states):
            raise ValueError("agent has no recent episode that finished; train it first")
        return cls(
            summarise(agent.learner.policy, states, None, max_states),
            agent.interface,
            agent.noise,
            agent.learner.progress,
            float(returns.mean()),
            agent.num_timesteps,
            agent.num_segments,
            model=None,
        )

    @property
    def policy(self) -> _core.KernelFunction:
        summary, actions = self.summary, self.interface.actions
        centre = ActionBounds(actions.low, actions.high).centre
        return function_of(summary.dictionary, summary.policy_weights, centre)

    @property
    def is_trained(self) -> bool:
        """Whether its policy has any nonzero weight, and so depends on a kernel."""
        return bool(self.summary.policy_weights.any())

    def with_kernel(self, kernel: _core.Kernel) -> Self:
        """The same untrained task, with its empty policy expressed in another kernel."""
        states, weights = self.summary.states, self.summary.weights
        empty = _core.Dictionary(kernel, states.shape[1]), self.summary.policy_weights[:0]
        return replace(self, summary=_core.TaskSummary(*empty, states, weights, len(states)))


def summarise(
    policy: _core.KernelFunction, states: Array, earlier: Task | None, max_states: int
) -> _core.TaskSummary:
    """The policy and a weighted sample of its states, including those of an `earlier` turn."""
    # The weights are equal. The paper's are the trajectories' rewards, which may be negative.
    weights = np.ones(len(states))
    if earlier is not None:
        states = np.vstack([earlier.summary.states, states])
        weights = np.append(max_states * earlier.summary.weights, weights)
    return _core.TaskSummary(*whitened(policy), states, weights, max_states)
