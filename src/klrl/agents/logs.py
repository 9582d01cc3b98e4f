"""Reads a user's log of transitions, and says which rows are wrong."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from klrl._checks import Array
from klrl.agents.acting import Mask, observed_masks
from klrl.envs.adapter import Interface

_NAMED_ROWS = 5
_ROUNDING = 1e-6  # by which a reading may differ between two rows that hold it


class Transitions(NamedTuple):
    """A row for each step. A discrete action is its number."""

    observations: Array
    legal: Mask
    actions: Array
    rewards: Array
    next_observations: Array
    next_legal: Mask
    terminated: Mask
    truncated: Mask  # also before a gap, and at the log's end


def read_log(
    interface: Interface,
    observations: Any,
    actions: Any,
    rewards: Any,
    next_observations: Any,
    terminated: Any,
    truncated: Any,
) -> Transitions:
    paid = _table(rewards, "rewards", None, 1)[:, 0]
    count = len(paid)
    states = _read_observations(interface, observations, "observations", count)
    next_states = _read_observations(interface, next_observations, "next_observations", count)
    taken = _read_actions(interface, actions, count)
    ended = _read_flags(terminated, "terminated", count)
    cut = _read_flags(truncated, "truncated", count)

    # An episode is cut where a row does not start from the last one's next observation.
    gaps = np.abs(next_states[:-1] - states[1:]) > _ROUNDING * np.abs(states[1:])
    cut |= np.r_[gaps.any(axis=1), True][:count]
    follows = np.flatnonzero(~(cut | ended))
    next_states[follows] = states[follows + 1]
    legal, next_legal = (legal_in(interface, rows) for rows in (states, next_states))
    return Transitions(states, legal, taken, paid, next_states, next_legal, ended, cut)


def legal_in(interface: Interface, rows: Array) -> Mask:
    """The legal actions that observations show; all, if they have no entry for that."""
    masks = observed_masks(interface, rows)
    return np.ones((len(rows), interface.actions.count), bool) if masks is None else masks


def _read_observations(interface: Interface, value: Any, name: str, count: int) -> Array:
    observations = interface.observations
    if isinstance(observations.space, spaces.Box):
        return _table(value, name, count, observations.size)
    if hasattr(value, "columns") and isinstance(observations.space, spaces.Dict):
        value = {key: np.stack(value[key]) for key in value.columns}
    try:
        rows, _ = observations.rows(value if isinstance(value, Mapping | tuple) else [*value])
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return _table(rows, name, count, observations.size)


def _read_actions(interface: Interface, value: Any, count: int) -> Array:
    actions = interface.actions
    shape = actions.space.shape or ()
    rows = _table(value, "actions", count, int(np.prod(shape)))
    if actions.count:
        _require_rows(actions.contains(rows), value, f"actions must be in {actions.space}")
        return actions.encode(rows.reshape(count, *shape), count)[:, None].astype(np.float64)
    # A logged actuator may read a little past its stops.
    slack = 0.01 * (actions.high - actions.low)
    is_within = (rows >= actions.low - slack) & (rows <= actions.high + slack)
    _require_rows(is_within.all(axis=1), value, f"actions must be in {actions.space}")
    return actions.applied(rows)


def _read_flags(value: Any, name: str, count: int) -> Mask:
    if value is None:
        return np.zeros(count, bool)
    flags = _table(value, name, count, 1)[:, 0]
    _require_rows((flags == 0) | (flags == 1), value, f"{name} must be true or false")
    is_set: Mask = flags == 1
    return is_set


def _table(value: Any, name: str, count: int | None, width: int) -> Array:
    """A finite copy, of shape (count, width)."""
    try:
        rows = np.ma.filled(np.ma.array(value, np.float64, copy=True), np.nan)
    except (TypeError, ValueError):
        cells = np.asarray(value, object)
        rows = np.array([_numbers(row, width) for row in cells] if cells.ndim else np.nan)
    if (
        rows.ndim == 0
        or rows.size != len(rows) * width
        or len(rows) != (len(rows) if count is None else count)
    ):
        steps = "step" if count is None else f"of the {count} rewards"
        raise ValueError(
            f"{name} must hold a row of {width} for each {steps}, got shape {rows.shape}"
        )
    table: Array = np.ascontiguousarray(rows.reshape(len(rows), width))
    _require_rows(np.isfinite(table).all(axis=1), value, f"{name} must be finite numbers")
    return table


def _numbers(row: Any, width: int) -> Array:
    try:
        return np.asarray(row, np.float64).reshape(width)
    except (TypeError, ValueError):
        return np.full(width, np.nan)


def _require_rows(is_good: Any, source: Any, rule: str) -> None:
    """Names the bad rows by their positions, and by a DataFrame's labels where those differ."""
    if not len(bad := np.flatnonzero(~is_good)):
        return
    index = source.index if hasattr(source, "iloc") else range(len(is_good))
    named = [
        f"{row}" if index[row] == row else f"{row} ({index[row]})" for row in bad[:_NAMED_ROWS]
    ]
    more = f" and {len(bad) - _NAMED_ROWS} more" if len(bad) > _NAMED_ROWS else ""
    rows = "row" if len(bad) == 1 else "rows"
    raise ValueError(f"{rule}; see {rows} {', '.join(named)}{more}. Nothing was added")
