"""Watches a stream's standardised errors, to scale its intervals and to notice changes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.calibration import interval_scale

WINDOW = 256  # rows
_SHORT_WINDOW = 32  # for a quick answer to a sudden rise in the errors
_CLIP = 4.0  # of a standardised error, so that no lone outlier raises an alarm
_ALARM_RATIO = 20.0  # the log likelihood ratio that raises one
_MIN_ROWS = 8


class Alarm(NamedTuple):
    rows: int
    """How many of the latest rows follow a clear change. It is 0 if none can be dated."""
    shift: Array | None
    """The level shift of each output, if that alone explains those rows."""
    size: float
    """Their median error, in deviations."""


class Monitor(Stateful, saved_as="Monitor"):
    """The errors on rows that were each predicted just before they were learned.

    `scale` multiplies the model's deviations. It starts from the fit's leave-one-out errors.
    """

    _saved = entries(
        "scale", first_scale="_first_scale", errors="_errors", deviations="_deviations"
    )

    def __init__(self, scale: Array) -> None:
        self.scale = self._first_scale = scale
        self.clear()

    def clear(self) -> None:
        self._errors = self._deviations = np.empty((0, len(self.scale)))

    def add(self, errors: Array, deviations: Array) -> None:
        self._errors = np.concatenate([self._errors, errors])[-WINDOW:]
        self._deviations = np.concatenate([self._deviations, deviations])[-WINDOW:]
        z = self._errors / self._deviations
        scale = interval_scale(z) if len(z) >= WINDOW // 2 else self._first_scale
        self.scale = scale * interval_scale(z[-_SHORT_WINDOW:] / scale).clip(1)

    def alarm(self) -> Alarm | None:
        """Tests every recent stretch of errors for a mean other than 0, or a variance above 1.

        For the latest n standardised errors, with mean m and mean square v, the log likelihood
        ratios against N(0, 1) are n·m²/2 and n·(v − 1 − log v)/2.
        """
        errors, deviations = self._errors[::-1], self._deviations[::-1] * self._first_scale.clip(1)
        if len(errors) < _MIN_ROWS:
            return None
        z = (errors / deviations).clip(-_CLIP, _CLIP)
        counts = np.arange(1.0, len(z) + 1)[:, None]
        means, squares = z.cumsum(axis=0) / counts, (z * z).cumsum(axis=0) / counts
        variances = np.maximum(squares, 1)
        ratios = counts / 2 * np.maximum(means * means, variances - 1 - np.log(variances))
        last, output = divmod(int(ratios.argmax()), z.shape[1])
        rows = last + 1
        if ratios[last, output] < _ALARM_RATIO or rows < _MIN_ROWS:
            return None
        shift = np.median(errors[:rows], axis=0) * (rows * means[last] ** 2 > _ALARM_RATIO)
        remaining = ((errors[:rows] - shift) / deviations[:rows]).clip(-_CLIP, _CLIP)
        size = float(np.median(np.abs(z[:rows, output])))
        if shift.any() and np.mean(remaining**2, axis=0).max() < 2:
            return Alarm(rows, shift, size)
        return Alarm(rows if size > 1 else 0, None, size)


class Forecasts(Stateful, saved_as="Forecasts"):
    """The errors on rows that were predicted before their batch was learned, as the caller would.

    Where the targets wander from batch to batch, these errors are the larger. `scale` covers them.
    """

    ROWS = 16  # of each batch
    _BATCHES = 24
    _saved = entries("scale", z="_z", changes="_changes")

    def __init__(self, outputs: int) -> None:
        self.scale = np.zeros(outputs)
        self._z = np.empty((0, outputs))
        self._changes: list[bool] = []

    def add(self, z: Array, *, changed: bool) -> None:
        """`changed` says that the batch made the model shift or retune."""
        self._changes = [*self._changes, changed][-self._BATCHES // 2 :]
        self._z = np.concatenate([self._z, z])[-self.ROWS * self._BATCHES :]
        if changed and not any(self._changes[:-3]):
            self._z = self._z[:0]  # a lone change has been dealt with, and says nothing of the next
        scale = interval_scale(self._z)
        scale = scale * interval_scale(self._z[-_SHORT_WINDOW:] / scale).clip(1)
        self.scale = np.where(scale > 1, scale, 0.0)
