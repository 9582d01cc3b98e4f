"""Finds delays and hidden state, as taps that lower the model's error on held-out paths.

One-step errors would mislead. A model's errors are alike from one step to the next, so the last
change predicts them even where nothing is hidden. That help fades along a path, and a delay's or a
hidden speed's does not.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.models.dynamics import Model
from klrl.models.memory import MAX_TAPS, Tap, TapMemory
from klrl.models.replay import Replay
from klrl.models.settings import ModelSettings
from klrl.models.surrogate import outlier_weights

Rows: TypeAlias = NDArray[np.intp]

_PATH_STEPS, _MAX_PATHS, _MIN_PATHS = 12, 200, 20
_HELD_OUT_RUN = 25  # Every third run of this many rows is held out.
_SEARCHED_COLUMNS = 8  # Only this many of the worst-predicted columns get candidate taps.
_NEGLIGIBLE = 0.02  # An error of less than this many spreads hardly counts.
_TAP_COST = 0.03  # Each tap adds this penalty to the log error.
_MEAN_SPAN = 8  # An exponential mean spans this many steps.


def longer_memory(
    model: Model, replay: Replay, tested: int, settings: ModelSettings, *, eager: bool
) -> TapMemory:
    """The model's memory, with each further group of taps that helps on the last `tested` rows.

    If `eager`, a smaller and earlier gain will do. That suits a plant known to hide something, and
    steps under a controller, whose actions reveal the hidden state to an open-loop test.
    """
    memory, (fitted, held_out) = model.memory, _split(replay, tested, settings)
    paths = _paths_within(held_out, replay)
    if not model.change.function.size or paths.shape[1] < _MIN_PATHS:
        return memory
    groups = [*_groups(model, replay, settings)]
    bank = memory.extended(tap for group in groups for tap in group)
    test = _PathTest(model, replay, fitted, paths, bank, settings)
    # Among more columns, one is more likely to gain by chance.
    min_gain = np.log(settings.memory_gain) * np.sqrt(memory.observed)
    before = test.log_errors(memory.taps)
    while options := [m for m in map(memory.extended, groups) if memory.size < m.size <= MAX_TAPS]:
        errors = {option: test.log_errors(option.taps) for option in options}
        best = min(options, key=lambda m: errors[m].mean(axis=0).sum() + _TAP_COST * m.size)
        gains = before - errors[best]
        if memory.size or eager:
            helps = gains.mean(axis=0).max() >= min_gain / 3
        else:
            helps = gains[_PATH_STEPS // 2 :].mean(axis=0).max() >= min_gain
        if not helps:
            break
        memory, before = best, errors[best]
    return memory


def process_memory(memory: TapMemory, setpoints: list[int]) -> TapMemory:
    """Adds what nearly every plant needs, and a controller's steps would hide from the search.

    That is the last action, for the cost of moving it, and the means that reveal a load.
    """
    actions = range(len(memory.rest))
    outputs = [column for column in range(memory.observed) if column not in setpoints]
    longer = memory.extended(
        [Tap("action", column, 1) for column in actions]
        + [Tap("action", column, 0, _MEAN_SPAN) for column in actions]
        + [Tap("change", column, 0, _MEAN_SPAN) for column in outputs]
    )
    return longer if longer.size <= MAX_TAPS // 2 else memory


def _groups(model: Model, replay: Replay, settings: ModelSettings) -> Iterator[list[Tap]]:
    """The candidates: delays of the actions, and recent and mean changes of each column."""
    observed, actions = model.memory.observed, range(replay.actions.shape[1])
    for depth in range(1, min(settings.max_delay, MAX_TAPS // len(actions)) + 1):
        yield [Tap("action", column, lag) for lag in range(1, depth + 1) for column in actions]
    worst = np.argsort(-model.change.errors * replay.inverse_spreads[:observed])[:_SEARCHED_COLUMNS]
    for column in worst[model.change.errors[worst] > 0].tolist():
        yield [Tap("change", column, 1)]
        yield [Tap("change", column, 1), Tap("change", column, 2)]
        # An unmeasured load shows as a mean change that the mean action does not explain.
        means = [Tap("action", each, 0, _MEAN_SPAN) for each in actions]
        if len(means) < MAX_TAPS:
            yield [Tap("change", column, 0, _MEAN_SPAN), *means]


def _split(replay: Replay, tested: int, settings: ModelSettings) -> tuple[Rows, Rows]:
    """The latest rows, as those to fit and those held out, which are among the last `tested`."""
    rows = np.arange(len(replay))[-settings.model_rows :]
    is_held_out = (rows // _HELD_OUT_RUN % 3 == 1) & (rows >= len(replay) - tested)
    return rows[~is_held_out & replay.is_inlier[rows]], rows[is_held_out]


def _paths_within(held_out: Rows, replay: Replay) -> Rows:
    """The rows of paths (steps × paths) that each stay in one held-out run and one episode."""
    firsts = held_out[held_out % _HELD_OUT_RUN <= _HELD_OUT_RUN - _PATH_STEPS]
    firsts = firsts[firsts + _PATH_STEPS <= len(replay)]
    paths = firsts[:: len(firsts) // _MAX_PATHS + 1] + np.arange(_PATH_STEPS)[:, None]
    return paths[:, replay.chained[paths[:-1]].all(axis=0)]


class _PathTest:
    """Refits the model on `rows` with a linear term in some taps, and runs it along `paths`.

    `bank` is a memory that holds every candidate tap.
    """

    def __init__(
        self,
        model: Model,
        replay: Replay,
        rows: Rows,
        paths: Rows,
        bank: TapMemory,
        settings: ModelSettings,
    ) -> None:
        self.surrogate, self.bank, self.known = model.change, bank, model.memory.size
        self.replay, self.observed, self.paths = replay, bank.observed, paths
        self.states, next_states = replay.remembered(bank)
        inputs = self._inputs(self.states[rows], replay.actions[rows])
        changes = (next_states - self.states)[rows, : self.observed]
        weights = outlier_weights(self.surrogate.function(inputs) - changes, changes, settings)
        taps = self.states[rows, self.observed :]
        self.centre, self.unit = taps.mean(axis=0), taps.std(axis=0) + 1e-300
        # What the model's own features explain is taken out of the changes and of the taps, so
        # each choice of taps needs only a small solve (Frisch–Waugh–Lovell).
        self.features_at = self.surrogate.feature_map()
        features = self.features_at(inputs)
        targets = np.hstack([changes, (taps - self.centre) / self.unit])
        regression = _core.Regression()
        regression.add(features, weights)
        regression.factorize(float(np.exp(np.log(self.surrogate.ridges).mean())))
        self.fits = regression.fit(features, targets, weights)
        left = (targets - _core.matmul(features, self.fits)) * weights[:, None]
        self.moments = _core.matmul(left, targets, transpose_a=True)

    def _inputs(self, states: Array, actions: Array) -> Array:
        return np.hstack([states[:, : self.observed + self.known], actions])

    def log_errors(self, taps: list[Tap]) -> Array:
        """log(mean open-loop error in spreads + a negligible one), as steps × observed."""
        bank, replay, d = self.bank, self.replay, self.observed
        used = np.array([bank.taps.index(tap) for tap in taps[self.known :]], np.intp)
        gram = self.moments[np.ix_(d + used, d + used)] + 1e-2 * np.eye(len(used))
        slopes = np.linalg.solve(gram, self.moments[d + used, :d])
        fits = self.fits[:, :d] - self.fits[:, d + used] @ slopes

        states, deviations = self.states[self.paths[0]], []
        low, high = replay.scales.low[:d], replay.scales.high[:d]
        for rows in self.paths:
            actions = replay.actions[rows]
            changes = _core.matmul(self.features_at(self._inputs(states, actions)), fits)
            changes += ((states[:, d:] - self.centre) / self.unit)[:, used] @ slopes
            observations = (states[:, :d] + changes).clip(low, high)
            states = bank.states(observations, bank.carry(states, actions))
            deviations.append(np.abs(observations - replay.next_states[rows, :d]))
        errors: Array = np.log(
            np.mean(deviations, axis=1) * replay.inverse_spreads[:d] + _NEGLIGIBLE
        )
        return errors
