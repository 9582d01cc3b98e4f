"""Finds the rows whose next observation is really the start of another episode.

Shifting a table by one row puts that start in each episode's last row, in place of its final
observation. A Gymnasium vector environment logs the restart as a further step, with no reward.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array
from klrl.envs.masks import Flags
from klrl.models.chaining import links, same_rows
from klrl.models.columns import Columns
from klrl.models.least_squares import design_matrix, least_squares, thinned

_ROWS_PER_WEIGHT = 3


class Steps(NamedTuple):
    """A log in order of time, in the columns of its spaces."""

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Flags
    truncated: Flags

    def take(self, rows: slice | NDArray[np.intp]) -> "Steps":
        return Steps._make(column[rows] for column in self)


class Restarts(NamedTuple):
    in_last_row: Flags  # The row ends an episode, and lacks its final observation.
    in_own_row: Flags  # The row leads from a final observation to the next start.
    estimates: Array  # What each row's next observation should be, from the other rows.


def find_restarts(steps: Steps, is_sound: Flags, columns: Columns) -> Restarts:
    """An ending that chains to the following row is suspect, but the plant may have run on.

    So the suspect steps are compared with what a regression on the sound, ordinary ones predicts.
    """
    ends = steps.terminated | steps.truncated
    nowhere = np.zeros_like(ends)
    # Rolling a table, and not shifting it, chains its last row to its first.
    chains = same_rows(steps.next_states, np.roll(steps.states, -1, axis=0))
    last_rows = ends & chains & is_sound
    first_rows = np.r_[False, last_rows[:-1]] & ~ends & is_sound
    is_ordinary = is_sound & ~ends & ~first_rows
    if not (last_rows | (ends & ~is_sound)).any():
        return Restarts(nowhere, nowhere, steps.states)

    # In a discrete space a few endings chain by chance. In a shifted table, all do.
    is_systematic = 2 * last_rows.sum() > (ends & is_sound)[:-1].sum()
    estimates, errors = _predict(steps, is_ordinary, is_sound, columns)
    if errors is None:
        # With nothing to compare with, it may be a log in which every row is marked as truncated.
        is_restart = (steps.terminated | is_ordinary.any()) & is_systematic
        return Restarts(last_rows & is_restart, nowhere, estimates)
    large, very_large = np.quantile(errors[is_ordinary], [0.9, 0.999])

    if is_systematic and last_rows.any():
        at_end = np.median(errors[last_rows])
        is_unpaid = first_rows.any() and not steps.rewards[first_rows].any()
        if is_unpaid and np.median(errors[first_rows]) > 2 * max(at_end, large):
            return Restarts(nowhere, first_rows, estimates)
        if at_end > large:
            return Restarts(last_rows, nowhere, estimates)
    return Restarts(last_rows & (errors > 2 * very_large), nowhere, estimates)


def _predict(
    steps: Steps, is_ordinary: Flags, is_sound: Flags, columns: Columns
) -> tuple[Array, Array | None]:
    """Each row's predicted next observation, and its largest standardised error, if there is a fit.

    A change is linear in the observation, the action, and the step before. Categories, and values
    that are mostly held, are predicted to stay as they are.
    """
    states, estimates = steps.states, steps.states.copy()
    changes = np.where(is_sound[:, None], steps.next_states, states) - states
    has_past = np.r_[False, links(states, steps.next_states) & is_ordinary[:-1]]
    past = np.roll(np.hstack([changes, steps.actions]), 1, axis=0) * has_past[:, None]
    inputs = np.column_stack([states, steps.actions, past, has_past])
    rows = thinned(np.flatnonzero(is_ordinary))
    moves = columns.is_quantity & (4 * (changes[rows] != 0).sum(axis=0) > len(rows))
    if len(rows) < _ROWS_PER_WEIGHT * inputs.shape[1] or not moves.any():
        return estimates, None

    # Sentinels must not set the scales, and an estimate must not stray far from the data.
    least, most = inputs[rows].min(axis=0), inputs[rows].max(axis=0)
    design = design_matrix(inputs.clip(2 * least - most, 2 * most - least))
    changes = changes[:, moves]
    predicted = design @ least_squares(design[rows], changes[rows])
    errors = np.abs(changes - predicted)
    scales = errors[rows].mean(axis=0) + 1e-6 * np.abs(changes[rows]).mean(axis=0)

    is_whole = (changes[rows] == changes[rows].round()).all(axis=0)
    reached = states[:, moves] + np.where(is_whole, predicted.round(), predicted)
    estimates[:, moves] = reached.clip(columns.low[moves], columns.high[moves])
    return estimates, (errors / scales).max(axis=1)
