"""The buffer as the model sees it: whole arrays, with outliers clipped, and with their scales."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl.envs.actions import one_hot
from klrl.models.memory import Memory, TapMemory
from klrl.parts.bounds import ActionBounds
from klrl.parts.rewards import winsorized_rewards
from klrl.parts.scaling import column_scales, inverse_spreads

_LEAST_REWARD = (
    1e-100  # If all rewards are smaller they are scaled up, or their squares would be 0.
)
_HELD_SHARE = 0.05  # A setpoint changes in at most this fraction of the steps.


class Borrowed(NamedTuple):
    """What similar plants show of where this one may go."""

    states: Array
    actions: Array
    next_states: Array
    chances: Array  # An imagined path that starts at one of these states picks it with this chance.
    starts: Array  # Their episodes began in these states.
    horizon: int
    reward_deviation: float


@dataclass(frozen=True)
class Replay:
    """Each array has a row for each of n steps."""

    states: Array  # The shape is n × d.
    actions: Array  # They are clipped to their bounds, or are one-hot rows if discrete.
    rewards: Array  # They are winsorized.
    reward_excess: Array  # This is the raw reward minus the winsorized one.
    next_states: Array
    terminated: Mask
    continues: Mask  # It is true where the next row is the next step of the same segment.
    chained: Mask  # It is true where the next row is the next step of the same episode.
    legal: Mask  # It marks each state's legal actions, and has no columns for continuous ones.
    is_inlier: Mask  # It is false where a state of the step had an outlier, which was clipped.
    scales: _core.ColumnScales  # They describe the states.
    first_step: int  # This is the first row's number among all the steps ever taken.
    min_horizon: int = 1  # Policies are compared over at least this many steps.
    trends: tuple[int, ...] = ()  # These columns drift as clocks do, and are used all the same.
    borrowed: Borrowed | None = None

    @classmethod
    def of(
        cls, buffer: _core.Buffer, bounds: ActionBounds | None, ignored: tuple[int, ...] = ()
    ) -> Self:
        readings, legal = buffer.observations, buffer.legal[buffer.states]
        if columns := list(ignored):  # A constant column has no effect on any fit.
            readings[:, columns] = np.median(readings[:, columns], axis=0)
        scales = _core.ColumnScales(readings)
        observations = readings.clip(scales.low, scales.high)
        is_inlier = (observations == readings).all(axis=1)
        rewards = representable(winsorized_rewards(buffer))
        return cls(
            observations[buffer.states],
            bounds.clip(buffer.actions) if bounds else one_hot(buffer.actions, legal.shape[1]),
            rewards,
            buffer.rewards - rewards,
            observations[buffer.next_states],
            buffer.terminated,
            buffer.continues,
            np.r_[buffer.next_states[:-1] == buffer.states[1:], False] & ~buffer.terminated,
            legal,
            is_inlier[buffer.states] & is_inlier[buffer.next_states],
            scales,
            buffer.added - buffer.size,
        )

    def remembered(self, memory: TapMemory) -> tuple[Array, Array]:
        """The states and the next states (n × (observed + taps)) that `memory` would have had."""
        d = memory.observed
        return memory.scan(self.states[:, :d], self.actions, self.next_states[:, :d], self.follows)

    def states_of(self, memory: Memory) -> Array:
        """The states that `memory` would have had, if these are bare observations."""
        return memory.along(self.states, self.actions, self.follows)

    @property
    def follows(self) -> Mask:
        """It is true where a row is the next step of the row before."""
        follows: Mask = np.r_[False, self.chained[:-1]]
        return follows

    def remembering(self, memory: TapMemory) -> Self:
        """The same steps, on the states of `memory`."""
        if not memory.size:
            return self
        states, next_states = self.remembered(memory)
        in_order = np.hstack([states, next_states]).reshape(2 * len(self), -1)
        scales = column_scales(in_order, self.trends)
        return replace(self, states=states, next_states=next_states, scales=scales)

    def trusting(self, trends: tuple[int, ...]) -> Self:
        """The same steps, with scales that do not leave out these drifting columns."""
        return replace(self, trends=trends)._rescaled() if trends else self

    def disregarding(self, columns: tuple[int, ...]) -> Self:
        """The same steps, with scales that take these columns for constants."""
        return self._rescaled(columns) if columns else self

    def borrowing(self, borrowed: Borrowed) -> Self:
        """The same steps, with scales and a horizon that allow for the borrowed states too."""
        horizon = max(self.min_horizon, borrowed.horizon)
        return replace(self, borrowed=borrowed, min_horizon=horizon)._rescaled()

    def _rescaled(self, constant: tuple[int, ...] = ()) -> Self:
        others = [self.borrowed.states] if self.borrowed else []
        in_order = np.vstack([*others, self.states, self.next_states[-1:]])
        in_order[:, list(constant)] = 0
        return replace(self, scales=column_scales(in_order, self.trends))

    def latest(self, steps: int) -> Self:
        """Its last rows, with the scales of them all."""
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        rows: dict[str, Any] = {n: x[-steps:] for n, x in parts.items() if type(x) is np.ndarray}
        return replace(self, **rows, first_step=self.first_step + max(len(self) - steps, 0))

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def inverse_spreads(self) -> Array:
        """The factors that give each column of the states a spread of 1."""
        return inverse_spreads(self.scales)

    def observed_range(self, margins: Array | float, fatal: Mask) -> Array:
        """The least and the greatest states, each moved outwards by a share of their distance.

        There is no margin on a side that the `fatal` steps led to, and a clock has no limits.
        """
        ends = np.stack([self.scales.low, self.scales.high])
        widths = np.tile(margins * (ends[1] - ends[0]), (2, 1))
        if len(last := self.next_states[fatal]):
            inner = np.stack([self.states.min(axis=0), self.states.max(axis=0)])
            is_fatal = np.stack([last.min(axis=0) < inner[0], last.max(axis=0) > inner[1]])
            ends, widths = np.where(is_fatal, inner, ends), widths * ~is_fatal
        widths += 1e-6 * np.abs(ends).max(axis=0)
        widths[:, self.scales.drifting] = np.inf
        widened: Array = ends + widths * [[-1], [1]]
        return widened

    @property
    def held_columns(self) -> list[int]:
        """The columns that change at few steps, as setpoints do."""
        changing = (self.next_states != self.states).mean(axis=0)
        return [*np.flatnonzero(changing <= _HELD_SHARE).tolist()]

    @property
    def segment_starts(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.r_[True, ~self.continues[:-1]])

    def rows_of(self, steps: Iterable[int]) -> NDArray[np.intp]:
        """The rows of those step numbers that are still in the buffer."""
        rows = np.fromiter(steps, np.intp) - self.first_step
        return rows[rows >= 0]

    def segment_sums(self, firsts: NDArray[np.intp], terms: NDArray[Any] | float) -> Array:
        """The sum of `terms` over each segment that begins at one of the rows `firsts`."""
        starts, values = self.segment_starts, np.zeros(len(self)) + terms
        sums: Array = np.add.reduceat(values, starts)[starts.searchsorted(firsts)]
        return sums

    def segment_rows(self, firsts: NDArray[np.intp]) -> NDArray[np.intp]:
        """All the rows of the segments that begin at the rows `firsts`."""
        starts = self.segment_starts
        return np.flatnonzero(np.repeat(np.isin(starts, firsts), np.diff(starts, append=len(self))))

    @property
    def reward_deviation(self) -> float:
        """The rewards' standard deviation, in which a termination counts as losing a mean reward.

        It is 0 while no step has been better than another. If only terminations tell steps apart,
        noise in the rewards is left out, or the bonus that this scales would outweigh the task.
        """
        variance = self.rewards.var() if np.ptp(self.rewards) else 0
        of_terminations = self.terminated.mean() * self.rewards.mean() ** 2
        if of_terminations and _is_white_noise(ordinary := self.rewards[~self.terminated]):
            variance = max(variance - ordinary.var(), 0)
        least = self.borrowed.reward_deviation if self.borrowed else 0.0
        return max(float(np.sqrt(variance + of_terminations)), least)


def representable(rewards: Array) -> Array:
    largest = np.abs(rewards).max(initial=0)
    return rewards / largest * _LEAST_REWARD if 0 < largest < _LEAST_REWARD else rewards


def _is_white_noise(values: Array) -> bool:
    """Whether most values differ, and their autocorrelation is within 3 standard errors of 0."""
    if len(np.unique(values)) <= max(len(values) // 2, 1):
        return False
    centred = values - values.mean()
    correlation = (centred[1:] * centred[:-1]).sum() / np.square(centred).sum()
    return bool(abs(correlation) < 3 / np.sqrt(len(values)))
