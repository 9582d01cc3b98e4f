"""Dates and durations as seconds, so that their unit and time zone do not matter."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from klrl._checks import Array

_TIME_TYPES = (np.datetime64, np.timedelta64, datetime.date, datetime.timedelta)


def holds_times(column: Any) -> bool:
    kind = column.dtype.kind
    return kind in "Mm" or (kind == "O" and any(isinstance(value, _TIME_TYPES) for value in column))


def as_seconds(times: Any) -> Array:
    """A 1-D array of times as seconds, since 1970 for dates. What is missing becomes NaN."""
    if times.dtype.kind == "O":
        return np.array([_seconds_of_one(value) for value in times])
    return _seconds_of_array(times)


def _seconds_of_array(times: Any) -> Array:
    # Whole seconds and their fraction are converted apart, so that every unit rounds alike.
    whole = times.astype(f"{times.dtype.kind}8[s]")
    fraction = (times - whole).astype("m8[ns]") / np.timedelta64(1, "s")
    seconds: Array = whole.astype(np.int64) + fraction
    return seconds


def _seconds_of_one(value: Any) -> float:
    if value is None or value != value:  # NaT is unequal to itself.
        return np.nan
    if not isinstance(value, _TIME_TYPES):
        raise TypeError(f"it holds {value!r}")
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    is_duration = isinstance(value, np.timedelta64 | datetime.timedelta)
    time = np.timedelta64(value) if is_duration else np.datetime64(value)
    return float(_seconds_of_array(np.array([time]))[0])
