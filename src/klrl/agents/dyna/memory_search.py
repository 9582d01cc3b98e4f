"""Gives a model the lags and delays that `identify`'s search finds, if its simulations need them.

That search starts from linear models, so it also finds lags that only imitate a curve. A tap is
therefore kept only if it lowers the nonlinear model's error along held-out paths. One-step errors
would mislead: they are alike from one step to the next, so the last change predicts them even
where nothing is hidden.
"""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.models.dynamics import Model
from klrl.models.identification.fitting import Hypothesis
from klrl.models.identification.identified import Identified
from klrl.models.identification.record import MAX_INPUTS, MAX_OUTPUTS, Record
from klrl.models.identification.search import search
from klrl.models.memory import Tap, TapMemory
from klrl.models.periods import shortest
from klrl.models.replay import Replay
from klrl.models.ridge import robust_weights
from klrl.models.settings import ModelSettings
from klrl.models.step_response import StepResponse
from klrl.models.trace import Trace

Rows: TypeAlias = NDArray[np.intp]

_MAX_TAPS, _MAX_PROCESS_TAPS = 128, 16
_CHANGES_UNDER_FEEDBACK = 2  # More of a column's past changes would only imitate a dead time.
_PATH_STEPS, _MAX_PATHS, _MIN_PATHS = 12, 200, 20
_HELD_OUT_RUN = 25  # Every third run of this many rows is held out.
_SCREENED_COLUMNS, _SEARCHED_COLUMNS = 8, 3
_SEARCHED_STEPS = 3000
_ROWS_PER_TAP = 10  # The screen fits at most one lag of an action for this many rows.
_NEGLIGIBLE = 0.02  # An error of less than this many spreads hardly counts.
_TAP_COST = 0.03  # Among the groups that help, each tap adds this penalty to the log error.
_MEAN_SPAN = 8  # An exponential mean spans this many steps.
_CLEAR_EFFECT = 0.5  # An action surely matters if it moves a prediction by this many errors.
_ERROR_QUARTILES = 5.0  # An error counts as at most this many upper quartiles of the misses.


