"""Behaviour cloning: a policy that acts as a controller did, with the memory that this needs."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.control.fixed_policy import FixedPolicy
from klrl.kernels import RBF
from klrl.models.memory import MAX_TAPS, Tap, TapMemory
from klrl.models.regression import OutputGPs
from klrl.models.replay import Replay
from klrl.models.settings import UNDER_FEEDBACK
from klrl.parts.bounds import ActionBounds

# A PI controller is u = K·e + (the exponential mean of u over its integral time).
_LOG_SPANS = np.log([1, 4, 12, 35, 100, 400])
_ROUNDING = 1e-3  # in halves of the actions' range
# The share of the actions that a linear law must give to within that rounding. A clone that will
# act on the plant must also have the controller's rare rules, such as an override.
_MATCHED_SHARE, _MATCHED_SHARE_TO_ACT = 0.8, 1.0
_ROWS_PER_SLOPE = 10
_WORTHWHILE = 0.95  # of the error without them, for taps to be kept
_LEAST_EXPLAINED = 0.1  # of the variance of a log's actions, if a controller made it
_LEAST_EXPLAINED_IF_HELD = 0.5
_AMPLE_STEPS = 200  # with fewer, the observations must explain more than that


def clone_controller(
    replay: Replay,
    rows: NDArray[np.intp],
    bounds: ActionBounds | None,
    rng: np.random.Generator,
    *,
    will_act: bool = False,
) -> tuple[FixedPolicy, Array]:
    """The clone, and its root mean square error for each action on held-out steps."""
    memory = _controller_memory(replay, rows, bounds)
    states, actions = replay.remembered(memory)[0][rows], replay.actions[rows]
    share = _MATCHED_SHARE_TO_ACT if will_act else _MATCHED_SHARE
    if not (exact := bounds and _linear_clone(states, actions, bounds, share)):
        fit = _regression(states, actions, rng)
    function, errors = exact or (fit.merged(states, UNDER_FEEDBACK.model_size, rng), fit.errors)
    ends = np.stack([replay.scales.low, replay.scales.high])
    ends[:, replay.scales.drifting] = [[-np.inf], [np.inf]]
    return FixedPolicy(function, memory.limited_to(ends)), errors


def _linear_clone(
    states: Array, actions: Array, bounds: ActionBounds, share: float
) -> tuple[_core.KernelFunction, Array] | None:
    """A linear law and its errors, if one gives this share of the actions.

    A GP would fit those steps as well, but could be far off at other setpoints.
    """
    width, centre = states.shape[1], states.mean(axis=0)
    is_free = (actions > bounds.low) & (actions < bounds.high)
    if is_free.sum(axis=0).min() < _ROWS_PER_SLOPE * width:
        return None
    pairs = zip(is_free.T, actions.T, strict=True)
    slopes = np.column_stack([_robust_fit(states[free], each[free])[1] for free, each in pairs])
    moves = _core.matmul(states - centre, slopes)
    offset = np.nanmedian(np.where(is_free, actions - moves, np.nan), axis=0)
    misses = np.abs(bounds.clip(offset + moves) - actions)
    if (np.quantile(misses, share, axis=0) > _ROUNDING * bounds.unit).any():
        return None
    nothing = np.empty((0, width)), np.empty((0, len(offset)))
    scaler = _core.Scaler(centre, np.ones((1, width)))
    function = _core.KernelFunction(RBF().native, scaler, *nothing, offset, slopes)
    return function, np.sqrt(np.square(misses).mean(axis=0))


def with_gain(clone: FixedPolicy, factor: float) -> FixedPolicy:
    """u₀ + factor·(u − u₀), where u₀ is the actions' exponential mean, or else their usual value.

    For a PI or PID controller, that multiplies all of its gains.
    """
    function, memory = clone.function, clone.memory
    offset, slopes = function.offset.copy(), factor * function.slopes
    rest = function(function.scaler.centre[None])[0]
    for row, tap in enumerate(memory.taps, memory.observed):
        if tap.source == "action":
            rest[tap.column] = function.scaler.centre[row]
            slopes[row, tap.column] += 1 - factor
    scaled = _core.KernelFunction(
        function.kernel,
        function.scaler,
        function.points,
        factor * function.coefficients,
        rest + factor * (offset - rest),
        slopes,
    )
    return replace(clone, function=scaled)


def is_feedback(
    replay: Replay, rows: NDArray[np.intp], clone_errors: Array, rng: np.random.Generator
) -> bool:
    """Whether a controller chose these actions, as against chance or an open-loop test."""
    actions = replay.actions[rows]
    if not (varies := np.ptp(actions, axis=0) > 0).any():
        return True

    def unexplained(errors: Array) -> float:
        return float(np.square(errors[varies] / actions[:, varies].std(axis=0)).mean())

    if unexplained(clone_errors) > min(1 - _LEAST_EXPLAINED, len(rows) / _AMPLE_STEPS):
        return False
    # A plant follows a held input, so there too the observations give the actions away. But they
    # add nothing to the earlier actions (Granger's test).
    later = rows[rows >= 2]
    later = later[replay.chained[later - 1] & replay.chained[later - 2]]
    if len(later) < _AMPLE_STEPS:
        return True
    past = np.hstack([replay.actions[later - 1], replay.actions[later - 2]])
    seen = np.hstack([past, replay.states[later], replay.states[later] - replay.states[later - 1]])
    blind, seeing = (
        unexplained(_regression(x, replay.actions[later], rng).errors) for x in (past, seen)
    )
    # Held actions change at few steps, so there chance alone can explain much. Otherwise any gain
    # counts, as a needless deferral is safer than exploring beside a real controller.
    is_held = (replay.actions[later] == replay.actions[later - 1]).mean() > 0.5
    needed = _LEAST_EXPLAINED_IF_HELD if is_held else 0
    return min(unexplained(clone_errors), seeing) < (1 - needed) * blind


def _regression(x: Array, actions: Array, rng: np.random.Generator) -> OutputGPs:
    return OutputGPs.fit(None, x, actions, UNDER_FEEDBACK.model_size, UNDER_FEEDBACK, rng)


def _controller_memory(
    replay: Replay, rows: NDArray[np.intp], bounds: ActionBounds | None
) -> TapMemory:
    """The taps of a P, PI or PID controller, whichever fits the actions."""
    observed = replay.states.shape[1]
    actions = replay.actions[rows]
    mean, width = actions.mean(axis=0), actions.shape[1]
    if not bounds or observed + width > MAX_TAPS:
        return TapMemory(observed, mean)
    # A saturated action does not show what was asked for.
    unit, is_free = bounds.unit, (actions > bounds.low) & (actions < bounds.high)
    is_free[:, is_free.sum(axis=0) < _ROWS_PER_SLOPE * observed] = True

    def states_of(taps: list[Tap], rest: Array) -> Array:
        return replay.remembered(TapMemory(observed, rest, taps))[0][rows]

    def linear_fit(column: int, taps: list[Tap]) -> tuple[float, float]:
        """The median error in one action, and its mean before an episode that best fits the start.

        The first tap, if there is one, is that action's exponential mean.
        """
        x, free = states_of(taps, mean), is_free[:, column]
        if taps:  # how that mean responds to its initial value, which is fitted too
            x = np.c_[x, (states_of(taps[:1], mean + 1)[:, observed] - x[:, observed])]
        error, slopes = _robust_fit(x[free], actions[free, column])
        shift = slopes[-1] / max(slopes[observed], 0.5) if taps else 0.0
        return error / unit[column] + 1e-6, mean[column] + shift

    def with_integral(column: int, derivative: list[Tap]) -> list[Tap]:
        """Adds the action's exponential mean, over the span that fits best."""

        def taps_at(log_span: float) -> list[Tap]:
            return [Tap("action", column, 0, math.exp(log_span)), *derivative]

        return taps_at(_best_log_span(lambda log_span: linear_fit(column, taps_at(log_span))[0]))

    every: list[Tap] = []
    rest, changes = mean.copy(), [Tap("change", column, 1) for column in range(observed)]
    for column in range(width):
        taps: list[Tap] = []
        error = linear_fit(column, taps)[0]
        for derivative in ([], changes):
            if error > _ROUNDING:
                tried = with_integral(column, derivative)
                tried_error, tried_rest = linear_fit(column, tried)
                if tried_error < _WORTHWHILE * error - _ROUNDING:
                    taps, error, rest[column] = tried, tried_error, tried_rest
        every += taps
    return TapMemory(observed, rest).extended(every)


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
