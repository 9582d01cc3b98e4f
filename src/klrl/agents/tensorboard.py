"""Sends an agent's history to TensorBoard. It needs klrl's `tensorboard` extra."""

import math
from os import PathLike, fspath
from typing import Any

from klrl.agents.history import History


class TensorBoard:
    """A callback for `learn`, which writes the returns and the diagnostics to `folder`."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        try:
            from tensorboard.summary import Writer
        except ImportError:
            raise ValueError("TensorBoard needs klrl's 'tensorboard' extra; install it") from None
        self._writer = Writer(fspath(folder))
        self._history: History | None = None
        self._episodes = self._updates = 0  # written so far

    def __call__(self, agent: Any) -> None:
        if (history := agent.history) is not self._history:
            self._history, self._episodes, self._updates = history, 0, 0
        for timestep, value in history.episodes_since(self._episodes):
            self._writer.add_scalar("episode/return", value, timestep)
        updates = history.updates_since(self._updates)
        timesteps = updates.pop("timestep", [])
        for name, values in updates.items():
            for timestep, value in zip(timesteps, values, strict=True):
                if math.isfinite(value):
                    self._writer.add_scalar(f"update/{name}", value, int(timestep))
        self._episodes, self._updates = len(history), self._updates + len(timesteps)
        self._writer.flush()
