"""Behaviour cloning: a policy that acts as a controller did, with the memory that this needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.bounds import ActionBounds
from klrl.agents.dyna.replay import Replay
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.surrogate import constant_surrogate, refit
from klrl.agents.memory import MAX_TAPS, Memory, Tap

# A PI controller is u = K·e + (the exponential mean of u over its integral time).
_LOG_SPANS = np.log([1, 4, 12, 35, 100, 400])
_ROUNDING = 1e-3  # in halves of the actions' range
_WORTHWHILE = 0.95  # of the error without them, for taps to be kept
_MEDIAN_ERROR = 0.675  # of Gaussian noise, in σ


@dataclass(frozen=True)
class Clone(Stateful, saved_as="DynaClone"):
    _saved = entries("function", "memory", "rows", "spread", "dither", "explained")

    function: _core.KernelFunction
    memory: Memory
    rows: int  # that it was fitted to
    spread: Array  # the standard deviation of each action
    dither: float  # the σ of what nothing predicts in them, in spreads; or the share mispredicted
    explained: float  # the share of their variance, on held-out steps


def clone_controller(
    replay: Replay,
    rows: NDArray[np.intp],
    bounds: ActionBounds | None,
    settings: GPDynaSettings,
    rng: np.random.Generator,
) -> Clone:
    actions, unit = replay.actions[rows], bounds.unit if bounds else 1.0
    spread, width = actions.std(axis=0), actions.shape[1]
    memory, linear_error = _controller_memory(replay, rows, bounds)
    x = replay.remembered(memory)[0][rows]
    constant = constant_surrogate(x.shape[1], actions.mean(axis=0))
    fit = refit(constant, x, actions, settings.model_size, settings, rng)

    outputs = fit.function(x)
    misses = (bounds.clip(outputs) if bounds else outputs) - actions
    explained = 1 - np.square(fit.errors / unit).sum() / (np.square(spread / unit).sum() + 1e-9)
    if bounds:
        errors = np.minimum(np.median(np.abs(misses), axis=0), linear_error * unit) / _MEDIAN_ERROR
        dither = np.divide(errors, spread, np.zeros(width), where=np.ptp(actions, axis=0) > 0).min()
    else:
        dither = np.mean(outputs.argmax(axis=1) != actions.argmax(axis=1))
    return Clone(fit.function, memory, len(rows), spread, float(dither), float(explained))


def _controller_memory(
    replay: Replay, rows: NDArray[np.intp], bounds: ActionBounds | None
) -> tuple[Memory, float]:
    """The taps of a P, PI or PID controller, whichever fits the actions, and that fit's error."""
    observed = replay.states.shape[1]
    actions, unit = replay.actions[rows], bounds.unit if bounds else 1.0
    mean, width = actions.mean(axis=0), actions.shape[1]
    # A saturated action does not show what was asked for.
    is_free = (actions > bounds.low) & (actions < bounds.high) if bounds else actions >= 0
    is_free[:, is_free.sum(axis=0) < 10 * observed] = True

    def states_of(taps: list[Tap], rest: Array) -> Array:
        return replay.remembered(Memory(observed, rest, taps))[0][rows]

    def linear_fit(taps: list[Tap]) -> tuple[float, Array]:
        """The median error, and the mean action before an episode that best explains its start."""
        x = states_of(taps, mean)
        if taps:  # how each action's mean responds to its initial value, which is fitted too
            response = states_of(taps, mean + 1) - x
            x = np.hstack([x, response[:, observed : observed + width]])
        errors, shifts = np.zeros(width), np.zeros(width)
        for column, free in enumerate(is_free.T):
            errors[column], slopes = _robust_fit(x[free], actions[free, column])
            if taps:
                of_mean, of_response = slopes[observed + column], slopes[column - width]
                shifts[column] = of_response / max(of_mean, 0.5)
        return float(np.mean(errors / unit)) + 1e-6, mean + shifts

    def with_integral(derivative: list[Tap]) -> list[Tap]:
        """Adds the actions' exponential means, over the span that fits best."""

        def taps_at(log_span: float) -> list[Tap]:
            span = math.exp(log_span)
            return [Tap("action", column, 0, span) for column in range(width)] + derivative

        return taps_at(_best_log_span(lambda log_span: linear_fit(taps_at(log_span))[0]))

    taps: list[Tap] = []
    error, rest = linear_fit(taps)
    if bounds and observed + width <= MAX_TAPS:
        changes = [Tap("change", column, 1) for column in range(observed)]
        for tried in (with_integral([]), with_integral(changes)):
            tried_error, tried_rest = linear_fit(tried)
            if tried_error < _WORTHWHILE * error - _ROUNDING:
                taps, error, rest = tried, tried_error, tried_rest
    return Memory(observed, rest, taps), error


def _best_log_span(error_at: Callable[[float], float]) -> float:
    """The valley of an exact fit is narrow, so each of a few brackets is searched."""
    # Imported here, as it is slow to load and only cloning needs it.
    from scipy.optimize import minimize_scalar  # type: ignore[import-untyped]

    fits = [
        minimize_scalar(error_at, bounds=bracket, method="bounded", options={"xatol": 0.01})
        for bracket in pairwise(_LOG_SPANS)
    ]
    return float(min(fits, key=lambda fit: fit.fun).x)


def _robust_fit(x: Array, y: Array) -> tuple[float, Array]:
    """The median error and the slopes of a linear fit, rid of outliers by reweighting."""
    deviations = x.std(axis=0) + 1e-300
    features = np.c_[(x - x.mean(axis=0)) / deviations, np.ones(len(x))]
    weights = np.ones(len(x))
    for _ in range(3):
        regression = _core.Regression()
        regression.add(features, weights)
        regression.factorize(1e-9 * weights.sum())
        fit = regression.fit(features, y[:, None], weights)
        errors = np.abs(_core.matmul(features, fit)[:, 0] - y)
        weights = 1 / (1 + np.square(errors / (np.median(errors) + 1e-100)))
    return float(np.median(errors)), fit[:-1, 0] / deviations
