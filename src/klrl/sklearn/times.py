"""Dates and durations as seconds, so that their unit and time zone do not matter."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from klrl._checks import Array

_TIME_TYPES = (np.datetime64, np.timedelta64, datetime.date, datetime.timedelta)


def with_seconds(X: Any) -> tuple[Any, tuple[int, ...]]:
    """X with its columns of times as seconds (since 1970, for dates), and which those are."""
    if hasattr(X, "iloc") and X.ndim == 2:
        timed = [
            i
            for i, dtype in enumerate(X.dtypes)
            if dtype.kind in "Mm" or (dtype.kind == "O" and _holds_times(X.iloc[:, i].to_numpy()))
        ]
        X = X.copy(deep=False) if timed else X
        for i in timed:
            column = X.iloc[:, i]
            naive = column.dt.tz_convert(None) if getattr(column.dtype, "tz", None) else column
            X.isetitem(i, _seconds(naive.to_numpy(), i))
        return X, tuple(timed)
    table = np.asarray(X) if isinstance(X, list | tuple) else X
    if not isinstance(table, np.ndarray) or table.ndim != 2 or table.dtype.kind not in "MmO":
        return X, ()
    timed = [i for i, column in enumerate(table.T) if _holds_times(column)]
    if not timed:
        return X, ()
    columns = [_seconds(column, i) if i in timed else column for i, column in enumerate(table.T)]
    return np.column_stack(columns), tuple(timed)


def _holds_times(column: Any) -> bool:
    return column.dtype.kind in "Mm" or any(isinstance(value, _TIME_TYPES) for value in column)


def _seconds(values: Any, column: int) -> Array:
    times = np.asarray(values)
    if times.dtype.kind == "O":
        seconds = np.array([_seconds_of_one(value) for value in times])
    else:
        seconds = _seconds_of_array(times)
    if np.isnan(seconds).any():
        raise ValueError(f"column {column} of X holds NaT, or a value that is not a time")
    return seconds


def _seconds_of_array(times: Any) -> Array:
    # Whole seconds and their fraction are converted apart, so that every unit rounds alike.
    whole = times.astype(f"{times.dtype.kind}8[s]")
    fraction = (times - whole).astype("m8[ns]") / np.timedelta64(1, "s")
    seconds: Array = whole.astype(np.int64) + fraction
    return seconds


def _seconds_of_one(value: Any) -> float:
    if not isinstance(value, _TIME_TYPES) or value != value:  # NaT is unequal to itself
        return np.nan
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    is_duration = isinstance(value, np.timedelta64 | datetime.timedelta)
    time = np.timedelta64(value) if is_duration else np.datetime64(value)
    return float(_seconds_of_array(np.array([time]))[0])
