"""The rows that a stream keeps for retuning: the latest ones, and an even sample of the rest."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.rows import Indices, Rows

# Multiples of it have evenly spread fractions, which rank the older rows without a generator.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class RowReservoir(Stateful, saved_as="RowReservoir"):
    """Holds every row up to 2·size + latest of them, and is then cut to `size` and the `latest`."""

    _saved = entries("size", "first", "end", latest="_latest", held="_held")

    def __init__(self, size: int, latest: int) -> None:
        self.size, self._latest = size, latest
        self.first = self.end = 0
        """The rows numbered from `first` up to `end` are those that count."""
        self._chunks: list[tuple[Rows, Indices]] = []
        self._held = 0

    @property
    def complete(self) -> bool:
        """Whether it still holds every row that counts."""
        return self._held == self.end - self.first

    def add(self, rows: Rows) -> None:
        count = len(rows.x)
        self._chunks.append((rows, np.arange(self.end, self.end + count)))
        self.end += count
        self._held += count
        if self._held > 2 * self.size + self._latest:
            numbers = self.rows()[1][: self._held - self._latest]
            older = np.argsort(numbers * _GOLDEN_RATIO % 1)[: self.size]
            self._keep(np.r_[np.sort(older), len(numbers) : self._held])

    def rows(self) -> tuple[Rows, Indices]:
        """The rows held, oldest first, and their numbers."""
        if len(self._chunks) > 1:
            chunks, numbers = zip(*self._chunks, strict=True)
            joined = Rows(*map(np.concatenate, zip(*chunks, strict=True)))
            self._chunks = [(joined, np.concatenate(numbers))]
        return self._chunks[0]

    def forget_before(self, number: int) -> None:
        self._keep(np.flatnonzero(self.rows()[1] >= number))
        self.first = number

    def shift_before(self, number: int, shift: Array) -> None:
        """Adds `shift` (outputs,) to the targets of the rows before that one."""
        rows, numbers = self.rows()
        self._chunks = [(rows._replace(y=rows.y + np.outer(numbers < number, shift)), numbers)]

    def _keep(self, index: Indices) -> None:
        rows, numbers = self.rows()
        self._chunks, self._held = [(rows.take(index), numbers[index])], len(index)

    def _state(self) -> dict[str, Any]:
        chunks = [[*rows, numbers] for rows, numbers in ([self.rows()] if self._chunks else [])]
        return super()._state() | {"chunks": chunks}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._chunks = [(Rows(*rows), numbers) for *rows, numbers in state["chunks"]]
