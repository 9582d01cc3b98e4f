"""Chooses which past values each output reads: a run of lags for each column of the record."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl.models.identification.fitting import Hypothesis, linearise, one_step
from klrl.models.identification.narx import Narx
from klrl.models.identification.record import Record

_LONGEST_RUN = 12
_PARAMETER_COST = 1.0  # Each must lower the loss by this much, which is Akaike's criterion.
_DELAY_COST = 3.5  # A delay of d steps costs this times √d, as it is the best of many.
_SWEEPS = 3


def blank(record: Record) -> Hypothesis:
    """A model in which nothing moves."""
    p = record.outputs
    model = Narx(
        record.trace.actions.shape[1],
        0,
        record.columns,
        np.zeros(1, np.intc),
        record.centre,
        record.unit,
        record.seen,
        constants=np.zeros(p),
        weights=np.zeros((p, 1)),
        metrics=np.zeros((p, 0, 0)),
        locations=np.zeros((p, 0, 0)),
        coefficients=np.zeros((p, 0)),
        trends=np.zeros((p, 0)),
        gains=np.zeros((p, 2)),
        persistence=np.zeros(p),
        noise=np.ones(p),
    )
    return with_lags(model, np.zeros((p, 1, model.row_size), bool), 1)


def lag_costs(guess: Hypothesis) -> float:
    delays = guess.lags_read.argmax(axis=1)
    return float(_PARAMETER_COST * guess.is_free.sum() + _DELAY_COST * np.sqrt(delays).sum())


def with_order(guess: Hypothesis, order: int) -> Hypothesis:
    return with_lags(guess.model, guess.lags_read, order)


def with_lags(model: Narx, is_read: Mask, order: int) -> Hypothesis:
    """A linear model that reads these lags, and `order` lags of each output's own past."""
    p, depth = model.outputs, max(is_read.shape[1], model.depth, order)
    is_read, weights = _deepened(is_read, depth), _deepened(model.by_lag(model.weights), depth)
    is_read[:, order:, :p] = False
    is_read[range(p), :order, range(p)] = True
    cells = np.flatnonzero(is_read.any(axis=0)).astype(np.intc)
    is_used = is_read.reshape(p, -1)[:, cells]
    gains = np.column_stack([_deepened(model.gains[:, :-1], order), model.gains[:, -1]])
    model = replace(
        model,
        gp_inputs=0,
        cells=cells,
        weights=weights.reshape(p, -1)[:, cells] * is_used,
        metrics=np.zeros((p, 0, 0)),
        locations=np.zeros((p, 0, 0)),
        coefficients=np.zeros((p, 0)),
        trends=np.zeros((p, 0)),
        gains=gains,
    )
    return Hypothesis(model, np.c_[is_used, np.ones((p, order + 3), bool)], np.ones(p))


def with_best_lags(guess: Hypothesis, record: Record, depth: int, max_delay: int) -> Hypothesis:
    """Linearises the loss in the weights of every lag, and picks the best runs in that quadratic.

    The errors have been through the model's filter, so this weighs the lags as a full fit would.
    """
    model, was_read = guess.model, guess.lags_read
    p, order, depth = model.outputs, model.order, max(depth, model.depth)
    wide = with_lags(model, np.ones((p, depth, model.row_size), bool), order)
    record = record.counting(record.ages >= depth)
    errors = one_step(wide.model, record).errors

    table, cells = wide.model.parameters, wide.model.cells
    series = cells % model.row_size
    is_used = wide.is_free.copy()
    is_used[:, : len(cells)] = _deepened(was_read, depth).reshape(p, -1)[:, cells]
    for j in range(p):
        is_own = wide.is_free & (np.arange(p) == j)[:, None]
        hessian, descent = linearise(replace(wide, is_free=is_own), record, errors)
        if not np.isfinite(hessian).all():  # The filter diverged, and says nothing of the lags.
            continue
        curvature = hessian + np.diag(1e-11 * hessian.diagonal())
        pull = descent + (curvature * table[j]).sum(axis=1)
        for _ in range(_SWEEPS):
            before = is_used[j].copy()
            for column in np.setdiff1d(series, j)[::-1]:
                places = np.flatnonzero(series == column)
                latest_start = 0 if column < p else max_delay
                is_used[j, places] = False
                is_used[j, _best_run(curvature, pull, is_used[j], places, latest_start)] = True
            if np.array_equal(before, is_used[j]):
                break
        # The weights start at the quadratic's minimum, for the filter as it is.
        moves = np.flatnonzero(is_used[j, : len(cells) + 1])
        table[j, : len(cells) + 1] = 0
        wanted = pull[moves] - (curvature[moves] * table[j]).sum(axis=1)
        table[j, moves] = _core.solve_general(curvature[moves][:, moves], wanted[:, None])[:, 0]

    is_read = np.zeros((p, depth * model.row_size), bool)
    is_read[:, cells] = is_used[:, : len(cells)]
    return with_lags(wide.model.with_parameters(table), is_read.reshape(p, depth, -1), order)


@np.errstate(over="ignore", invalid="ignore")  # Rounding can wreck the elimination of a long run.
def _best_run(
    curvature: Array, pull: Array, others: Mask, places: NDArray[np.intp], latest_start: int
) -> NDArray[np.intp]:
    """The run of `places` that lowers the loss most for its length, beside the `others`."""
    shared = curvature[others][:, places]
    fits = _core.solve_general(curvature[others][:, others], np.c_[shared, pull[others]])
    explained = _core.matmul(shared, fits, transpose_a=True)
    left, left_pull = (
        curvature[places][:, places] - explained[:, :-1],
        pull[places] - explained[:, -1],
    )
    floor = 1e-9 * curvature.diagonal()[places]

    # All the starts are eliminated together, one lag at a time. Lags past the end gain nothing.
    starts = np.arange(min(latest_start + 1, len(places)))
    runs = starts[:, None] + np.arange(min(_LONGEST_RUN, len(places)))
    is_real, runs = runs < len(places), runs.clip(max=len(places) - 1)
    blocks, pulls, gains = left[runs[:, :, None], runs[:, None]], left_pull[runs], []
    for lag in range(runs.shape[1]):
        pivots = np.maximum(blocks[:, lag, lag], 0) + floor[runs[:, lag]]
        gains.append(is_real[:, lag] * pulls[:, lag] ** 2 / pivots / 2 - _PARAMETER_COST)
        factors = blocks[:, lag] / pivots[:, None]
        pulls = pulls - factors * pulls[:, lag, None]
        blocks = blocks - factors[:, :, None] * blocks[:, None, lag]
    totals = np.cumsum(gains, axis=0).T - _DELAY_COST * np.sqrt(starts)[:, None]
    totals[~np.isfinite(totals)] = -np.inf
    start, last = np.unravel_index(totals.argmax(), totals.shape)
    return places[start : start + last + 1] if totals[start, last] > 0 else places[:0]


def _deepened(table: NDArray[Any], depth: int) -> NDArray[Any]:
    """A copy that is cut or padded with zeros to this many lags, which lie along axis 1."""
    deeper = np.zeros((len(table), depth, *table.shape[2:]), table.dtype)
    deeper[:, : table.shape[1]] = table[:, :depth]
    return deeper
