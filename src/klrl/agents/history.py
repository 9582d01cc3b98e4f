"""What an agent has done: its episodes, and what each update saw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array
from klrl._state import Stateful


class History(Stateful, saved_as="History"):
    """Every finished episode, exploration and validation included, and every update."""

    def __init__(self) -> None:
        self._timesteps: list[int] = []
        self._returns: list[float] = []
        self._updates: dict[str, list[float]] = {}

    @property
    def timesteps(self) -> NDArray[np.int64]:
        """The agent's `num_timesteps` at the end of each episode."""
        return np.array(self._timesteps, dtype=np.int64)

    @property
    def returns(self) -> Array:
        """Each episode's sum of rewards."""
        return np.array(self._returns, dtype=np.float64)

    @property
    def updates(self) -> dict[str, Array]:
        """A column for each diagnostic, with a row for each update. The first is "timestep"."""
        return self.updates_since(0)

    def episodes_since(self, first: int) -> list[tuple[int, float]]:
        return list(zip(self._timesteps[first:], self._returns[first:], strict=True))

    def updates_since(self, first: int) -> dict[str, Array]:
        return {name: np.array(rows[first:], np.float64) for name, rows in self._updates.items()}

    def __len__(self) -> int:
        return len(self._returns)

    def add_episodes(self, timesteps: Sequence[int], returns: Sequence[float]) -> None:
        self._timesteps += timesteps
        self._returns += returns

    def add_update(self, timestep: int, diagnostics: Mapping[str, float]) -> None:
        """A diagnostic that some updates lack is NaN there."""
        row, count = {"timestep": timestep, **diagnostics}, len(self._updates.get("timestep", ()))
        for name in row:
            if name not in self._updates:
                self._updates[name] = [np.nan] * count
        for name, rows in self._updates.items():
            rows.append(float(row.get(name, np.nan)))

    def _state(self) -> dict[str, Any]:
        return {"timesteps": self.timesteps, "returns": self.returns, "updates": self.updates}

    def _restore(self, state: dict[str, Any]) -> None:
        self._timesteps, self._returns = state["timesteps"].tolist(), state["returns"].tolist()
        self._updates = {name: rows.tolist() for name, rows in state["updates"].items()}
