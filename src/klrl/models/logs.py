"""Reads a user's log of transitions, mends what can be mended, and reports what it found."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from klrl._checks import Array
from klrl.envs.actions import Actions
from klrl.envs.adapter import Interface
from klrl.envs.legal import legal_in
from klrl.envs.masks import Flags
from klrl.models.chaining import links, require_same_column_order, runs_backwards
from klrl.models.columns import Columns
from klrl.models.excitation import unexplained_shares
from klrl.models.interpolation import is_interpolated
from klrl.models.report import LogReport, counted
from klrl.models.restarts import Steps, find_restarts
from klrl.models.sentinels import sentinel_codes, sentinel_readings
from klrl.models.tables import Table, quoted

_NUMBERS = Columns(spaces.Box(-np.inf, np.inf, (), np.float64))
_SENTINEL, _RESTART = "with a sentinel in place of a reading", "leading into another episode"
_SLACK = 0.01  # A logged actuator may read this share of its range past its stops.


class Transitions(NamedTuple):
    """A row for each step. A discrete action is its number."""

    observations: Array
    legal: Flags
    actions: Array
    rewards: Array
    next_observations: Array
    next_legal: Flags
    terminated: Flags
    truncated: Flags  # also before a gap, and at the log's end


def read_log(
    interface: Interface,
    observations: Any,
    actions: Any,
    rewards: Any,
    next_observations: Any,
    terminated: Any,
    truncated: Any,
    earlier: LogReport | None,
) -> tuple[Transitions, LogReport]:
    """The usable steps in order of time. Named columns take the order of the `earlier` report's."""
    observed, acted = Columns(interface.observations.space), Columns(interface.actions.space)
    paid = _NUMBERS.read(rewards, "rewards", None).values[:, 0]
    count = len(paid)
    before = observed.read(observations, "observations", count)
    after = observed.read(next_observations, "next_observations", count)
    taken = acted.read(actions, "actions", count)
    ended = _read_flags(terminated, "terminated", count)
    cut = _read_flags(truncated, "truncated", count)
    if earlier:
        before = before.ordered_as(earlier.observation_names, "an earlier log had")
        taken = taken.ordered_as(earlier.action_names, "an earlier log had")
    after = after.ordered_as(before.names, "observations has")
    require_same_column_order(before.values, after.values)

    # A row that has no reading is excused from the checks of its values.
    lacks_start, lacks_end = sentinel_readings(before.values, after.values, observed)
    lacks_start |= sentinel_codes(taken.values, acted).any(axis=1)
    for table, is_excused in [(before, lacks_start), (after, lacks_start | lacks_end)]:
        is_known = observed.has_known_categories(table.values)
        table.require(is_known | is_excused, f"must be in {observed.space}")
    taken.require(_is_allowed(taken.values, acted) | lacks_start, f"must be in {acted.space}")

    is_backwards = _is_backwards(before, after)
    order = slice(None, None, -1 if is_backwards else 1)
    applied = taken.values.clip(acted.low, acted.high)
    steps = Steps(before.values, applied, paid, after.values, ended, cut).take(order)
    lacks_start, lacks_end = lacks_start[order], lacks_end[order]

    # A termination is worth keeping with an estimate of where it led. A truncation is not.
    restarts = find_restarts(steps, ~(lacks_start | lacks_end), observed)
    is_estimated = steps.terminated & (restarts.in_last_row | lacks_end) & ~lacks_start
    steps.next_states[is_estimated] = restarts.estimates[is_estimated]
    set_aside = {
        _SENTINEL: (lacks_start | lacks_end) & ~is_estimated,
        _RESTART: (restarts.in_last_row | restarts.in_own_row) & ~is_estimated,
    }
    is_kept = ~(set_aside[_SENTINEL] | set_aside[_RESTART])
    steps, gaps = _cut_at_gaps(steps, is_kept)
    continues = ~(steps.terminated | steps.truncated)

    states, next_states = observed.flatten(steps.states), observed.flatten(steps.next_states)
    log = Transitions(
        states,
        legal_in(interface, states),
        _encode(interface.actions, steps.actions),
        steps.rewards,
        next_states,
        legal_in(interface, next_states),
        steps.terminated,
        steps.truncated,
    )
    report = LogReport(
        rows=count,
        episodes=int((~continues).sum()),
        gaps=gaps,
        set_aside={why: int(rows.sum()) for why, rows in set_aside.items() if rows.any()},
        estimated_endings=int(is_estimated.sum()),
        turned_round=is_backwards,
        interpolated=tuple(
            after.names[column] if after.names else column
            for column in np.flatnonzero(observed.is_quantity).tolist()
            if is_interpolated(steps.states[:, column], steps.next_states[:, column], continues)
        ),
        unexplained=unexplained_shares(states, steps.actions, continues, acted),
        observation_names=after.names,
        action_names=taken.names,
    )
    _warn_of(report)
    return log, report


def _read_flags(value: Any, argument: str, count: int) -> Flags:
    if value is None:
        return np.zeros(count, bool)
    table = _NUMBERS.read(value, argument, count)
    table.require(np.isin(table.values[:, 0], (0, 1)), "must be true or false")
    return table.values[:, 0].astype(bool)


def _is_allowed(actions: Array, columns: Columns) -> Flags:
    slack = _SLACK * (columns.high - columns.low)
    is_within = (actions >= columns.low - slack) & (actions <= columns.high + slack)
    return np.asarray(is_within.all(axis=1) & columns.has_known_categories(actions))


def _is_backwards(before: Table, after: Table) -> bool:
    """A table that was shifted while newest first chains forwards, and only its dates show that."""
    dates = before.index
    is_dated = dates is not None and dates.dtype.kind == "M" and dates.is_unique
    if is_dated and dates.is_monotonic_decreasing and runs_backwards(after.values, before.values):
        raise ValueError(
            "observations is dated newest first, and next_observations holds the readings that "
            "came before them. Sort the table by time before shifting it. Nothing was added"
        )
    return runs_backwards(before.values, after.values)


def _cut_at_gaps(steps: Steps, is_kept: Flags) -> tuple[Steps, int]:
    """The kept rows, truncated wherever the following one does not carry on; and how many gaps."""
    rows = np.flatnonzero(is_kept)
    episodes = np.r_[0, np.cumsum(steps.terminated | steps.truncated)][rows]
    kept = steps.take(rows)
    is_broken = ~links(kept.states, kept.next_states) | (np.diff(rows) > 1)
    kept.truncated[:-1] |= is_broken
    kept.truncated[-1:] = True
    # Rounding must not break the chain later on.
    continuing = np.flatnonzero(~(kept.terminated | kept.truncated))
    kept.next_states[continuing] = kept.states[continuing + 1]
    return kept, int((is_broken & (np.diff(episodes) == 0)).sum())


def _encode(actions: Actions, rows: Array) -> Array:
    if not actions.count:
        return rows
    shaped = rows.reshape(len(rows), *actions.space.shape or ())
    return actions.encode(shaped, len(rows))[:, None].astype(np.float64)


def _warn_of(report: LogReport) -> None:
    """The warnings point at the caller of `add_transitions`."""
    if rows := report.set_aside.get(_SENTINEL):
        message = f"set aside {counted(rows, 'row')} of the log's {report.rows:,}, {_SENTINEL}"
        warnings.warn(message, stacklevel=4)
    if report.interpolated:
        warnings.warn(
            f"observations look linearly interpolated in column {quoted(report.interpolated)}, as "
            "a historian's compression leaves them. That hides delays and noise from the model, so "
            "export the raw readings if you can",
            stacklevel=4,
        )
