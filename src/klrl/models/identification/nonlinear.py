"""Adds a GP for each output, on what the linear part of a model leaves."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.gp.metric_search import first_metric, sparse_metric
from klrl.gp.rows import Rows
from klrl.models.identification.fitting import KERNEL, Hypothesis, fit_dynamics, one_step
from klrl.models.identification.record import Record

_POINTS = 50
_MAX_INPUTS = 16  # This is KLRL_MAX_GP_INPUTS in narx.h.
_METRIC_ROWS = 2000


def with_gp(
    guess: Hypothesis, record: Record, output_lags: int, input_lags: int, rng: np.random.Generator
) -> Hypothesis:
    """From a linear model. Each GP gets its metric and its points as in `klrl.GP`.

    It reads at most so many lags of each output, and of each other column.
    """
    model, states = guess.model, one_step(guess.model, record, keeps_states=True).states
    p, near, points = model.outputs, _near_cells(guess, output_lags, input_lags), _POINTS
    rows = rng.permutation(np.flatnonzero(record.is_counted & (record.ages >= model.depth)))
    rows = rows[:_METRIC_ROWS]
    if not len(rows):
        return guess
    before = states[rows - 1]
    linear = _core.matmul(before[:, model.cells], model.weights, transpose_b=True)
    left = record.rows[rows, :p] - before[:, :p] - linear

    n, x = len(near), before[:, near]
    metrics, locations = np.zeros((p, n, n)), np.zeros((p, points, n))
    is_used, variances = np.zeros((p, points), bool), np.ones(p)
    for j, targets in enumerate(left.T):
        spread = max(targets.std(), 1e-9)
        table = Rows(x, (targets - targets.mean())[:, None] / spread, np.ones(len(x)))
        start = first_metric(np.full(n, 1.5 * math.sqrt(n)), variance=0.5, noise=0.5)
        found = sparse_metric(
            table, start, points, 0, fixed_noise=False, is_warm=False, report=lambda _: None
        )
        assert found.points is not None
        count = len(found.points)
        metrics[j], locations[j, :count] = found.matrix.T, _core.matmul(found.points, found.matrix)
        is_used[j, :count], variances[j] = True, found.variance * spread**2

    cells = np.r_[near, np.setdiff1d(model.cells, near)].astype(np.intc)
    model = replace(
        model,
        gp_inputs=n,
        cells=cells,
        weights=_at_cells(model.by_lag(model.weights), cells),
        metrics=metrics,
        locations=locations,
        coefficients=np.zeros((p, points)),
        trends=np.zeros((p, n)),
    )
    is_read = _at_cells(guess.lags_read, cells)
    is_read[:, :n] = True
    is_free = np.c_[is_read, np.ones(p, bool), is_used, np.ones((p, model.order + 2), bool)]
    return fit_dynamics(Hypothesis(model, is_free, variances), record)


def with_trends(guess: Hypothesis, record: Record) -> Hypothesis:
    """Gives each GP its mean slope over the data, for use beyond them.

    A smooth GP can take over any share of the linear part. If it were flat beyond the data, what
    is left of that part could give an input's effect the wrong sign there.
    """
    if not (model := guess.model).points:
        return guess
    x = one_step(model, record, keeps_states=True).states[:, model.cells[: model.gp_inputs]]
    x, trends = x[:: len(x) // _METRIC_ROWS + 1], []
    for metric, locations, coefficients in zip(
        model.metrics, model.locations, model.coefficients, strict=True
    ):
        by_z = KERNEL.gradient(_core.matmul(x, metric, transpose_b=True), locations, coefficients)
        trends.append((by_z.mean(axis=0)[:, None] * metric).sum(axis=0))
    return replace(guess, model=replace(model, trends=np.array(trends)))


def _near_cells(guess: Hypothesis, output_lags: int, input_lags: int) -> NDArray[Any]:
    """The newest outputs, and the lags of each other column that have the largest weights."""
    model = guess.model
    p, size = model.outputs, model.row_size
    strengths: Array = (np.abs(model.by_lag(model.weights)) / model.noise[:, None, None]).max(
        axis=0
    )
    ranked = np.argsort(-strengths, axis=0, kind="stable")
    ranked[:, :p] = np.arange(model.depth)[:, None]
    cells = [
        ranked[rank, column] * size + column
        for rank in range(min(max(output_lags, input_lags), model.depth))
        for column in range(size)
        if rank < (output_lags if column < p else input_lags)
        and (rank == 0 or strengths[ranked[rank, column], column])
    ]
    return np.array(cells[:_MAX_INPUTS])


def _at_cells(by_lag: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any]:
    return by_lag.reshape(len(by_lag), -1)[:, cells]
