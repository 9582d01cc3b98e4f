"""Finds observed values that wrap round, as an encoder's angle does."""

import numpy as np

from klrl._checks import Array
from klrl.models.replay import Replay

_MIN_WRAPS = 2
_AGREEMENT = 0.05  # Nine wraps in ten give the same period, to within this share of it.
_PERIOD_RANGE = 0.95, 1.25  # A period is within these multiples of the observed range.
_LEAST_MIDDLE = 0.02  # This share of the values lies in the middle third, unlike a square wave's.


def find_periods(replay: Replay, observed: int) -> Array:
    """For each column of the states, its period or else 0. Only observations can have one.

    At a wrap, the change differs from that of the step before by one period.
    """
    periods, follows = np.zeros(replay.states.shape[1]), replay.follows
    for column in range(observed):
        values, low = replay.states[:, column], replay.scales.low[column]
        changes, width = replay.next_states[:, column] - values, replay.scales.high[column] - low
        is_jump = np.abs(changes) > width / 2
        sizes = np.abs(changes - np.roll(changes, 1))[is_jump & follows & ~np.roll(is_jump, 1)]
        if len(sizes) < _MIN_WRAPS or np.mean(changes == 0) > 0.5:
            continue
        period = np.median(sizes)
        if (
            _PERIOD_RANGE[0] < period / width < _PERIOD_RANGE[1]
            and np.quantile(np.abs(sizes - period), 0.9) < _AGREEMENT * period
            and np.mean(np.abs(values - low - width / 2) < width / 6) > _LEAST_MIDDLE
        ):
            periods[column] = max(period, width)
    return periods


def shortest(changes: Array, periods: Array) -> Array:
    """The same changes of the first few columns, taken the short way round."""
    periods = periods[: changes.shape[1]]
    turns = np.divide(changes, periods, np.zeros_like(changes), where=periods > 0)
    return changes - periods * turns.round()
