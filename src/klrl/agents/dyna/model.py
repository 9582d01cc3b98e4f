"""The learned model of dynamics, rewards, endings and legal actions."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.bounds import ActionBounds
from klrl.agents.dyna.replay import Replay
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.surrogate import Surrogate, constant_surrogate, refit
from klrl.agents.memory import Memory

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
    memory: Memory  # `change` predicts only the observation, from which the taps follow

    @classmethod
    def fit(
        cls,
        earlier: Self | None,
        replay: Replay,
        memory: Memory,
        bounds: ActionBounds | None,
        settings: GPDynaSettings,
        rng: np.random.Generator,
    ) -> Self:
        def fitted(name: str, x: Array, y: Array, share: int, **options: bool) -> Surrogate:
            blank = constant_surrogate(x.shape[1], np.zeros(y.shape[1]))
            start = getattr(earlier, name, None) or blank
            size = settings.model_size // share
            return refit(start, x, y, size, settings, rng, **options) if len(x) else blank

        states, actions, ended = replay.states, replay.actions, replay.terminated
        changes = (replay.next_states - states)[:, : memory.observed]
        rewards, sound = replay.rewards[:, None], replay.sound
        inputs = reward_inputs(states, actions, replay.next_states)
        classify = partial(fitted, "ending", replay.next_states, logistic=True)
        seen = _widened(np.stack([actions.min(axis=0), actions.max(axis=0)]))
        if bounds:
            seen = np.where(bounds.bounded, [bounds.low, bounds.high], bounds.clip(seen))
        state_range = _widened(np.stack([replay.scales.low, replay.scales.high]))
        state_range[:, memory.observed :] = [[-np.inf], [np.inf]]  # taps must stay consistent
        groups = [rewards[group] if group.any() else rewards for group in (~ended, ended)]
        return cls(
            fitted("change", np.hstack([states, actions])[sound], changes[sound], 1, robust=True),
            fitted("reward", inputs[sound & ~ended], rewards[sound & ~ended], 2),
            classify(ended[:, None].astype(float), 3) if ended.any() else None,
            fitted("ending_reward", inputs[ended], rewards[ended], 4),
            None if replay.legal.all() else fitted("legal", states, replay.legal.astype(float), 2),
            state_range,
            seen,
            np.array([[group.min() for group in groups], [group.max() for group in groups]]),
            memory,
        )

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

    def simulator(self, replay: Replay, settings: GPDynaSettings) -> _core.Simulator:
        factors = replay.factors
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
        """The least and the greatest discounted return that the rewards allow."""
        for_ever = (self.reward_range[:, 0] + [min(bonus, 0), max(bonus, 0)]) / (1 - gamma)
        returns = (
            np.r_[for_ever, self.reward_range[:, 1] + [min(bonus, 0), max(bonus, 0)]]
            if self.ending
            else for_ever
        )
        return returns.min(), returns.max()


def reward_inputs(states: Array, actions: Array, next_states: Array) -> Array:
    return np.hstack([next_states - states, actions, next_states])


def _with_taps(change: _core.KernelFunction, memory: Memory) -> _core.KernelFunction:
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
