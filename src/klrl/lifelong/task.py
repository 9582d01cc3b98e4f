"""What the learner remembers of a task, so that it never needs its environment again."""

import numpy as np

from klrl import _core
from klrl._state import Stateful, entries
from klrl.agents.kernel_pg import KernelPG

_MAX_STATES = 400


class Task(Stateful, saved_as="Task"):
    """`summary` holds the single-task policy and the states of its Hessian. `model` recognises
    similar tasks, and `score` is the return that the policy was last earning.

    The states of an `earlier` visit still count while the agent has seen only a few itself.
    """

    _saved = entries("summary", "noise", "model", "score", "num_timesteps", "num_episodes")

    def __init__(
        self, agent: KernelPG, model: _core.DynamicsModel | None, earlier: "Task | None" = None
    ) -> None:
        states, returns = agent.recent_states()
        # The paper weighs a trajectory by its reward, which would have to be positive.
        weights = np.ones(len(states))
        if earlier is not None:
            states = np.vstack([earlier.summary.states, states])
            weights = np.append(_MAX_STATES * earlier.summary.weights, weights)
        self.summary: _core.TaskSummary = _core.TaskSummary(
            agent.policy._native, states, weights, _MAX_STATES
        )
        self.noise = agent.noise
        self.model = model
        self.score = float(returns.mean())
        self.num_timesteps = agent.num_timesteps
        self.num_episodes = agent.num_episodes
