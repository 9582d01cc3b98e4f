"""Finds the observed values that nothing of interest depends on, by held-out likelihood.

Each value's change, the reward and the endings get their *parents* by forward selection. A value
matters if actions reach it, or if it reaches such a value, the reward or an ending.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.sparse.csgraph import shortest_path  # type: ignore[import-untyped]

from klrl import _core
from klrl._checks import Array
from klrl.agents.dyna.replay import Replay
from klrl.agents.dyna.surrogate import KERNEL
from klrl.parts.functions import even_sample, root_mean_square

_ROWS, _POINTS, _RIDGE, _LENGTH = 900, 40, 1e-2, 2.0
_FOLDS, _RUNS = 3, 9  # Long runs are held out, or any slow signal would pass for a clock.
_LEAST_GAIN = 0.04  # in log likelihood a step, for a parent
_NEGLIGIBLE = 0.02  # an error, in deviations of its target
_MOST_PARENTS, _CACHED_FITS = 6, 256
_TAIL = 0.03  # of the rows on each side, which are clipped so that impacts and jumps do not decide


def irrelevant_columns(replay: Replay) -> tuple[int, ...]:
    """None, if nothing is yet seen to matter."""
    rows = np.sort(np.flatnonzero(replay.sound)[even_sample(int(replay.sound.sum()), _ROWS)])
    states, reached, actions = replay.states[rows], replay.next_states[rows], replay.actions[rows]
    d, payoffs = states.shape[1], np.column_stack([replay.rewards, replay.terminated])[rows]
    inputs, changes = _standardised(np.hstack([states, actions])), _standardised(reached - states)
    parents = _parents(inputs, changes)
    paid = _parents(*map(_standardised, (np.hstack([reached, actions]), payoffs)))[:, :d].any(
        axis=0
    )

    depends = np.isfinite(shortest_path(parents[:, :d]))  # a row on a column
    is_controlled = depends[:, parents[:, d:].any(axis=1)].any(axis=1)
    if not (matters := depends[is_controlled | paid].any(axis=0)).any():
        return ()

    # A value may follow from many others at once, as a fingertip does from an arm's joints.
    left = np.hstack(
        [_held_out_misses(inputs[:, [j]], changes[:, [j]], _POINTS, _RIDGE) for j in range(d)]
    )
    causes = inputs[:, np.r_[matters, np.ones(actions.shape[1], bool)]]
    errors = [
        _held_out_misses(causes, left, 4 * _POINTS, ridge).std(axis=0)
        for ridge in (_RIDGE, _RIDGE / 100)
    ]
    matters |= np.minimum(*errors) < math.exp(-2 * _LEAST_GAIN) * left.std(axis=0)
    return tuple(np.flatnonzero(~matters).tolist())


def _parents(x: Array, y: Array) -> Array:
    """Targets × inputs: 1 for each input that raises the target's held-out likelihood."""

    @lru_cache(_CACHED_FITS)
    def misses_with(columns: tuple[int, ...]) -> Array:
        return _held_out_misses(x[:, list(columns)], y, _POINTS, _RIDGE)

    def log_likelihood(target: int, columns: tuple[int, ...]) -> float:
        """A step and less a constant, with the noise that fits best."""
        return -math.log(root_mean_square(misses_with(columns)[:, target]) + _NEGLIGIBLE)

    parents, usable = np.zeros((y.shape[1], x.shape[1])), np.flatnonzero(x.any(axis=0)).tolist()
    for target in np.flatnonzero(y.any(axis=0)).tolist():
        chosen: tuple[int, ...] = ()
        while len(chosen) < min(_MOST_PARENTS, len(usable)):
            # Two inputs may count only as a product, as a sine and a speed do.
            products = np.abs(_core.matmul(x * misses_with(chosen)[:, [target]], x, True))
            pair = np.unravel_index(np.triu(products, 1).argmax(), products.shape)
            additions = [[*map(int, pair)], *([each] for each in usable)]
            options = sorted({tuple(sorted({*chosen, *each})) for each in additions} - {chosen})
            worth = {
                each: log_likelihood(target, each) - _LEAST_GAIN * len(each)
                for each in (chosen, *options)
            }
            if (best := max(worth, key=worth.__getitem__)) == chosen:
                break
            chosen = best
        parents[target, list(chosen)] = 1
    return parents


def _held_out_misses(x: Array, y: Array, points: int, ridge: float) -> Array:
    inputs = x / (_LENGTH * math.sqrt(x.shape[1] or 1))
    near = KERNEL(inputs, inputs[even_sample(len(x), points)]) if x.size else inputs
    features, misses = np.hstack([near, inputs, np.ones((len(x), 1))]), np.empty_like(y)
    for held_out in np.arange(len(x)) * _RUNS // len(x) % _FOLDS == np.arange(_FOLDS)[:, None]:
        (regression := _core.Regression()).add(features[~held_out])
        regression.factorize(ridge)
        weights = regression.fit(features[~held_out], y[~held_out])
        misses[held_out] = _core.matmul(features[held_out], weights) - y[held_out]
    return misses


def _standardised(x: Array) -> Array:
    low, high = np.quantile(x, [_TAIL, 1 - _TAIL], axis=0)
    x = np.where(low < high, x.clip(low, high), x)
    varies = np.ptp(x, axis=0) > 0
    standard: Array = np.divide(x - x.mean(axis=0), x.std(axis=0), np.zeros_like(x), where=varies)
    return standard
