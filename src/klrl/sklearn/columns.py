"""Turns a table's columns into numbers: dates, labels and missing values. Narwhals reads frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.rows import Indices
from klrl.sklearn.times import as_seconds, holds_times

MAX_INDICATORS = 50  # A column with more labels is replaced by their mean targets.
_FOLDS = 5
_MISSING = "\0missing"  # the label of a missing value


class RawColumn(NamedTuple):
    name: Any
    kind: str
    """One of "number", "time" and "label"."""
    values: Any
    """A 1-D array. Missing values are NaN, NaT or None."""
    declared: tuple[Any, ...] = ()
    """Labels that its type lists, whether or not they occur."""


def read_columns(X: Any) -> list[RawColumn] | None:
    """Those of a data frame, or of an array that holds times. None for any other X."""
    if not isinstance(X, np.ndarray | list | tuple):
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        return (
            [*map(_from_series, frame.iter_columns())] if isinstance(frame, nw.DataFrame) else None
        )
    table = np.asarray(X)
    if table.ndim != 2 or table.dtype.kind not in "MmO" or not any(map(holds_times, table.T)):
        return None
    return [RawColumn(j, "time" if holds_times(c) else "number", c) for j, c in enumerate(table.T)]


def number_columns(x: Array) -> list[RawColumn]:
    return [RawColumn(j, "number", column) for j, column in enumerate(x.T)]


def _from_series(series: Any) -> RawColumn:
    dtype = series.dtype
    if dtype.is_numeric() and not dtype.is_decimal():
        return RawColumn(series.name, "number", series.to_numpy())
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return RawColumn(series.name, "time", series.to_numpy())
    values = np.fromiter(series.to_list(), object, len(series))
    values[series.is_null().to_numpy()] = None
    if dtype in (nw.Categorical, nw.Enum):
        # Polars shares the categories of its Categorical among all columns.
        is_own = dtype == nw.Enum or not series.implementation.is_polars()
        declared = series.cat.get_categories().to_list() if is_own else ()
        return RawColumn(series.name, "label", values, tuple(declared))
    if any(isinstance(value, str) for value in values):
        return RawColumn(series.name, "label", values)
    return RawColumn(series.name, "time" if holds_times(values) else "number", values)


@dataclass(frozen=True)
class Encoding(Stateful, saved_as="ColumnEncoding"):
    """How one column becomes numbers."""

    _saved = entries("kind", "labels", "codes", "fill", "flags_missing")

    kind: str
    labels: tuple[str, ...] = ()
    codes: Array | None = None
    """The numbers for each label, and last for any other: (labels + 1, width)."""
    fill: float | None = None
    """Takes the place of a missing number or time. None refuses one."""
    flags_missing: bool = False
    """Whether a second column says which values were missing."""

    @property
    def width(self) -> int:
        return 1 + self.flags_missing if self.codes is None else self.codes.shape[1]

    def encode(self, column: RawColumn) -> Array:
        """(n, width)"""
        if (column.kind == "time") != (self.kind == "time") and not _is_empty(column):
            raise ValueError(
                f"column {column.name!r} of X holds {column.kind}s, but the model was fitted with "
                f"{self.kind}s there; it needs dates or durations in columns that had them, only"
            )
        if self.codes is not None:
            return self.codes[_places(column, self.labels)]
        values = _as_numbers(column)
        missing = np.isnan(values)
        if self.fill is None and missing.any():
            raise ValueError(
                f"column {column.name!r} of X holds NaN, NaT or null; fill or drop those rows, or "
                "use GPRegressor"
            )
        filled: Array = np.c_[np.where(missing, self.fill or 0.0, values), missing]
        return filled[:, : self.width]


def fit_encodings(
    columns: list[RawColumn], y: Array, weights: Array, *, streaming: bool
) -> tuple[list[Encoding], Array]:
    """An encoding for each column, and the encoded table, for targets y (n, outputs).

    A stream refuses missing numbers, and keeps a place for declared labels that are yet to come.
    """
    encodings, blocks = [], []
    for column in columns:
        if column.kind == "label":
            encoding, block = _fit_labels(column, y, weights, column.declared * streaming)
        else:
            values = _as_numbers(column)
            known = values[~np.isnan(values)]
            fill = None if streaming else float(np.median(known)) if len(known) else 0.0
            encoding = Encoding(column.kind, fill=fill, flags_missing=len(known) < len(values))
            block = encoding.encode(
                column._replace(values=values) if column.kind == "number" else column
            )
        encodings.append(encoding)
        blocks.append(block)
    return encodings, _joined(blocks)


def encode(encodings: list[Encoding], columns: list[RawColumn]) -> Array:
    return _joined([each.encode(column) for each, column in zip(encodings, columns, strict=True)])


def sources(encodings: list[Encoding]) -> Indices:
    """For each column of the encoded table, the column of X that it comes from."""
    own = np.arange(len(encodings))
    return np.concatenate([own, own.repeat([each.width - 1 for each in encodings])])


def first_time_column(encodings: list[Encoding]) -> int | None:
    return next((j for j, each in enumerate(encodings) if each.kind == "time"), None)


def _joined(blocks: list[Array]) -> Array:
    """Each column keeps its place, so that a kernel's `dims` hold. What it adds goes at the end."""
    return np.hstack([block[:, :1] for block in blocks] + [block[:, 1:] for block in blocks])


