"""The buffer as the model sees it: whole arrays, without glitches, and with their scales."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.agents.acting import Mask
from klrl.agents.bounds import ActionBounds
from klrl.agents.memory import Memory
from klrl.parts import believed_rewards
from klrl.parts.scaling import inverse_spreads


@dataclass(frozen=True)
class Replay:
    """A row for each step."""

    states: Array
    actions: Array  # as applied; a discrete one is a one-hot row
    rewards: Array  # as believed
    glitches: Array  # what the true rewards add to those
    next_states: Array
    terminated: Mask
    continues: Mask  # whether the next row follows on in its segment
    chained: Mask  # or at least in its episode
    legal: Mask  # in each state; no columns for continuous actions
    sound: Mask  # whether both its states are free of outliers, which are clipped
    scales: _core.ColumnScales  # of the states
    first_step: int  # the first row's number among all the steps ever taken
    least_horizon: int = 1  # over which policies are compared

    @classmethod
    def of(
        cls, buffer: _core.Buffer, bounds: ActionBounds | None, ignored: tuple[int, ...] = ()
    ) -> Self:
        readings, legal = buffer.observations, buffer.legal[buffer.states]
        if columns := list(ignored):  # nothing is learned from a constant
            readings[:, columns] = np.median(readings[:, columns], axis=0)
        scales = _core.ColumnScales(readings)
        observations = readings.clip(scales.low, scales.high)
        is_sound = (observations == readings).all(axis=1)
        rewards = believed_rewards(buffer)
        return cls(
            observations[buffer.states],
            bounds.clip(buffer.actions)
            if bounds
            else one_hot(buffer.actions[:, 0], legal.shape[1]),
            rewards,
            buffer.rewards - rewards,
            observations[buffer.next_states],
            buffer.terminated,
            buffer.continues,
            np.r_[buffer.next_states[:-1] == buffer.states[1:], False] & ~buffer.terminated,
            legal,
            is_sound[buffer.states] & is_sound[buffer.next_states],
            scales,
            buffer.added - buffer.size,
        )

    def remembered(self, memory: Memory) -> tuple[Array, Array]:
        """The states and the next states that `memory` would have had."""
        d, follows = memory.observed, np.r_[False, self.chained[:-1]]
        inputs = np.hstack([self.states[:, :d], np.zeros((len(self), memory.size)), self.actions])
        nexts = _core.matmul(self.next_states[:, :d], memory.coupling)
        for tap, (column, initial) in enumerate(
            zip(memory.transition.T, memory.initial, strict=True)
        ):
            # A tap reads itself, and otherwise only those before it.
            kept, read = column[d + tap], np.flatnonzero(column)
            terms = nexts[:, tap] + (inputs[:, read] * column[read]).sum(axis=1)
            terms += kept * initial * ~follows
            nexts[::-1, tap] = _core.discounted_sums(terms[::-1], kept * follows[::-1])
            inputs[:, d + tap] = np.where(follows, np.roll(nexts[:, tap], 1), initial)
        return inputs[:, : d + memory.size].copy(), np.hstack([self.next_states[:, :d], nexts])

    def remembering(self, memory: Memory) -> Self:
        if not memory.size:
            return self
        states, next_states = self.remembered(memory)
        in_order = np.hstack([states, next_states]).reshape(2 * len(self), -1)
        scales = _core.ColumnScales(in_order)
        return replace(self, states=states, next_states=next_states, scales=scales)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def factors(self) -> Array:
        """What gives each column of the states a spread of 1."""
        return inverse_spreads(self.scales)

    @property
    def segment_starts(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.r_[True, ~self.continues[:-1]])

    def rows_of(self, steps: Iterable[int]) -> NDArray[np.intp]:
        """Of those that are still held."""
        rows = np.fromiter(steps, np.intp) - self.first_step
        return rows[rows >= 0]

    def sums_from(self, firsts: NDArray[np.intp], terms: NDArray[Any] | float) -> Array:
        """Over each of the segments that begin at these rows."""
        starts, values = self.segment_starts, np.zeros(len(self)) + terms
        sums: Array = np.add.reduceat(values, starts)[starts.searchsorted(firsts)]
        return sums

    def segments_from(self, firsts: NDArray[np.intp]) -> NDArray[np.intp]:
        """All the rows of the segments that begin at these."""
        starts = self.segment_starts
        return np.flatnonzero(np.repeat(np.isin(starts, firsts), np.diff(starts, append=len(self))))

    @property
    def reward_deviation(self) -> float:
        """It counts an ending as the loss of a mean reward, and is 0 until something matters."""
        variance = self.rewards.var() if np.ptp(self.rewards) else 0
        return float(np.sqrt(variance + self.terminated.mean() * self.rewards.mean() ** 2))


def one_hot(numbers: NDArray[np.generic], count: int) -> Array:
    rows: Array = np.eye(count)[numbers.astype(np.intp)]
    return rows
