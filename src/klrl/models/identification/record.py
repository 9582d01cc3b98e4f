"""A plant's past, scaled for identification."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from klrl._checks import Array, Mask
from klrl.models.identification.narx import Integers
from klrl.models.trace import Trace

MAX_OUTPUTS, MAX_INPUTS = 10, 12  # Measured disturbances count as inputs here.
MIN_STEPS = 20


@dataclass(frozen=True)
class Record:
    """Each row has the outputs, the inputs and the measured disturbances, in that order.

    `rows` holds (raw − centre)/unit, for each row of `trace`.
    """

    trace: Trace
    rows: Array
    ages: Integers  # These count the steps since each row's episode began.
    is_counted: Mask  # It marks the rows whose prediction errors a fit minimises.
    outputs: int
    columns: Integers  # of the observation: the outputs, and then the measured disturbances
    centre: Array
    unit: Array

    @classmethod
    def of(cls, trace: Trace, outputs: list[int], measured: list[int]) -> Self:
        observations, ages = trace.observations, trace.ages.astype(np.intc)
        raw = np.hstack([observations[:, outputs], trace.actions, observations[:, measured]])
        size = np.abs(raw).max(axis=0).clip(min=1e-300)  # This keeps the squares from overflowing.
        centre, spread = (raw / size).mean(axis=0) * size, (raw / size).std(axis=0) * size
        unit = np.where(spread > 1e-13 * size, spread, np.where(size > 1e-300, size, 1.0))
        rows, columns = np.ascontiguousarray((raw - centre) / unit), [*outputs, *measured]
        return cls(
            trace, rows, ages, ages > 0, len(outputs), np.array(columns, np.intc), centre, unit
        )

    @property
    def seen(self) -> Array:
        """The least and the greatest value of each column. They are at least one unit apart."""
        return np.stack([self.rows.min(axis=0).clip(max=-0.5), self.rows.max(axis=0).clip(min=0.5)])

    def counting(self, rows: Mask) -> Self:
        return replace(self, is_counted=self.is_counted & rows)