def _fit_labels(
    column: RawColumn, y: Array, weights: Array, declared: tuple[Any, ...]
) -> tuple[Encoding, Array]:
    labels = tuple(sorted({*map(_label, [*set(column.values), *declared])}))
    places, count = _places(column, labels), len(labels)
    if count <= MAX_INDICATORS:
        codes = np.eye(count + 1, count if count > 2 else 1)
        return Encoding("label", labels, codes), codes[places]

    # A few stray targets would swamp the means, unless they are all that varies.
    scales = _core.ColumnScales(y[weights > 0])
    y = np.where(scales.deviation > 0, y.clip(scales.low, scales.high), y)
    weights = weights / weights[weights > 0].mean()
    weighted = (y - np.average(y, axis=0, weights=weights)) * weights[:, None]

    def mean_targets(rows: Any) -> Array:
        """Of each label, less the overall mean. Each counts one more row, which has that mean."""
        sums = [np.bincount(places[rows], each, count + 1) for each in weighted[rows].T]
        return (
            np.column_stack(sums)
            / (np.bincount(places[rows], weights[rows], count + 1) + 1)[:, None]
        )

    # A row's own target must not be in its code, so each fold is encoded from the others.
    folds, block = np.random.default_rng(0).permutation(len(y)) % _FOLDS, np.empty_like(y)
    for fold in range(_FOLDS):
        block[folds == fold] = mean_targets(folds != fold)[places[folds == fold]]
    return Encoding("label", labels, mean_targets(slice(None))), block


def _label(value: Any) -> str:
    """The same for 3, 3.0 and "3", since a frame's type for a column can change with its rows."""
    if value is None or value != value:
        return _MISSING
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def _places(column: RawColumn, labels: tuple[str, ...]) -> Indices:
    known = {label: place for place, label in enumerate(labels)}
    return np.array([known.get(_label(value), len(labels)) for value in column.values], np.intp)


def _is_empty(column: RawColumn) -> bool:
    return all(value is None or value != value for value in column.values)


def _as_numbers(column: RawColumn) -> Array:
    """With NaN for what is missing."""
    try:
        if column.values.dtype.kind == "c":
            raise TypeError("it holds complex numbers")
        values = as_seconds(column.values) if column.kind == "time" else column.values.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"column {column.name!r} of X is not all {column.kind}s: {error}"
        ) from None
    if np.isinf(values).any():
        raise ValueError(f"column {column.name!r} of X holds infinity")
    return values
