"""A plant's past as a time series, with a row for each reading."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.models.replay import Replay

_HELD_OUT_STEPS = 100  # Every third stretch of this many rows is held out, or of fewer if need be.


@dataclass(frozen=True)
class Trace(Stateful, saved_as="Trace"):
    """A row's action is held from its observation until the next row's."""

    _saved = entries("observations", "actions", "follows")

    observations: Array
    actions: Array
    follows: Mask  # It is true where a row is the next step of the row before.

    @classmethod
    def of(cls, replay: Replay, steps: int) -> Self:
        """Of the latest steps. Each episode gains a row for its last observation."""
        states, actions = replay.states[-steps:], replay.actions[-steps:]
        reached, chained = replay.next_states[-steps:], replay.chained[-steps:]
        ends = np.flatnonzero(~chained)
        return cls(
            np.insert(states, ends + 1, reached[ends], axis=0),
            np.insert(actions, ends + 1, actions[ends], axis=0),
            np.insert(np.r_[False, chained[:-1]], ends + 1, True),
        )

    def __len__(self) -> int:
        return len(self.follows)

    @property
    def ages(self) -> NDArray[np.intp]:
        """The steps since each row's episode began."""
        rows = np.arange(len(self))
        return rows - np.maximum.accumulate(rows * ~self.follows)

    @property
    def typical_length(self) -> int:
        """The median over the rows of the length of their episodes."""
        lengths = np.diff(np.flatnonzero(~self.follows), append=len(self))
        return int(np.median(np.repeat(lengths, lengths)))

    @property
    def held_out_steps(self) -> int:
        return max(min(_HELD_OUT_STEPS, len(self) // 9), 1)

    @property
    def is_held_out(self) -> Mask:
        """Stretches are counted back from the end, so that the newest one is held out."""
        is_held_out: Mask = np.arange(len(self))[::-1] // self.held_out_steps % 3 == 0
        return is_held_out

    def runs(self, length: int, most: int, may_start: Mask | bool = True) -> NDArray[np.intp]:
        """The rows of evenly spread runs, each within one episode: at most `most` × `length`."""
        ages, firsts = self.ages, np.flatnonzero(np.broadcast_to(may_start, len(self)))
        firsts = firsts[firsts + length <= len(self)]
        firsts = firsts[ages[firsts + length - 1] == ages[firsts] + length - 1]
        rows: NDArray[np.intp] = firsts[:: len(firsts) // most + 1, None] + np.arange(length)
        return rows
