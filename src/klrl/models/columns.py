"""A space's values as the columns of a log, in which a category is one number."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from klrl._checks import Array
from klrl.envs.actions import one_hot
from klrl.envs.masks import FINITE_SPACES, Flags, MaskLayout
from klrl.envs.observations import Observations, leaves
from klrl.models.tables import Table, named_columns, quoted, read_table, spread_names


class Columns:
    """Each column's bounds, whether it is a quantity or a category, and how it is flattened."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        parts = list(leaves(space))
        self.low, self.high = np.hstack([np.empty((2, 0)), *map(_bounds, parts)])
        widths = [_bounds(part).shape[1] for part in parts]

        def are_of(*kinds: type) -> Flags:
            return np.repeat([isinstance(part, kinds) for part in parts], widths).astype(bool)

        self.width = sum(widths)
        self.is_quantity = are_of(spaces.Box)
        self.is_category = are_of(*FINITE_SPACES)
        self._is_one_hot = are_of(spaces.Discrete, spaces.MultiDiscrete)

    def read(self, value: Any, argument: str, count: int | None, *, finite: bool = True) -> Table:
        """`count` rows of numbers, from a table or from a batch of the space's values."""
        table = _read(self.space, value, argument, count)
        if finite:
            table.require(np.isfinite(table.values).all(axis=1), "must be finite numbers")
        return table

    def has_known_categories(self, rows: Array) -> Flags:
        is_known = (rows >= self.low) & (rows <= self.high) & (rows == np.round(rows))
        return np.asarray(is_known[:, self.is_category].all(axis=1))

    def flatten(self, rows: Array) -> Array:
        """What Gymnasium's `flatten` gives for each row."""
        if not self._is_one_hot.any():
            return np.ascontiguousarray(rows)
        return np.column_stack(
            [
                one_hot(column - low, int(high - low) + 1) if is_one_hot else column
                for column, low, high, is_one_hot in zip(
                    rows.T, self.low, self.high, self._is_one_hot, strict=True
                )
            ]
        )


def _bounds(space: spaces.Space[Any]) -> Array:
    """A row of least values over a row of greatest ones."""
    if isinstance(space, spaces.Box):
        return np.array([space.low.reshape(-1), space.high.reshape(-1)], np.float64)
    if isinstance(space, FINITE_SPACES):
        layout = MaskLayout(space)
        least = np.broadcast_to(layout.starts, len(layout.sizes))
        return np.array([least, least + layout.sizes - 1], np.float64)
    return np.tile([[-np.inf], [np.inf]], spaces.flatdim(space))


def _read(space: spaces.Space[Any], value: Any, argument: str, count: int | None) -> Table:
    width = Columns(space).width
    if not isinstance(space, (spaces.Box, spaces.Dict, spaces.Tuple, *FINITE_SPACES)):
        try:
            value = list(map(Observations(space).flatten, value))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{argument}: {error}") from None
    if (parts := _split(space, value, argument, count)) is None:
        return read_table(value, argument, count, width)
    assert isinstance(space, spaces.Dict | spaces.Tuple)
    tables = [_read(space[key], part, f"{argument}[{key!r}]", count) for key, part in parts.items()]
    values = np.hstack([table.values for table in tables])
    widths = [table.values.shape[1] for table in tables]
    names = spread_names(list(parts), widths) if isinstance(space, spaces.Dict) else None
    index = next((table.index for table in tables if table.index is not None), None)
    return Table(argument, values, names, value.index if hasattr(value, "iloc") else index)


def _split(
    space: spaces.Space[Any], value: Any, argument: str, count: int | None
) -> dict[Any, Any] | None:
    """A batch for each part of a Dict or a Tuple; None if `value` is to be read as one table."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return None
    columns = named_columns(value, argument)
    is_plain = isinstance(value, np.ndarray) and value.dtype.kind != "O"
    rows = list(value) if columns is None and isinstance(value, Iterable) and not is_plain else []
    if isinstance(space, spaces.Dict):
        if columns is not None:
            return _by_key(space, columns, argument)
        if any(isinstance(row, Mapping) for row in rows):
            records = [row if isinstance(row, Mapping) else {} for row in rows]
            return {key: [record.get(key) for record in records] for key in space}
    elif isinstance(value, tuple) and len(value) == len(space) and _is_batch(value, count):
        return dict(enumerate(value))
    elif rows and all(isinstance(row, tuple | list) and len(row) == len(space) for row in rows):
        return dict(enumerate(map(list, zip(*rows, strict=True))))
    return None


def _is_batch(parts: tuple[Any, ...], count: int | None) -> bool:
    """Whether a tuple holds a batch for each part, as a vector environment's does, and not rows."""
    return len(parts) != count or not all(isinstance(part, tuple) for part in parts)


def _by_key(space: spaces.Dict, columns: list[tuple[Any, Any]], argument: str) -> dict[Any, Any]:
    keys = [key for key, _ in columns]
    if unmatched := [key for key in space if keys.count(key) != 1]:
        raise ValueError(
            f"{argument} must have one column for each key of the space. It has {quoted(keys)}, "
            f"and needs {quoted(unmatched)} once"
        )
    return {key: columns[keys.index(key)][1] for key in space}
