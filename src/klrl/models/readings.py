"""Reads a user's tables of outputs and inputs as a `Trace`."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from klrl._checks import Array, Mask
from klrl.models.columns import Columns
from klrl.models.report import counted
from klrl.models.sentinels import sentinel_codes
from klrl.models.tables import Names
from klrl.models.trace import Trace

_LONGEST_INTERVAL = 1.5  # Dates that are further apart than this many usual intervals make a gap.


class Readings(NamedTuple):
    """One table. A row that is missing holds the values of a good one."""

    values: Array
    is_missing: Mask
    names: Names | None
    dates: Any  # a pandas index of dates, or None

    @classmethod
    def of(
        cls, value: Any, argument: str, columns: Columns, names: Names | None, *, gaps: bool
    ) -> Self:
        """With `gaps`, NaN and a logger's codes for no reading are missing, and not refused."""
        table = columns.read(value, argument, None, finite=not gaps)
        table = table.ordered_as(names, "the model was fitted to")
        values = table.values.copy()
        is_missing = np.asarray(~np.isfinite(values).all(axis=1))
        if gaps:
            is_missing[~is_missing] = sentinel_codes(values[~is_missing], columns).any(axis=1)
        if is_missing.all():
            raise ValueError(f"{argument} must have a row of finite numbers, and has none")
        values[is_missing] = values[~is_missing][0]
        table.require(columns.has_known_categories(values), f"must be in {columns.space}")
        is_dated = table.index is not None and table.index.dtype.kind in "Mm"
        return cls(values, is_missing, table.names, table.index if is_dated else None)


def trace_of(outputs: Readings, inputs: Readings, episodes: Any, *, feedthrough: bool) -> Trace:
    """Missing rows are left out. An episode ends there, and where the label or the dates jump."""
    count = len(outputs.values)
    if len(inputs.values) != count:
        raise ValueError(f"inputs must have the {count} rows of outputs, got {len(inputs.values)}")
    follows = np.arange(count) > 0
    if episodes is not None:
        if (labels := np.asarray(episodes).squeeze()).shape != (count,):
            raise ValueError(
                f"episodes must hold a label for each of the {count} rows, got shape {labels.shape}"
            )
        follows[1:] = ~labels[1:] if labels.dtype == bool else labels[1:] == labels[:-1]
    if (dates := inputs.dates if outputs.dates is None else outputs.dates) is not None:
        follows[1:] &= _keeps_time(dates, follows[1:])

    is_missing = outputs.is_missing | inputs.is_missing
    if is_missing.any():
        rows = counted(int(is_missing.sum()), "row")
        warnings.warn(f"set aside {rows} of {count:,}, with a reading missing", stacklevel=3)
    follows[1:] &= ~is_missing[:-1]
    kept = np.flatnonzero(~is_missing)
    follows, actions = follows[kept], inputs.values[kept]
    if feedthrough:  # Each row takes the next one's inputs, which act on that one's outputs.
        actions[:-1] = np.where(follows[1:, None], actions[1:], actions[:-1])
    return Trace(outputs.values[kept], actions, follows)


def _keeps_time(dates: Any, is_in_episode: Mask) -> Mask:
    intervals = np.asarray((dates[1:] - dates[:-1]).total_seconds())
    if not is_in_episode.any():
        return is_in_episode
    if not (usual := np.nanmedian(intervals[is_in_episode])) > 0:
        raise ValueError("outputs must be in order of time, oldest first; sort it by its dates")
    is_regular: Mask = (intervals > 0) & (intervals <= _LONGEST_INTERVAL * usual)
    return is_regular
