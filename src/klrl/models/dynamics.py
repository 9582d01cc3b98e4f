"""The learned model of dynamics, rewards, endings and legal actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit  # type: ignore[import-untyped]

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.models.memory import TapMemory
from klrl.models.replay import Replay
from klrl.models.settings import ModelSettings
from klrl.models.surrogate import Surrogate, constant_surrogate, refit
from klrl.parts.bounds import ActionBounds

_MARGIN = 0.05  # of each range, by which imagined values may pass those seen


@dataclass(frozen=True)
class Model(Stateful, saved_as="DynaModel"):
    """cpp/klrl/dyna/world_model.hpp says what each function maps, and what the ranges hold."""

    _saved = entries(
        "change",
        "reward",
        "ending",
        "ending_reward",
        "legal",
        "state_range",
        "action_range",
        "reward_range",
        "memory",
    )

    change: Surrogate
    reward: Surrogate
    ending: Surrogate | None
    ending_reward: Surrogate
    legal: Surrogate | None
    state_range: Array
    action_range: Array
    reward_range: Array
    memory: TapMemory  # `change` predicts only the observation, from which the taps follow

    @classmethod
    def fit(
        cls,
        earlier: Self | None,
        replay: Replay,
        memory: TapMemory,
        bounds: ActionBounds | None,
        settings: ModelSettings,
        rng: np.random.Generator,
        setpoints: Sequence[int] = (),
    ) -> Self:
        """The dynamics leave the observed columns `setpoints` as they are, and do not read them."""

        def fitted(name: str, x: Array, y: Array, size: int, **options: bool) -> Surrogate:
            zero = constant_surrogate(x.shape[1], np.zeros(y.shape[1]))
            start = getattr(earlier, name, None) or zero
            return refit(start, x, y, size, settings, rng, **options) if len(x) else zero

        states, actions, next_states = replay.states, replay.actions, replay.next_states
        rewards, ended, sound = replay.rewards[:, None], replay.terminated, replay.sound
        size, ending, legal = settings.model_size, None, None

        inputs, changes = np.hstack([states, actions]), (next_states - states)[:, : memory.observed]
        inputs[:, [*setpoints]] = changes[:, [*setpoints]] = 0
        change = fitted("change", inputs[sound], changes[sound], size, robust=True)
        inputs = reward_inputs(states, actions, next_states)
        reward = fitted("reward", inputs[sound & ~ended], rewards[sound & ~ended], size // 2)
        if ended.any():
            labels = ended[:, None].astype(float)
            ending = fitted("ending", next_states, labels, size // 3, logistic=True)
        ending_reward = fitted("ending_reward", inputs[ended], rewards[ended], size // 4)
        if not replay.legal.all():
            legal = fitted("legal", states, replay.legal.astype(float), size // 2)

        ranges = _ranges(replay, memory.observed, bounds)
        return cls(change, reward, ending, ending_reward, legal, *ranges, memory)

    def changes(self, states: Array, actions: Array) -> Array:
        """The expected change of the observation."""
        return self.change.function(np.hstack([states, actions]))

    def payoffs(self, states: Array, actions: Array, next_states: Array) -> tuple[Array, Array]:
        """Each step's expected reward, and the chance that it terminates the episode."""
        inputs, (usual, last) = reward_inputs(states, actions, next_states), self.reward_range.T
        rewards = self.reward.function(inputs)[:, 0].clip(*usual)
        if not self.ending:
            return rewards, np.zeros(len(rewards))
        chances = expit(self.ending.function(next_states)[:, 0])
        ending_rewards = self.ending_reward.function(inputs)[:, 0].clip(*last)
        return rewards + chances * (ending_rewards - rewards), chances

    def native(self) -> _core.WorldModel:
        return _core.WorldModel(
            _with_taps(self.change.function, self.memory),
            self.reward.function,
            self.ending.function if self.ending else None,
            self.ending_reward.function,
            self.legal.function if self.legal else None,
            self.state_range,
            self.action_range,
            self.reward_range,
        )

    def simulator(self, replay: Replay, settings: ModelSettings) -> _core.Simulator:
        factors = replay.inverse_spreads
        factors[self.memory.observed :] = 0  # their errors only repeat the observation's
        return _core.Simulator(
            self.native(),
            replay.states,
            replay.actions,
            replay.next_states,
            replay.rewards,
            replay.terminated,
            replay.continues,
            replay.legal,
            units=factors / np.sqrt(max(int(np.count_nonzero(factors)), 1)),
            reach=settings.residual_reach,
            discrete=replay.legal.size > 0,
        )

    def value_range(self, gamma: float, bonus: float) -> tuple[float, float]:
        """The least and the greatest discounted return: of a reward for ever, or of an ending.

        `bonus` is the most that novelty adds to a reward, or if negative, takes from it.
        """
        step_rewards, ending_rewards = self.reward_range.T + np.sort([bonus, 0])
        returns = step_rewards / (1 - gamma)
        if self.ending:
            returns = np.r_[returns, ending_rewards]
        return returns.min(), returns.max()


def reward_inputs(states: Array, actions: Array, next_states: Array) -> Array:
    return np.hstack([next_states - states, actions, next_states])


def _ranges(
    replay: Replay, observed: int, bounds: ActionBounds | None
) -> tuple[Array, Array, Array]:
    """Of states, actions and rewards: each a row of least values over a row of greatest ones."""
    states = _widened(np.stack([replay.scales.low, replay.scales.high]))
    states[:, observed:] = [[-np.inf], [np.inf]]  # clipping a tap would break its recurrence
    actions = _widened(np.stack([replay.actions.min(axis=0), replay.actions.max(axis=0)]))
    if bounds:
        actions = np.where(bounds.bounded, [bounds.low, bounds.high], bounds.clip(actions))
    # A column for the steps that go on, and one for endings.
    ended = replay.terminated
    groups = [replay.rewards[rows] if rows.any() else replay.rewards for rows in (~ended, ended)]
    rewards = np.array([[group.min() for group in groups], [group.max() for group in groups]])
    return states, actions, rewards


def _with_taps(change: _core.KernelFunction, memory: TapMemory) -> _core.KernelFunction:
    """Adds outputs for m′ − m = [x, a]·transition + (o + change)·coupling − m."""
    if not memory.size:
        return change
    d, linear = memory.observed, memory.transition.copy()
    linear[:d] += memory.coupling
    linear[d : d + memory.size] -= np.eye(memory.size)
    linear, outputs = np.pad(linear, [(0, 0), (d, 0)]), np.hstack([np.eye(d), memory.coupling])
    return _core.KernelFunction(
        change.kernel,
        change.scaler,
        change.points,
        change.coefficients @ outputs,
        change.offset @ outputs + change.scaler.centre @ linear,
        linear + (change.slopes @ outputs if change.slopes.size else 0),
    )


def _widened(ends: Array) -> Array:
    widened: Array = ends + _MARGIN * (ends - ends[::-1])
    return widened
