"""Sends an agent's history to TensorBoard. It needs klrl's `tensorboard` extra."""

import math
import time
import uuid
from os import PathLike, fspath
from typing import Any

from klrl.agents.history import History


class TensorBoard:
    """A callback for `learn`, which writes the returns and the diagnostics to `folder`.

    It leaves out the points that the folder already has, so a resumed run continues its curves.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        try:
            self._log = _EventLog(fspath(folder))
        except ImportError:
            raise ValueError("TensorBoard needs klrl's 'tensorboard' extra; install it") from None
        self._history: History | None = None
        self._episodes = self._updates = 0  # written so far

    def __call__(self, agent: Any) -> None:
        if (history := agent.history) is not self._history:
            self._history, self._episodes, self._updates = history, 0, 0
        episodes = history.episodes_since(self._episodes)
        points = [("episode/return", timestep, value) for timestep, value in episodes]
        updates = history.updates_since(self._updates)
        timesteps = updates.pop("timestep", [])
        points += [
            (f"update/{name}", int(timestep), value)
            for name, values in updates.items()
            for timestep, value in zip(timesteps, values, strict=True)
            if math.isfinite(value)
        ]
        if points:
            self._log.add(points)
        self._episodes, self._updates = len(history), self._updates + len(timesteps)


class _EventLog:
    """A new event file. TensorBoard's own writer keeps a thread until closed, and this has none."""

    def __init__(self, folder: str) -> None:
        from tensorboard.compat import tf
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._folder, self._files = folder, tf.io.gfile
        # TensorBoard reads a folder's files in the order of their names.
        self._name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex}"
        self._files.makedirs(folder)
        self._writer = RecordWriter(self._files.GFile(f"{folder}/{self._name}", "wb"))
        self._readers: dict[str, Any] = {}  # Each keeps its place in another writer's file.
        self._logged: set[tuple[str, int, bytes]] = set()
        self._write(file_version="brain.Event:2")
        self._writer.flush()

    def add(self, points: list[tuple[str, int, float]]) -> None:
        """Writes each (tag, step, value) that is not yet in the folder."""
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb

        self._read_other_files()
        for tag, step, value in points:
            summary = scalar_pb(tag, value)
            if (key := _key(step, summary.value[0])) not in self._logged:
                self._write(step=step, summary=summary)
                self._logged.add(key)
        self._writer.flush()

    def _read_other_files(self) -> None:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

        for name in self._files.listdir(self._folder):
            if name.startswith("events.out.tfevents.") and name != self._name:
                if name not in self._readers:
                    self._readers[name] = LegacyEventFileLoader(f"{self._folder}/{name}")
                for event in self._readers[name].Load():
                    self._logged.update(_key(event.step, value) for value in event.summary.value)

    def _write(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _key(step: int, value: Any) -> tuple[str, int, bytes]:
    return value.tag, step, value.tensor.SerializeToString()
