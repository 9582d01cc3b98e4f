"""The learned model of dynamics, rewards, terminations and legal actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit  # type: ignore[import-untyped]

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.models.features import KERNEL
from klrl.models.memory import TapMemory
from klrl.models.periods import find_periods, shortest
from klrl.models.regression import OutputGPs
from klrl.models.replay import Replay
from klrl.models.settings import ModelSettings
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import constant_function

_RETUNING_GROWTH = 1.2  # The metrics are tuned again when the steps have grown by this factor.
_MARGIN = 0.05  # Imagined values may leave the observed range by this fraction of it.


@dataclass(frozen=True)
class Model(Stateful, saved_as="DynaModel"):
    """cpp/klrl/dyna/world_model.hpp says what each function maps, and what the ranges hold."""

    _saved = entries(
        "change",
        "reward",
        "legal",
        "state_range",
        "action_range",
        "reward_range",
        "memory",
        "periods",
        "irrelevant",
        "tuned_at",
        ending="termination",
        ending_reward="terminal_reward",
    )

    change: OutputGPs
    reward: OutputGPs
    termination: OutputGPs | None
    terminal_reward: OutputGPs
    legal: OutputGPs | None
    state_range: Array
    action_range: Array
    reward_range: Array
    memory: TapMemory  # `change` predicts only the observation, and the taps follow from that.
    periods: Array  # Each column of the states wraps round at its own, unless that is 0.
    irrelevant: tuple[int, ...]  # Nothing else is predicted from these observed columns.
    tuned_at: int  # The metrics were last tuned after this many steps.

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
        irrelevant: tuple[int, ...] = (),
        prior: "Model | None" = None,
    ) -> Self:
        """The dynamics leave the observed columns `setpoints` as they are, and do not read them.

        A `prior` is a model with no residuals, and the fit gives it some.
        """
        steps, width = replay.first_step + len(replay), replay.states.shape[1]
        is_tuned = earlier and earlier.irrelevant == irrelevant
        tuned_at = (
            earlier.tuned_at
            if earlier and is_tuned and steps < _RETUNING_GROWTH * earlier.tuned_at
            else steps
        )

        def fitted(name: str, x: Array, y: Array, size: int, **options: Any) -> OutputGPs:
            # A reward's inputs end with the next state, and the others' begin with a state.
            first = x.shape[1] - width if name.endswith("reward") else 0
            options |= {"retune": tuned_at == steps, "trends": [first + j for j in replay.trends]}
            options["prior"] = (known := getattr(prior, name, None)) and known.prior
            return OutputGPs.fit(getattr(earlier, name, None), x, y, size, settings, rng, **options)

        states, actions, next_states = replay.states, replay.actions, replay.next_states
        rewards, terminated, inliers = replay.rewards[:, None], replay.terminated, replay.is_inlier
        size, termination, legal = settings.model_size, prior.termination if prior else None, None

        periods = find_periods(replay, memory.observed)
        periods = np.where(prior.periods > 0, prior.periods, periods) if prior else periods
        # A tap of a change holds the whole jump, so the model must predict that.
        periods[[tap.column for tap in memory.taps if tap.source == "change"]] = 0
        inputs = np.hstack([states, actions])
        changes = shortest((next_states - states)[:, : memory.observed], periods)
        changes[:, [*setpoints]] = 0
        options: dict[str, Any] = {"likelihood": "robust", "idle": irrelevant, "unread": setpoints}
        others = replay.borrowed
        options["anchors"] = others and np.hstack([others.states, others.actions])
        change = fitted("change", inputs[inliers], changes[inliers], size, **options)
        is_read = ~np.isin(np.arange(width), irrelevant if prior is None else ())
        states, next_states = states * is_read, next_states * is_read
        inputs = reward_inputs(states, actions, next_states)
        ordinary = inliers & ~terminated
        anchors = others and reward_inputs(others.states, others.actions, others.next_states)
        reward = fitted("reward", inputs[ordinary], rewards[ordinary], size // 2, anchors=anchors)
        if terminated.any():
            labels = terminated[:, None].astype(float)
            termination = fitted(
                "termination", next_states, labels, size // 3, likelihood="logistic"
            )
        terminal_reward = fitted(
            "terminal_reward", inputs[terminated], rewards[terminated], size // 4
        )
        if not replay.legal.all():
            legal = fitted("legal", states, replay.legal.astype(float), size // 2)

        ranges = ranges_of(replay, memory.observed, bounds, periods)
        if prior:
            rewards = np.sort(np.vstack([ranges[2], prior.reward_range]), axis=0)[[0, -1]]
            ranges = ranges[0], prior.action_range, rewards
        return cls(
            change,
            reward,
            termination,
            terminal_reward,
            legal,
            *ranges,
            memory,
            periods,
            irrelevant,
            tuned_at,
        )

    def with_priors(self, other: "Model") -> Self:
        """The same residuals, on the other's prior dynamics and reward."""
        change = replace(self.change, prior=other.change.prior)
        return replace(self, change=change, reward=replace(self.reward, prior=other.reward.prior))

    def changes(self, states: Array, actions: Array) -> Array:
        """The expected change of the observation."""
        changes = self.change(np.hstack([states, actions]))
        return changes + self.wraps(states[:, : self.memory.observed] + changes)

    def wraps(self, observations: Array) -> Array:
        """The whole periods that bring each observation back into its range."""
        offsets = observations - self.state_range[0, : self.memory.observed]
        offsets -= self.periods[: self.memory.observed] / 2
        return shortest(offsets, self.periods) - offsets

    def payoffs(self, states: Array, actions: Array, next_states: Array) -> tuple[Array, Array]:
        """Each step's expected reward, and the chance that it terminates the episode."""
        inputs, (usual, last) = reward_inputs(states, actions, next_states), self.reward_range.T
        rewards = self.reward(inputs)[:, 0].clip(*usual)
        if not self.termination:
            return rewards, np.zeros(len(rewards))
        chances = expit(self.termination(next_states)[:, 0])
        terminal_rewards = self.terminal_reward(inputs)[:, 0].clip(*last)
        return rewards + chances * (terminal_rewards - rewards), chances

    # As `Dynamics`.

    @property
    def errors(self) -> tuple[Array, float]:
        return self.change.errors, float(self.reward.errors[0])

    @property
    def measured(self) -> list[int]:
        return []

    @property
    def held_out_twin(self) -> None:
        return None

    def draws(self) -> list[Self]:
        return []

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        next_states, rewards, chances = self.native.predict(states, actions)
        return next_states[:, : self.memory.observed], rewards, chances

    def deviations(self, states: Array, actions: Array) -> tuple[Array, Array]:
        inputs = reward_inputs(states, actions, self.native.predict(states, actions)[0])
        changes = self.change.deviations(np.hstack([states, actions]))
        return changes, self.reward.deviations(inputs)[:, 0]

    def free_run(self, states: Array, actions: Array, observations: Array) -> Array:
        path = np.empty_like(observations)
        for step in range(actions.shape[1]):
            states = self.native.predict(states, np.ascontiguousarray(actions[:, step]))[0]
            path[:, step] = states[:, : self.memory.observed]
        return path

    @cached_property
    def native(self) -> _core.WorldModel:
        return _core.WorldModel(
            _with_taps(self.change, self.memory),
            self.reward.stack,
            self.termination.stack if self.termination else None,
            self.terminal_reward.stack,
            self.legal.stack if self.legal else None,
            self.state_range,
            self.action_range,
            self.reward_range,
            self.periods,
        )

    def simulator(
        self,
        replay: Replay,
        settings: ModelSettings,
        reward: Callable[[Array, Array, Array], Array] | None = None,
    ) -> _core.Simulator:
        """With a `reward`, the learned one gives only the slopes and the range."""
        factors = replay.inverse_spreads
        factors[self.memory.observed :] = 0  # The taps' errors only repeat the observation's.
        return _core.Simulator(
            self.native,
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
            reward=reward,
        )

    def value_range(self, gamma: float, bonus: float) -> tuple[float, float]:
        """The bounds on a discounted return: of one reward for ever, or of a termination.

        `bonus` is the most that novelty adds to a reward, or if negative, takes from it.
        """
        step_rewards, terminal_rewards = self.reward_range.T + np.sort([bonus, 0])
        returns = step_rewards / (1 - gamma)
        if self.termination:
            returns = np.r_[returns, terminal_rewards]
        return returns.min(), returns.max()


