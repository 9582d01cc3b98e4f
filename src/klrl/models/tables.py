"""Reads arrays, lists and data frames as tables of numbers, and names what is wrong with them."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from klrl._checks import Array

Names: TypeAlias = tuple[str, ...]

_NAMED_ROWS = 5
_TIME_TYPES = (np.datetime64, np.timedelta64, datetime.date, datetime.time, datetime.timedelta)


@dataclass(frozen=True)
class Table:
    """One argument of a log."""

    argument: str
    values: Array  # rows × columns, with NaN for whatever was not a number
    names: Names | None  # of the columns
    index: Any  # pandas' labels of the rows, or None

    def require(self, is_good: Any, rule: str) -> None:
        """Raises unless every row is good. `rule` follows the argument's name in the message."""
        if not is_good.all():
            rows = _describe_rows(~is_good, self.index)
            raise ValueError(f"{self.argument} {rule}; see {rows}. Nothing was added")

    def ordered_as(self, names: Names | None, owner: str) -> Self:
        """The table with its columns in the order of `names`, which `owner` has."""
        if names is None or self.names is None or self.names == names:
            return replace(self, names=names or self.names)
        if sorted(self.names) != sorted(names) or len(set(names)) < len(names):
            raise ValueError(
                f"{self.argument} has the columns {quoted(self.names)}, but {owner} "
                f"{quoted(names)}. Columns are matched by name, so rename them, or pass an array "
                "to match them by position"
            )
        order = [self.names.index(name) for name in names]
        return replace(self, values=self.values[:, order], names=names)


def read_table(value: Any, argument: str, count: int | None, width: int) -> Table:
    """A copy of shape (count, width). With no `count`, any number of rows will do."""
    index = value.index if hasattr(value, "iloc") else None
    names = None
    if columns := named_columns(value, argument):
        blocks = [
            np.atleast_1d(_numbers(column, f"column {key!r} of {argument}", index))
            for key, column in columns
        ]
        if len(lengths := {len(block) for block in blocks}) > 1:
            raise ValueError(f"{argument} has columns of different lengths: {sorted(lengths)}")
        values = np.column_stack(blocks)
        # pandas numbers the columns that have no names.
        if not all(isinstance(key, int | np.integer) for key, _ in columns):
            widths = [block.shape[1] if block.ndim > 1 else 1 for block in blocks]
            names = spread_names([key for key, _ in columns], widths)
    else:
        values = _numbers(value, argument, index)
    rows = len(values) if count is None and values.ndim else count
    if values.ndim == 0 or len(values) != rows or values.size != len(values) * width:
        steps = "step" if count is None else f"of the {count} rewards"
        listed = f", with the columns {quoted(names)}" if names else ""
        raise ValueError(
            f"{argument} must hold a row of {width} for each {steps}, "
            f"got shape {values.shape}{listed}"
        )
    return Table(argument, values.reshape(len(values), width), names, index)


def named_columns(value: Any, argument: str) -> list[tuple[Any, Any]] | None:
    """The names and columns of a data frame, a mapping or a record array; None for all else."""
    if hasattr(value, "collect"):
        raise ValueError(f"{argument} is a lazy frame; pass what its collect() returns")
    if isinstance(value, Mapping) or (hasattr(value, "iloc") and value.ndim == 2):
        return list(value.items())
    if isinstance(value, np.ndarray):
        keys = value.dtype.names
    elif hasattr(value, "iloc"):
        keys = None
    else:  # Arrow has the first attribute, and Polars the second.
        keys = getattr(value, "column_names", None) or getattr(value, "columns", None)
    return None if keys is None else [(key, value[key]) for key in keys]


def spread_names(keys: Sequence[Any], widths: Sequence[int]) -> Names:
    """A name for each value, where a key may stand for several."""
    return tuple(
        str(key) if width == 1 else f"{key}[{place}]"
        for key, width in zip(keys, widths, strict=True)
        for place in range(width)
    )


def quoted(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names))


def _numbers(value: Any, subject: str, index: Any) -> Array:
    """Floats, with at most two axes. A row that cannot be read is NaN."""
    try:
        cells = np.asanyarray(value)
    except ValueError:  # The rows differ in length.
        cells = np.fromiter(value, object)
    if cells.dtype.kind in "MmO":
        cells = _without_times(cells, subject, index)
    if cells.dtype.kind == "c":
        raise ValueError(f"{subject} must be real numbers, got {cells.dtype}")
    try:
        numbers: Array = np.ma.filled(cells.astype(np.float64), np.nan)
    except (TypeError, ValueError):
        numbers = _row_by_row(cells) if cells.ndim else np.array(np.nan)
    if numbers.ndim > 2:
        return numbers.reshape(len(numbers), np.prod(numbers.shape[1:]))
    return numbers


def _without_times(cells: Any, subject: str, index: Any) -> Any:
    """Refuses dates and durations, which NumPy would turn into ticks. A stray NaT becomes NaN."""
    if not cells.ndim or not any(issubclass(t, _TIME_TYPES) for t in set(map(type, cells.flat))):
        return cells
    is_time = np.reshape([isinstance(cell, _TIME_TYPES) for cell in cells.flat], cells.shape)
    is_nat = np.zeros(cells.shape, bool)
    is_nat[is_time] = cells[is_time] != cells[is_time]
    if cells.dtype.kind == "O" and (is_nat == is_time).all():
        return np.where(is_nat, np.nan, cells)
    if cells.ndim == 2 and not is_time.any(axis=0).all():
        subject = f"column {is_time.any(axis=0).argmax()} of {subject}"
    missing = is_nat.reshape(len(cells), -1).any(axis=1)
    where = f", with NaT in {_describe_rows(missing, index)}" if missing.any() else ""
    raise ValueError(
        f"{subject} holds dates or durations{where}. A log takes only numbers, so convert them "
        "or leave them out. Nothing was added"
    )


def _row_by_row(cells: Any) -> Array:
    def read(row: Any) -> Array:
        try:
            return np.asarray(row, np.float64).reshape(-1)
        except (TypeError, ValueError):
            return np.empty(0)

    rows = [read(row) for row in cells]
    sizes = [row.size for row in rows if not np.isnan(row).all()]
    width = np.bincount(sizes).argmax() if sizes else np.prod(cells.shape[1:], dtype=int)
    return np.array([row if row.size == width else np.full(width, np.nan) for row in rows])


def _describe_rows(is_named: Any, index: Any) -> str:
    """The rows' positions, and their labels where those differ."""

    def describe(row: int) -> str:
        label = row if index is None else index[row]
        text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        return str(row) if text == str(row) else f"{row} ({text})"

    rows = np.flatnonzero(is_named).tolist()
    more = f" and {len(rows) - _NAMED_ROWS} more" if len(rows) > _NAMED_ROWS else ""
    noun = "row" if len(rows) == 1 else "rows"
    return f"{noun} {', '.join(map(describe, rows[:_NAMED_ROWS]))}{more}"
