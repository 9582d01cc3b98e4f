"""Finds the observed values that nothing of interest depends on, by held-out likelihood.

Forward selection finds the *parents* of each value's change, of the reward and of termination:
the inputs that predict it. A value is relevant if it depends on the actions, or if such a value,
the reward or termination depends on it. Dependence may be indirect, through a chain of parents.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.sparse.csgraph import shortest_path  # type: ignore[import-untyped]

from klrl import _core
from klrl._checks import Array
from klrl.models.features import KERNEL
from klrl.models.replay import Replay
from klrl.parts.functions import even_sample, root_mean_square

_MAX_ROWS, _INDUCING_POINTS, _RIDGE, _LENGTH_SCALE = 900, 40, 1e-2, 2.0
# The folds are made of long contiguous blocks. With shuffled rows, any slowly changing input
# would identify the time, and so seem to predict the target.
_FOLDS, _BLOCKS = 3, 9
# A parent must raise the held-out log likelihood of a step by this much.
_MIN_GAIN = 0.04
# This is added to the error of a standardised target, so that gains on tiny errors do not count.
_ERROR_FLOOR = 0.02
# A few useless columns do little harm, and may be needed ones whose effect is hard to see.
_LEAST_FOUND, _LEAST_SHARE = 4, 0.5
_MAX_PARENTS, _CACHED_FITS = 6, 256
# This share of each tail is winsorized, so that impacts and jumps do not dominate the errors.
_TAIL = 0.03


def irrelevant_columns(replay: Replay) -> tuple[int, ...]:
    """The columns to ignore. There are none unless they are many, and some other is relevant."""
    if replay.states.shape[1] <= _LEAST_FOUND:
        return ()
    inliers = np.flatnonzero(replay.is_inlier)
    rows = np.sort(inliers[even_sample(len(inliers), _MAX_ROWS)])
    states, reached, actions = replay.states[rows], replay.next_states[rows], replay.actions[rows]
    d, outcomes = states.shape[1], np.column_stack([replay.rewards, replay.terminated])[rows]
    inputs, changes = _standardised(np.hstack([states, actions])), _standardised(reached - states)
    parents = _parents(inputs, changes)
    outcome_parents = _parents(
        _standardised(np.hstack([reached, actions])), _standardised(outcomes)
    )
    affects_outcome = outcome_parents[:, :d].any(axis=0)

    depends = np.isfinite(shortest_path(parents[:, :d]))  # [i, j] is whether i depends on j.
    is_controlled = depends[:, parents[:, d:].any(axis=1)].any(axis=1)
    if not (is_relevant := depends[is_controlled | affects_outcome].any(axis=0)).any():
        return ()

    # A value may follow from many others at once, as a fingertip does from an arm's joints.
    unexplained = np.hstack(
        [
            _held_out_residuals(inputs[:, [j]], changes[:, [j]], _INDUCING_POINTS, _RIDGE)
            for j in range(d)
        ]
    )
    causes = inputs[:, np.r_[is_relevant, np.ones(actions.shape[1], bool)]]
    errors = [
        _held_out_residuals(causes, unexplained, 4 * _INDUCING_POINTS, ridge).std(axis=0)
        for ridge in (_RIDGE, _RIDGE / 100)
    ]
    is_relevant |= np.minimum(*errors) < math.exp(-2 * _MIN_GAIN) * unexplained.std(axis=0)
    # A goal changes too seldom to show its worth, and a trend has been tested already.
    is_relevant[[*replay.held_columns, *replay.trends]] = True
    found = tuple(np.flatnonzero(~is_relevant).tolist())
    return found if len(found) >= max(_LEAST_FOUND, _LEAST_SHARE * d) else ()


def _parents(x: Array, y: Array) -> Array:
    """Shape (targets, inputs), with 1 where the input raises the target's held-out likelihood."""

    @lru_cache(_CACHED_FITS)
    def residuals_with(columns: tuple[int, ...]) -> Array:
        return _held_out_residuals(x[:, list(columns)], y, _INDUCING_POINTS, _RIDGE)

    def log_likelihood(target: int, columns: tuple[int, ...]) -> float:
        """The mean over steps, up to a constant, with the maximum-likelihood noise."""
        return -math.log(root_mean_square(residuals_with(columns)[:, target]) + _ERROR_FLOOR)

    parents, usable = np.zeros((y.shape[1], x.shape[1])), np.flatnonzero(x.any(axis=0)).tolist()
    for target in np.flatnonzero(y.any(axis=0)).tolist():
        chosen: tuple[int, ...] = ()
        while len(chosen) < min(_MAX_PARENTS, len(usable)):
            # Two inputs may count only as a product, as a sine and a speed do.
            products = np.abs(_core.matmul(x * residuals_with(chosen)[:, [target]], x, True))
            pair = np.unravel_index(np.triu(products, 1).argmax(), products.shape)
            additions = [[*map(int, pair)], *([each] for each in usable)]
            options = sorted({tuple(sorted({*chosen, *each})) for each in additions} - {chosen})
            scores = {
                each: log_likelihood(target, each) - _MIN_GAIN * len(each)
                for each in (chosen, *options)
            }
            if (best := max(scores, key=scores.__getitem__)) == chosen:
                break
            chosen = best
        parents[target, list(chosen)] = 1
    return parents


def _held_out_residuals(x: Array, y: Array, points: int, ridge: float) -> Array:
    inputs = x / (_LENGTH_SCALE * math.sqrt(x.shape[1] or 1))
    similarities = KERNEL(inputs, inputs[even_sample(len(x), points)]) if x.size else inputs
    features, residuals = np.hstack([similarities, inputs, np.ones((len(x), 1))]), np.empty_like(y)
    for held_out in np.arange(len(x)) * _BLOCKS // len(x) % _FOLDS == np.arange(_FOLDS)[:, None]:
        (regression := _core.Regression()).add(features[~held_out])
        regression.factorize(ridge)
        weights = regression.fit(features[~held_out], y[~held_out])
        residuals[held_out] = _core.matmul(features[held_out], weights) - y[held_out]
    return residuals


def _standardised(x: Array) -> Array:
    low, high = np.quantile(x, [_TAIL, 1 - _TAIL], axis=0)
    x = np.where(low < high, x.clip(low, high), x)
    varies = np.ptp(x, axis=0) > 0
    standard: Array = np.divide(x - x.mean(axis=0), x.std(axis=0), np.zeros_like(x), where=varies)
    return standard