def longer_memory(
    model: Model, replay: Replay, tested: int, settings: ModelSettings, *, eager: bool
) -> TapMemory:
    """The model's memory, with each further group of taps that helps on the last `tested` rows.

    If `eager`, a smaller and earlier gain will do. That suits a plant known to hide something, and
    steps under a controller, whose actions reveal the hidden state to an open-loop test.
    """
    memory = model.memory
    replay = replay.disregarding(model.irrelevant).latest(settings.model_rows)
    fitted, paths = _split(replay, tested)
    if not model.change.gps or paths.shape[1] < _MIN_PATHS:
        return memory
    # Among more columns, one is more likely to gain by chance.
    min_gain = np.log(settings.memory_gain) * np.sqrt(memory.observed)

    def merits(gains: Array) -> Array:
        """Each column's gain, as a multiple of the one that is needed."""
        is_eager = memory.size or eager
        gain = 3 * gains.mean(axis=0) if is_eager else gains[_PATH_STEPS // 2 :].mean(axis=0)
        return np.asarray(gain / min_gain)

    # The search is slow, so it gets only the columns that gain from the whole past at once.
    bank = memory.extended(_whole_past(model, replay, len(fitted), settings.longest_delay))
    test = _PathTest(model, replay, fitted, paths, bank, settings)
    before = test.log_errors(memory.taps)
    screened = merits(before - test.log_errors(bank.taps))
    columns = [j for j in np.argsort(-screened)[:_SEARCHED_COLUMNS].tolist() if screened[j] > 0.5]
    if not columns:
        return memory

    found = _search(_record(replay, memory.observed, columns), settings)[0]
    changes = _CHANGES_UNDER_FEEDBACK if eager else found.model.order
    groups = [*_groups(found, len(memory.rest), changes)]
    bank = memory.extended(tap for group in groups for tap in group)
    test = _PathTest(model, replay, fitted, paths, bank, settings)
    while options := [m for m in map(memory.extended, groups) if memory.size < m.size <= _MAX_TAPS]:
        errors = {option: test.log_errors(option.taps) for option in options}
        if not (helpful := [m for m in options if merits(before - errors[m]).max() >= 1]):
            break
        memory = min(helpful, key=lambda m: errors[m].mean(axis=0).sum() + _TAP_COST * m.size)
        before = errors[memory]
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
    return longer if longer.size <= _MAX_PROCESS_TAPS else memory


def actions_without_effect(model: Model, replay: Replay, settings: ModelSettings) -> list[int]:
    """The continuous actions that vary, and whose effect neither the model nor the search finds."""
    memory, replay = model.memory, replay.latest(_SEARCHED_STEPS)
    d, states, actions = memory.observed, replay.states, replay.actions
    moving = [j for j in model.change.gps if j not in model.irrelevant]
    if not 0 < len(moving) <= MAX_OUTPUTS or actions.shape[1] > MAX_INPUTS:
        return []
    changes = model.changes(states, actions)
    # A few runaways can make the stated errors larger than any action's effect.
    misses = np.abs(states[:, :d] + changes - replay.next_states[:, :d])
    errors = np.minimum(model.change.errors, _ERROR_QUARTILES * np.quantile(misses, 0.75, axis=0))
    rewards = model.payoffs(states, actions, replay.next_states)[0]
    order, doubtful = np.random.default_rng(0).permutation(len(replay)), []
    for column in np.flatnonzero(np.ptp(actions, axis=0)).tolist():
        taps = [d + i for i, tap in enumerate(memory.taps) if tap[:2] == ("action", column)]
        other_states, other_actions = states.copy(), actions.copy()
        other_states[:, taps] = states[order][:, taps]
        other_actions[:, column] = actions[order, column]
        effects = (model.changes(other_states, other_actions) - changes).std(axis=0)
        paid = model.payoffs(states, other_actions, replay.next_states)[0]
        is_paid = (paid - rewards).std() > _CLEAR_EFFECT * rewards.std() / len(memory.rest)
        if not is_paid and (effects <= _CLEAR_EFFECT * errors).all():
            doubtful.append(column)
    if not doubtful:
        return []

    record = _record(replay, d, moving)
    found = Identified.of(*_search(record, settings), record, np.random.default_rng(0))
    response = StepResponse.of(
        found,
        states[:, :d].mean(axis=0),
        actions.mean(axis=0),
        np.where(np.ptp(actions, axis=0), actions.std(axis=0) / 2, 1.0),
        None,
        np.ones(actions.shape[1], bool),
        ((), ()),
        feedthrough=False,
    )
    return [column for column in doubtful if np.isnan(response.delays[:, column]).all()]


def _record(replay: Replay, observed: int, columns: list[int]) -> Record:
    trace = Trace.of(replay, _SEARCHED_STEPS)
    plain = Trace(trace.observations[:, :observed], trace.actions[:, :MAX_INPUTS], trace.follows)
    return Record.of(plain, columns, [])


def _search(record: Record, settings: ModelSettings) -> tuple[Hypothesis, Hypothesis]:
    return search(record, settings.longest_delay, np.random.default_rng(0))


def _lags(source: Literal["action", "change"], column: int, depth: int) -> list[Tap]:
    return [Tap(source, column, lag) for lag in range(1, depth + 1)]


def _load_taps(column: int, actions: int) -> list[Tap]:
    """An unmeasured load shows as a mean change that the mean action does not explain."""
    means = [Tap("action", each, 0, _MEAN_SPAN) for each in range(actions)]
    return [Tap("change", column, 0, _MEAN_SPAN), *means]


def _whole_past(model: Model, replay: Replay, rows: int, max_delay: int) -> Iterator[Tap]:
    """As many lags of the actions as `rows` can fit, and the worst-predicted columns' changes."""
    observed, actions = model.memory.observed, len(model.memory.rest)
    depth = min(max_delay, max(min(rows // _ROWS_PER_TAP, _MAX_TAPS) // actions, 1))
    for column in range(actions):
        yield from _lags("action", column, depth)
    errors = model.change.errors * replay.inverse_spreads[:observed]
    worst = np.argsort(-errors)[:_SCREENED_COLUMNS]
    for column in worst[errors[worst] > 0].tolist():
        yield from _lags("change", column, 2) + _load_taps(column, actions)


def _groups(found: Hypothesis, actions: int, changes: int) -> Iterator[list[Tap]]:
    """For each output, the taps that hold what its identified model reads, in whole and in part."""
    model, p = found.model, found.model.outputs
    is_read, strengths = found.lags_read[..., p:], np.abs(model.mean_slopes[..., p:])
    lasts = (is_read * np.arange(model.depth)[:, None]).max(axis=1)
    for column, delays, ends in zip(
        model.columns.tolist(), strengths.argmax(axis=1), lasts, strict=True
    ):
        # A dead time that is not a whole number of steps acts through two neighbouring lags.
        for depths in (delays, np.minimum(delays + 1, ends), ends):
            # Actions that the search had no room for are taken to be as slow as the slowest.
            every = np.pad(depths, (0, actions - len(depths)), "maximum").tolist()
            lines = [_lags("action", action, depth) for action, depth in enumerate(every)]
            together = [tap for line in lines for tap in line]
            # A load can hide a delay's gain, and a delay a load's.
            yield from [*lines, together, together + _load_taps(column, actions)]
        for depth in range(1, changes + 1):
            yield _lags("change", column, depth)
        yield _load_taps(column, actions)


def _split(replay: Replay, tested: int) -> tuple[Rows, Rows]:
    """The rows to fit, and held-out paths (steps × paths) among the last `tested` rows.

    Each path stays in one held-out run and one episode.
    """
    rows = np.arange(len(replay))
    is_held_out = (rows // _HELD_OUT_RUN % 3 == 1) & (rows >= len(replay) - tested)
    has_room = (rows % _HELD_OUT_RUN <= _HELD_OUT_RUN - _PATH_STEPS) & (
        rows + _PATH_STEPS <= len(replay)
    )
    firsts = rows[is_held_out & has_room]
    paths = firsts[:: len(firsts) // _MAX_PATHS + 1] + np.arange(_PATH_STEPS)[:, None]
    return rows[~is_held_out & replay.is_inlier], paths[:, replay.chained[paths[:-1]].all(axis=0)]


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
        self.model, self.bank, self.known = model, bank, model.memory.size
        self.replay, self.observed, self.paths = replay, bank.observed, paths
        self.states, next_states = replay.remembered(bank)
        inputs = self._inputs(self.states[rows], replay.actions[rows])
        changes = shortest((next_states - self.states)[rows, : self.observed], model.periods)
        taps = self.states[rows, self.observed :]
        self.centre, self.unit = taps.mean(axis=0), taps.std(axis=0) + 1e-300
        taps, errors = (taps - self.centre) / self.unit, changes - model.change(inputs)
        changes -= model.change.prior(inputs) if model.change.prior else 0
        # What a GP's own features explain is taken out of its output and of the taps, so each
        # choice of taps needs only a small solve (Frisch–Waugh–Lovell).
        self.parts = {}
        for j, gp in model.change.gps.items():
            features, targets = gp.features, np.c_[changes[:, j], taps]
            weights = robust_weights(
                errors[:, [j]] / (changes[:, j].std() or 1), settings.outlier_error
            )
            values, regression = features(inputs), _core.Regression()
            regression.add(values, weights)
            regression.factorize(gp.ridge)
            fits = regression.fit(values, targets, weights)
            left = (targets - _core.matmul(values, fits)) * weights[:, None]
            self.parts[j] = features, fits, _core.matmul(left, targets, transpose_a=True)

    def _inputs(self, states: Array, actions: Array) -> Array:
        return np.hstack([states[:, : self.observed + self.known], actions])

    def log_errors(self, taps: list[Tap]) -> Array:
        """log(mean open-loop error in spreads + a negligible one), as steps × observed."""
        bank, replay, d = self.bank, self.replay, self.observed
        used = np.array([bank.taps.index(tap) for tap in taps[self.known :]], np.intp)
        functions, slopes = [*self.model.change.functions], np.zeros((len(used), d))
        for j, (features, fits, moments) in self.parts.items():
            gram = moments[np.ix_(1 + used, 1 + used)] + 1e-2 * np.eye(len(used))
            slopes[:, j] = np.linalg.solve(gram, moments[1 + used, 0])
            functions[j] = features.function(fits[:, :1] - fits[:, 1 + used] @ slopes[:, [j]])
        change = _core.KernelStack(*self.model.change.summed(functions))

        states, deviations = self.states[self.paths[0]], []
        low, high = replay.scales.low[:d], replay.scales.high[:d]
        for rows in self.paths:
            actions = replay.actions[rows]
            changes = change(self._inputs(states, actions))
            changes += ((states[:, d:] - self.centre) / self.unit)[:, used] @ slopes
            observations = states[:, :d] + changes
            observations = (observations + self.model.wraps(observations)).clip(low, high)
            states = bank.states(observations, bank.carry(states, actions))
            misses = observations - replay.next_states[rows, :d]
            deviations.append(np.abs(shortest(misses, self.model.periods)))
        errors: Array = np.log(
            np.mean(deviations, axis=1) * replay.inverse_spreads[:d] + _NEGLIGIBLE
        )
        return errors
