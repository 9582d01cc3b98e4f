"""A model that learns rows in order, and is fitted again from a bounded memory when it must be.

It retunes each time the rows double (quadruple, past `tuning_size`), and when its errors raise an
alarm. A change in the level of the targets only moves their mean. Older rows are forgotten only if
newer ones, over the same inputs, contradict them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.gp.calibration import interval_scale
from klrl.gp.outliers import MAX_ERROR
from klrl.gp.rows import Indices, Rows, without_copies
from klrl.gp.tuning import Choices, Tuning, with_time_column
from klrl.sklearn.streaming.changes import better_alone, same_inputs
from klrl.sklearn.streaming.monitor import WINDOW, Alarm, Forecasts, Monitor
from klrl.sklearn.streaming.reservoir import RowReservoir
from klrl.sklearn.streaming.ridge import Ridge
from klrl.sklearn.streaming.solution import Solution, solve
from klrl.sklearn.streaming.stuck import StuckTargets

_MAX_PENDING = 16  # rows that are learned before the monitor sees their errors
_FIRST_PAUSE = 32  # rows between alarms that retune. It doubles while the alarms go on
_MIN_REBUILD_GAIN = 10.0  # the log likelihood that a new tuning must gain, once rows are gone


class Learner(Protocol):
    """The online model behind an estimator. It sees scaled targets and warped inputs."""

    @property
    def rows_at_once(self) -> int: ...

    def predict(self, x: Array) -> Array: ...

    def predict_with_variance(self, x: Array) -> tuple[Array, Array] | None:
        """The mean and the latent variance, each (n, outputs), if it has intervals."""

    def learn(self, rows: Rows, max_error: float) -> tuple[Array, Array]:
        """Returns what was predicted for each row without it: the mean and the latent variance."""


LearnerT = TypeVar("LearnerT", bound=Learner)
Learner_co = TypeVar("Learner_co", bound=Learner, covariant=True)


class Recipe(Protocol[Learner_co]):
    """What differs between the estimators."""

    @property
    def novelty(self) -> float | None: ...

    def limit(self, *, streaming: bool) -> int:
        """The most points that a fit may try."""

    def pruned(self, ridge: Ridge) -> Ridge: ...

    def learner(self, ridge: Ridge, in_order: Rows) -> Learner_co: ...


class Stream(Stateful, Generic[LearnerT], saved_as="Stream"):
    """A `learner`, the `tuning` that it was made with, and all that decides when to retune.

    `choices` is None for a model that cannot retune, because its earlier rows are gone.
    """

    _saved = entries(
        "tuning",
        "learner",
        "calibrates",
        recipe="_recipe",
        choices="_choices",
        monitor="_monitor",
        forecasts="_forecasts",
        memory="_memory",
        history="_history",
        pending="_pending",
        seen="_seen",
        tuned_at="_tuned_at",
        alarmed_at="_alarmed_at",
        due="_due",
        pause="_pause",
        change="_change",
        change_size="_change_size",
        max_error="_max_error",
        stuck="_stuck",
        is_too_small="_is_too_small",
    )

    def __init__(
        self, tuning: Tuning, learner: LearnerT, recipe: Recipe[LearnerT], choices: Choices | None
    ) -> None:
        self.tuning, self.learner, self._recipe, self._choices = tuning, learner, recipe, choices
        self._monitor = Monitor(np.ones(len(tuning.y_mean)))
        size = choices.tuning_size if choices else 1
        self._forecasts = Forecasts(len(tuning.y_mean))
        self._memory = RowReservoir(size, latest=size)  # to retune on
        # A small sample of the whole stream, to compare new inputs with. No change clears it.
        self._history = RowReservoir(min(size, WINDOW) // 2 + 1, latest=0)
        self._pending: list[tuple[Array, ...]] = []  # x, y, weights, errors and latent variances
        self._seen = self._tuned_at = self._alarmed_at = 0  # in rows
        self._due = math.inf  # the row at which to retune
        self._pause = _FIRST_PAUSE
        self._change: int | None = None  # the first row after the latest clear change
        self._change_size = 0.0  # its median error, in deviations
        self.calibrates = choices is not None and choices.noise is None
        is_robust = choices is not None and self.calibrates and choices.outliers != "keep"
        self._max_error = MAX_ERROR * is_robust  # in the model's own deviations; 0 is no limit
        self._stuck = StuckTargets()
        self._is_too_small = False  # whether the latent variance is mostly what the points leave

    @classmethod
    def start(
        cls, rows: Rows, recipe: Recipe[LearnerT], choices: Choices, *, streaming: bool
    ) -> tuple[Stream[LearnerT], Ridge, Mask]:
        """A stream that has learned the rows, their batch solution, and which were outliers."""
        distinct, places = without_copies(rows, rescale=choices.noise is None)
        first = with_time_column(choices, rows.x) if streaming else choices
        ridge, used = solve(distinct, first, recipe.limit(streaming=streaming), recipe.novelty)
        tuning, pruned, judged = ridge.tuning, recipe.pruned(ridge), ridge.left_out
        stream = cls(tuning, recipe.learner(pruned, tuning.scaled(rows)), recipe, choices)
        stream._is_too_small = pruned.is_too_small()
        if stream._is_too_small:  # The last rows were not among the candidates for points.
            ridge, judged = pruned, slice(-judged.stop, None)
        stream._monitor = stream._monitor_of(ridge.errors[judged], ridge.variances[judged])
        stream.remember(rows)
        return stream, pruned, ~np.isin(places, used)

    def remember(self, rows: Rows) -> None:
        """The rows that the first model was made from."""
        self._keep(Rows(*map(np.array, rows)))
        self._seen = self._tuned_at = self._memory.end
        self._schedule_retuning()

    def _keep(self, rows: Rows) -> None:
        self._memory.add(rows)
        self._history.add(rows)

    def learn(self, rows: Rows) -> None:
        if self._max_error:
            rows = self._stuck.without_codes(rows, self.tuning)
        if (n := len(rows.x)) <= 1:
            if n:
                self._learn_chunk(rows)
            return
        z = self._forecast_errors(rows.take(slice(None, None, math.ceil(n / Forecasts.ROWS))))
        size = self.learner.rows_at_once
        for first in range(0, n, size):
            self._learn_chunk(rows.take(slice(first, first + size)))
        if z is not None:
            self._forecasts.add(z, changed=self._alarmed_at > self._seen - n)

    def _forecast_errors(self, rows: Rows) -> Array | None:
        """Standardised, (n, outputs), for rows that have not been learned yet."""
        x, y, weights = self.tuning.scaled(rows)
        if self.calibrates and (prediction := self.learner.predict_with_variance(x)):
            mean, latent = prediction
            return (y - mean) / self._deviations(latent, weights)
        return None

    def _learn_chunk(self, rows: Rows) -> None:
        scaled = self.tuning.scaled(rows)
        mean, latent = self.learner.learn(scaled, self._max_error)
        self._pending.append(
            (rows.x.copy(), rows.y.copy(), rows.weights.copy(), scaled.y - mean, latent)
        )
        self._seen += len(mean)
        if self._seen - self._memory.end >= _MAX_PENDING or self._seen >= self._due:
            self._check_pending()

    def _deviations(self, latent: Array, weights: Array) -> Array:
        return np.sqrt(latent + self.tuning.output_noises / weights[:, None])

    def _monitor_of(self, errors: Array, variances: Array) -> Monitor:
        z = errors / np.sqrt(variances)
        scale = interval_scale(z, is_noise=not self._is_too_small)
        return Monitor(scale if self.calibrates else np.ones(z.shape[1]))

    @property
    def scale(self) -> Array:
        """The factor on each output's noise deviation."""
        return self._monitor.scale if self.calibrates else np.ones(len(self._monitor.scale))

    def latent_adjustment(self) -> tuple[Array, Array]:
        """A factor on each output's latent variance, and a variance to add for its level."""
        own = self.scale**2
        factor = np.maximum(own, self._forecasts.scale**2)
        # Small errors near the rows are no reason to be surer far from them, unless the
        # points are so few that every row is far from them.
        return factor.clip(0 if self._is_too_small else 1), (
            factor - own
        ) * self.tuning.output_noises

    def _check_pending(self) -> None:
        x, y, weights, errors, latent = map(np.concatenate, zip(*self._pending, strict=True))
        self._keep(Rows(x, y, weights))
        self._pending = []
        self._monitor.add(errors, self._deviations(latent, weights))
        if self._max_error:
            self._max_error = MAX_ERROR * max(float(self._monitor.scale.max()), 1.0)
        if self._choices is None:
            return
        is_monitored = self._choices.kernel is None or self._choices.noise is None
        alarm = self._monitor.alarm() if is_monitored else None
        if alarm and self._handle_alarm(alarm):
            self._pause = min(2 * self._pause, 8 * self._memory.size)
            self._retune(self._choices)
        elif self._seen >= self._due:
            self._retune(self._choices)

    def _handle_alarm(self, alarm: Alarm) -> bool:
        """Shifts the level if that is enough. True if the model should retune now."""
        if self._seen - self._alarmed_at > max(2 * WINDOW, self._pause):
            self._pause = _FIRST_PAUSE
        self._alarmed_at, change = self._seen, self._seen - alarm.rows
        if alarm.shift is not None and self._function_changed(change, alarm.size):
            self._shift_level(change, alarm.shift * self.tuning.y_scale)
            return False
        if self._seen - self._tuned_at < self._pause:
            return False
        if alarm.rows:
            self._change, self._change_size = change, alarm.size
        return True

    def _function_changed(self, change: int, size: float) -> bool:
        """Whether the rows since `change` are like earlier ones, in each column and in f(x)."""
        if change <= self._memory.first:
            return False
        rows, numbers = self._memory.rows()
        sample, sampled = self._history.rows()
        older, newer = (
            np.c_[x, self.learner.predict(self.tuning.warp(x))]
            for x in (sample.x[sampled < change], rows.x[numbers >= change])
        )
        return same_inputs(older, newer, size)

    def _shift_level(self, change: int, shift: Array) -> None:
        self._memory.shift_before(change, shift)
        self.tuning = replace(self.tuning, y_mean=self.tuning.y_mean + shift)
        self._monitor.clear()

    def _retune(self, choices: Choices) -> None:
        """Fits the memory again, or only its rows since a change if they do better alone."""
        rows, numbers = self._memory.rows()
        change = 0 if self._change is None else int(numbers.searchsorted(self._change))
        choices = with_time_column(choices, rows.x)
        limit, novelty = self._recipe.limit(streaming=True), self._recipe.novelty
        solution = solve(rows, choices, limit, novelty, change)
        errors, variances = solution.errors(rows)
        forgets = False
        if self._change is not None and self._function_changed(self._change, self._change_size):
            newer = rows.take(slice(change, None))
            fresh = solve(newer, choices, limit, novelty)
            if forgets := better_alone(fresh, errors[change:] * solution.ridge.tuning.y_scale):
                rows, solution, (errors, variances) = newer, fresh, fresh.errors(newer)

        ridge: Ridge | None = solution.ridge
        if not (forgets or self._memory.complete):
            ridge = self._with_dropped_rows(solution, rows, numbers)
        if ridge:
            learner = self._recipe.learner(self._recipe.pruned(ridge), ridge.tuning.scaled(rows))
            self.tuning, self.learner = ridge.tuning, learner
            self._is_too_small = False
            self._monitor = self._monitor_of(errors[-WINDOW:], variances[-WINDOW:])
        if forgets and self._change is not None:
            self._memory.forget_before(self._change)
            self._change = None
        self._tuned_at = self._seen
        self._schedule_retuning()

    def _with_dropped_rows(self, solution: Solution, rows: Rows, numbers: Indices) -> Ridge | None:
        """None if the present model, which has seen more rows, is tuned about as well.

        Otherwise the sampled older rows stand in for all that are gone: if the present model fits
        them, they take its values as their targets, and the weight of the rows they stand for.
        """
        tuning, kept = solution.ridge.tuning, rows.take(np.sort(solution.used))
        if tuning.log_likelihood(kept) < self.tuning.log_likelihood(kept) + _MIN_REBUILD_GAIN:
            return None
        recent = max(self._seen - self._memory.size, self._memory.first)
        older = numbers[solution.used] < min(recent, self._change or recent)
        x, y, weights = solution.ridge.rows
        old = self.learner.predict(self.tuning.warp(rows.x[solution.used[older]]))
        old = (old * self.tuning.y_scale + self.tuning.y_mean - tuning.y_mean) / tuning.y_scale
        old_error, new_error = (
            np.sum(e**2, axis=0) for e in (y[older] - old, solution.ridge.errors[older])
        )
        if np.any(old_error >= 1.05 * new_error):
            return solution.ridge
        stood_for = numbers[solution.used[older]].max() + 1 - self._memory.first
        y, weights = y.copy(), np.where(older, weights * stood_for / older.sum(), weights)
        y[older] = old
        return Ridge(solution.ridge.dictionary, Rows(x, y, weights), tuning)

    def _schedule_retuning(self) -> None:
        count, choices = self._seen - self._memory.first, self._choices
        if choices is None:
            return
        self._due = self._seen + (count if count < choices.tuning_size else 3 * count)
        if choices.kernel is not None and choices.noise is not None:
            # Only the targets' scale is left to find.
            is_scaling = choices.normalize_y and count < choices.tuning_size
            self._due = min(self._due, choices.tuning_size) if is_scaling else math.inf
        if self._change is not None and self._seen - self._change >= self._memory.size:
            self._change = None
        if self._change is not None:  # look again when there is more to go by
            wait = max(3 * (self._seen - self._change), self._pause)
            self._due = min(self._due, self._seen + wait)