def reward_inputs(states: Array, actions: Array, next_states: Array) -> Array:
    return np.hstack([next_states - states, actions, next_states])


def ranges_of(
    replay: Replay, observed: int, bounds: ActionBounds | None, periods: Array
) -> tuple[Array, Array, Array]:
    """The ranges of states, actions and rewards. Each is a row of minima over a row of maxima."""
    states = _widened(np.stack([replay.scales.low, replay.scales.high]))
    states = np.where(periods > 0, states.mean(axis=0) + np.outer([-0.5, 0.5], periods), states)
    states[:, observed:] = [[-np.inf], [np.inf]]  # Clipping a tap would break its recurrence.
    actions = _widened(np.stack([replay.actions.min(axis=0), replay.actions.max(axis=0)]))
    if bounds:
        actions = np.where(bounds.bounded, [bounds.low, bounds.high], bounds.clip(actions))
    # The rewards have one column for ordinary steps, and one for terminal ones.
    masks = ~replay.terminated, replay.terminated
    groups = [replay.rewards[mask] if mask.any() else replay.rewards for mask in masks]
    rewards = np.array([[group.min() for group in groups], [group.max() for group in groups]])
    return states, actions, rewards


def _with_taps(change: OutputGPs, memory: TapMemory) -> _core.KernelStack:
    """Adds outputs for m′ − m = [x, a]·transition + (o + change)·coupling − m."""
    if not memory.size:
        return change.stack
    d, linear = memory.observed, memory.transition.copy()
    linear[:d] += memory.coupling
    linear[d : d + memory.size] -= np.eye(memory.size)
    zero = constant_function(KERNEL, len(linear), np.zeros(memory.size))
    taps = _core.KernelFunction(
        zero.kernel, zero.scaler, zero.points, zero.coefficients, zero.offset, linear
    )
    parts, sums = change.parts
    of_taps = np.eye(d + memory.size)[d:]
    return _core.KernelStack(
        [*parts, taps], np.vstack([np.c_[sums, sums @ memory.coupling], of_taps])
    )


def _widened(ends: Array) -> Array:
    widened: Array = ends + _MARGIN * (ends - ends[::-1])
    return widened
