"""Finds a `Metric`, by the exact evidence for few rows, and the sparse for many."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl.gp.global_part import GlobalPart, spanning_rows
from klrl.gp.metric import MAX_MIXED_COLUMNS, Metric, MetricLoss
from klrl.gp.rows import Rows

MOVED_POINTS = 150  # the most whose positions are learned
_TUNING_ROWS = 8000
_PLAIN_EVALUATIONS, _MIXED_EVALUATIONS = 12, 40  # of the exact evidence
_SPARSE_EVALUATIONS, _WARM_EVALUATIONS = 80, 20
_STEPS_PER_CHECK, _PATIENCE = 10, 2  # of the error on held-out rows
# The weight of the variance that the points leave unexplained, beside a local part. With none, the
# mean can swing far out between the rows. With all of it, the points resolve less.
_TRACE = 0.2
_LONG_LENGTHS = (10.0, 30.0, 100.0)  # Columns with longer lengths are tried without.
_UNUSED_LENGTH, _UNUSED_VARIANCE = 1e6, 1e-12


def first_metric(lengths: Array, variance: float, noise: float) -> Metric:
    """With no mixing, and a small linear term."""
    d = len(lengths)
    return Metric(variance, noise, np.full(d + 1, 0.1 / d), lengths, np.zeros((d, d)))


def cautious(start: Metric, *, fixed_noise: bool, weights: Array) -> Metric:
    """A start for many rows from a tuning on few, which may have given up columns too soon."""
    lengths = np.minimum(start.lengths, 1.5 * math.sqrt(len(start.lengths)))
    noise = start.noise if fixed_noise else 0.05 * float(weights.mean())
    return replace(start, lengths=lengths, variance=0.5, noise=noise)


def exact_metric(rows: Rows, start: Metric, *, fixed_noise: bool) -> Metric:
    """By Akaike's rule, the columns are mixed only if that gains more than it has parameters."""

    def best(start: Metric, evaluations: int, *, mixed: bool) -> tuple[Metric, float]:
        loss = MetricLoss(start, rows, trace=0.0, fixed_noise=fixed_noise, mixed=mixed)
        return [(start, math.inf), *loss.descend(evaluations)][-1]

    start = replace(start, points=None)
    if start.mixing.any():
        return best(start, _WARM_EVALUATIONS, mixed=True)[0]
    plain, plain_loss = best(start, _PLAIN_EVALUATIONS, mixed=False)
    d = len(plain.lengths)
    if not 1 < d <= MAX_MIXED_COLUMNS:
        return _without_unused_columns(rows, plain)
    needed = plain_loss - d * (d + 1) / 2
    mixed, mixed_loss = best(plain, _WARM_EVALUATIONS, mixed=True)
    # Only a climb that has come half way is worth finishing.
    if mixed_loss < (plain_loss + needed) / 2:
        mixed, mixed_loss = best(mixed, _MIXED_EVALUATIONS, mixed=True)
    return mixed if mixed_loss < needed else _without_unused_columns(rows, plain)


def _without_unused_columns(rows: Rows, metric: Metric) -> Metric:
    """Leaves out the columns with long lengths, if that loses no likelihood.

    Each would add a little error, and the climb is too flat there to remove them.
    """
    likelihood = metric.log_likelihood(rows)
    for limit in _LONG_LENGTHS:
        if (unused := metric.lengths > limit).any():
            lengths = np.where(unused, _UNUSED_LENGTH, metric.lengths)
            linear = np.where(np.r_[unused, False], _UNUSED_VARIANCE, metric.linear)
            fewer = replace(metric, lengths=lengths, linear=linear)
            if fewer.log_likelihood(rows) >= likelihood:
                return fewer
    return metric


def unused_columns(metric: Metric) -> Mask:
    unused: Mask = metric.lengths == _UNUSED_LENGTH
    return unused


def with_every_column(metric: Metric) -> Metric:
    """A start from which more rows can find a use for the columns that were left out."""
    unused, d = unused_columns(metric), len(metric.lengths)
    return replace(
        metric,
        lengths=np.where(unused, _LONG_LENGTHS[0], metric.lengths),
        linear=np.where(np.r_[unused, False], 0.1 / d, metric.linear),
    )


def sparse_metric(
    rows: Rows,
    start: Metric,
    size: int,
    held_out: int,
    *,
    fixed_noise: bool,
    is_warm: bool,
    report: Callable[[float], None],
) -> Metric:
    """With at most `size` points, for rows in random order.

    With no rows `held_out` it climbs the variational bound, which cannot overfit. Otherwise it
    weighs the bound's trace term less, which leaves the fine detail to a local part, and stops when
    the error on the first `held_out` rows no longer falls.
    """
    held, tuning = rows.take(slice(held_out)), rows.take(slice(held_out, held_out + _TUNING_ROWS))

    def chosen_points(metric: Metric, count: int) -> Array:
        x = rows.x[held_out : held_out + 4 * count]
        return x[spanning_rows(metric.kernel, _core.matmul(x, metric.matrix), count)]

    def held_out_error(metric: Metric) -> float:
        errors = GlobalPart.from_metric(tuning, metric).means(held.x) - held.y[:, 0]
        return float(np.average(errors**2, weights=held.weights))

    evaluations = _WARM_EVALUATIONS if is_warm else _SPARSE_EVALUATIONS
    if start.points is not None:  # They were fitted to nearly these rows already.
        evaluations //= 2
    points = chosen_points(start, min(size, MOVED_POINTS)) if start.points is None else start.points
    best = latest = start = replace(start, points=points[:MOVED_POINTS])
    loss = MetricLoss(start, tuning, trace=_TRACE if held_out else 1.0, fixed_noise=fixed_noise)
    lowest, misses = math.inf, 0
    for step, (latest, _) in enumerate(loss.descend(evaluations), 1):
        report(step / evaluations)
        if held_out and step % _STEPS_PER_CHECK == 0:
            error, misses = held_out_error(latest), misses + 1
            if error < lowest:
                best, lowest, misses = latest, error, 0
            if misses == _PATIENCE:
                break
    if not held_out or held_out_error(latest) < lowest:
        best = latest
    if size > MOVED_POINTS and best.points is not None:
        more = chosen_points(best, size - len(best.points))
        best = replace(best, points=np.vstack([best.points, more]))
    return best
