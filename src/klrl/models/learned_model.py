"""GPDyna's model of an environment, in that environment's own observations and actions."""

from typing import Any

import numpy as np

from klrl._checks import Array
from klrl.envs.adapter import Interface
from klrl.models.dynamics import Model, reward_inputs


class LearnedModel:
    """The model as it was when it was asked for; later learning leaves it alone.

    Its methods take one observation and action, or a batch of each. Predicted observations have the
    shape of a `Box` space, and are flattened for any other. If the agent has a memory, the plant is
    taken to have been at rest, with the given action held.
    """

    def __init__(self, model: Model, interface: Interface) -> None:
        self._model, self._native, self._interface = model, model.native(), interface

    @property
    def errors(self) -> Array:
        """The root mean square error of each observed value, on steps held out of a fit."""
        return self._shaped(self._model.change.errors[None], is_batch=False).copy()

    @property
    def reward_error(self) -> float:
        """The same error for the reward, given the true next observation."""
        return float(self._model.reward.errors[0])

    def predict(
        self, observations: Any, actions: Any, *, return_std: bool = False
    ) -> tuple[Array, ...]:
        """The expected next observations and rewards; with `return_std`, then their deviations."""
        states, applied, is_batch = self._rows(observations, actions)
        next_states, rewards, _ = self._native.predict(states, applied)
        answer = [self._shaped(next_states, is_batch), rewards if is_batch else rewards[0]]
        if return_std:
            state_stds = self._model.change.deviations(np.hstack([states, applied]))
            inputs = reward_inputs(states, applied, next_states)
            reward_stds = self._model.reward.deviations(inputs)[:, 0]
            answer += [
                self._shaped(state_stds, is_batch),
                reward_stds if is_batch else reward_stds[0],
            ]
        return tuple(answer)

    def ending_chances(self, observations: Any, actions: Any) -> Array:
        """The chance that each step terminates its episode."""
        states, applied, is_batch = self._rows(observations, actions)
        _, _, chances = self._native.predict(states, applied)
        return chances[slice(None) if is_batch else 0]

    def _rows(self, observations: Any, actions: Any) -> tuple[Array, Array, bool]:
        states, is_batch = self._interface.observations.rows(observations)
        space = self._interface.actions
        encoded = space.encode(actions, len(states))
        applied = space.applied(encoded)
        return self._model.memory.at_rest(states, applied), applied, is_batch

    def _shaped(self, rows: Array, is_batch: bool) -> Array:
        observations = self._interface.observations
        shaped = rows[:, : observations.size].reshape(len(rows), *observations.flat_shape)
        return shaped if is_batch else shaped[0, ...]
