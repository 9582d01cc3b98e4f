"""The user's own reward function, which takes the place of the environment's rewards."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from klrl._checks import Array
from klrl.envs.adapter import Interface
from klrl.models.replay import Replay, representable

RewardFunction: TypeAlias = Callable[[Any, Any, Any], Any]


class GivenReward:
    """Calls `function` on rows of states, which may have taps, and of applied actions."""

    def __init__(self, function: RewardFunction, interface: Interface) -> None:
        if not callable(function):
            raise TypeError(
                "reward must be a function of (observations, actions, next_observations), got "
                f"{function!r}"
            )
        self.function, self._interface = function, interface

    def real(self, states: Array, actions: Array, next_states: Array) -> Array:
        rewards = self._call(states, actions, next_states)
        if not (is_valid := np.abs(rewards) <= 1e100).all():
            row, size = is_valid.argmin(), self._interface.observations.size
            raise ValueError(
                f"reward must be finite and at most 1e100 in size, and gave {rewards[row]} for a "
                f"real step from the observation {states[row, :size]}"
            )
        return rewards

    def imagined(self, states: Array, actions: Array, next_states: Array) -> Array:
        """A model can reach impossible states. If the reward is NaN there, it is the worst."""
        with np.errstate(all="ignore"):
            rewards = self._call(states, actions, next_states)
        return np.where(np.isnan(rewards), -np.inf, rewards)

    def relabelled(self, replay: Replay) -> Replay:
        rewards = representable(self.real(replay.states, replay.actions, replay.next_states))
        return replace(replay, rewards=rewards, reward_excess=np.zeros(len(rewards)))

    def _call(self, states: Array, actions: Array, next_states: Array) -> Array:
        count, observed, space = len(states), self._interface.observations, self._interface.actions
        before, after = (
            each[:, : observed.size].reshape(count, *observed.flat_shape).copy()
            for each in (states, next_states)
        )
        if space.count:
            taken = space.decode(actions.argmax(axis=1))
        else:
            taken = actions.reshape(count, *space.space.shape or ()).copy()
        answer = self.function(before, taken, after)
        try:
            rewards = np.asarray(answer, np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"reward must return an array of numbers: {error}") from None
        if rewards.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"reward must return one number for each of the {count} steps that it is given, "
                f"got shape {rewards.shape}"
            )
        return rewards.reshape(count)
