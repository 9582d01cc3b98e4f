"""Skips a run of one code, such as −9999, that a failed sensor reports in place of its readings."""

from __future__ import annotations

import numpy as np

from klrl._state import Stateful, entries
from klrl.gp.rows import Rows
from klrl.gp.tuning import Tuning

_MIN_DISTANCE = 20.0  # of a code from the targets' mean, in their standard deviations
MAX_RUN = 500  # A longer run is taken to be the truth.


class StuckTargets(Stateful, saved_as="StuckTargets"):
    """A code is far from all earlier targets and repeats exactly, which a real shift does not."""

    _saved = entries(last="_last", run="_run")

    def __init__(self) -> None:
        self._last: list[float] = []  # the far targets of the latest row
        self._run = 0

    def without_codes(self, rows: Rows, tuning: Tuning) -> Rows:
        """The first row of a run stays, and is dealt with as any lone outlier is."""
        far = np.abs(rows.y - tuning.y_mean) > _MIN_DISTANCE * tuning.y_scale
        if not far.any():
            self._last = []
            return rows
        kept = np.ones(len(far), bool)
        for row, (targets, is_far) in enumerate(zip(rows.y, far, strict=True)):
            values = targets[is_far].tolist()
            self._run = self._run + 1 if values and values == self._last else 0
            self._last, kept[row] = values, not 0 < self._run < MAX_RUN
        return rows.take(kept)
