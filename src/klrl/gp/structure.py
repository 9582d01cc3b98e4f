"""Finds what a batch GP's global part is made from: its scaling, and a metric or a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.gp.metric import Metric
from klrl.gp.metric_search import (
    MOVED_POINTS,
    cautious,
    exact_metric,
    first_metric,
    sparse_metric,
    with_every_column,
)
from klrl.gp.output_model import Scaling
from klrl.gp.rows import Rows, column_spreads
from klrl.gp.tuning import Choices, Tuning, target_scales, tune, with_additive_kernel
from klrl.gp.warp import Warp
from klrl.kernels import Kernel, Matern

METRIC_ROWS = 1500  # the most for an exact GP's metric, which takes dozens of factorisations
SAMPLE_ROWS = 20_000  # on which scales, warps and starts are found
_TUNING_SIZE = 1000
_NOISE_ONLY = 0.9  # a share of the targets' variance


@dataclass(frozen=True)
class Settings(Stateful, saved_as="GPSettings"):
    """The checked arguments of `GP`."""

    _saved = entries(
        "kernel", "noise", "max_size", "neighbours", "outliers", "warp", "time_column", "seed"
    )

    kernel: Kernel | None
    noise: float | None
    max_size: int | None
    neighbours: int
    outliers: str
    warp: bool
    time_column: int | None
    seed: int


class Structure(NamedTuple):
    """What tuning finds: a `Metric`, or else a kernel of another form with its noise."""

    scaling: Scaling
    metric: Metric | None
    kernel: Kernel
    noise: float


@dataclass(frozen=True)
class Tuner:
    """For rows in random order. A sparse GP's points are not fitted to the first `held_out`."""

    settings: Settings
    is_exact: bool
    held_out: int
    report: Callable[[float], None]

    def structure(self, rows: Rows, previous: Structure | None) -> Structure:
        """It goes on from a `previous` metric, and from its points if it has any."""
        settings, plain = self.settings, unscaled(rows)
        if settings.kernel is not None:
            noise = tune(rows, self._choices(settings.noise)).noises[0]
            return Structure(plain, None, settings.kernel, float(noise))

        (y_mean,), (y_scale,) = target_scales(rows.y)
        spreads = np.where(np.ptp(rows.x, axis=0) > 0, 1.0, math.inf)
        plain = replace(plain, spreads=spreads, y_mean=float(y_mean), y_scale=float(y_scale))
        noise = None if settings.noise is None else settings.noise / y_scale**2
        # A metric says nothing of a column that has only now begun to vary.
        if previous and previous.metric and (_varies(previous.scaling) >= _varies(plain)).all():
            scaling = _standardising(replace(plain, warp=previous.scaling.warp), rows.x)
            start = rescaled(with_every_column(previous.metric), previous.scaling, scaling)
            start = replace(start, noise=noise or start.noise)
            return self._with_metric(rows, scaling, start, is_warm=True)

        sample = plain.scaled(rows.take(slice(SAMPLE_ROWS)))
        tuning = tune(sample, self._choices(noise), warp=settings.warp, rough=not self.is_exact)
        plain, kernel = replace(plain, warp=tuning.warp), tuning.kernel
        self.report(0.15)
        if not isinstance(kernel, Matern):
            return Structure(plain, None, kernel, float(tuning.noises[0]))
        scaling = _standardising(plain, rows.x)
        lengths = _rescaled_lengths(np.atleast_1d(kernel.length_scale), plain, scaling)
        start = first_metric(lengths, kernel.variance, float(tuning.noises[0]))
        if not self.is_exact:
            start = cautious(start, fixed_noise=noise is not None, weights=rows.weights)
        return self._with_metric(rows, scaling, start, is_warm=False)

    def _with_metric(
        self, rows: Rows, scaling: Scaling, start: Metric, *, is_warm: bool
    ) -> Structure:
        rows, fixed_noise = scaling.scaled(rows), self.settings.noise is not None
        if self.is_exact:
            # Where the kernel search found only noise, a further climb would only fit its spikes.
            has_signal = start.noise < _NOISE_ONLY * rows.weights.mean()
            is_refined = is_warm or (has_signal and len(rows.x) <= METRIC_ROWS)
            last = rows.take(slice(-METRIC_ROWS, None))  # The first rows judge it against others.
            metric = exact_metric(last, start, fixed_noise=fixed_noise) if is_refined else start
        else:
            metric = sparse_metric(
                rows,
                start,
                self.settings.max_size or MOVED_POINTS,
                self.held_out,
                fixed_noise=fixed_noise,
                is_warm=is_warm,
                report=lambda share: self.report(0.15 + 0.5 * share),
            )
        return Structure(scaling, metric, metric.kernel, metric.noise)

    def additive(self, rows: Rows, found: Structure, error: float) -> Structure | None:
        """An additive kernel, if it promises to beat the squared `error` of `found`."""
        scaling, d = found.scaling, rows.x.shape[1]
        choices = self._choices(None if self.settings.noise is None else found.noise)
        # The columns are not standardised, so that those of 0 and 1 can be told.
        plain = replace(
            scaling, centre=np.zeros(d), spreads=np.where(_varies(scaling), 1, math.inf)
        )
        sample = plain.scaled(rows.take(slice(SAMPLE_ROWS)))
        kernel, noises = Matern(column_spreads(sample.x) * math.sqrt(d)), np.array([found.noise])
        start = Tuning(Warp(), kernel, [np.arange(1)], noises, np.zeros(1), np.ones(1))
        best = with_additive_kernel(sample, start, choices, error / scaling.y_scale**2)
        return None if best is start else Structure(plain, None, best.kernel, float(best.noises[0]))

    def _choices(self, noise: float | None) -> Choices:
        settings, noises = self.settings, None if noise is None else np.array([noise])
        return Choices(
            settings.kernel,
            noises,
            False,
            _TUNING_SIZE,
            settings.seed,
            time_column=settings.time_column,
        )


def unscaled(rows: Rows) -> Scaling:
    d = rows.x.shape[1]
    return Scaling(Warp(), np.zeros(d), np.ones(d), 0.0, 1.0)


def _standardising(scaling: Scaling, x: Array) -> Scaling:
    warped = scaling.warp(x[:SAMPLE_ROWS])
    spreads = scaling.spreads * column_spreads(warped)
    return replace(scaling, centre=_core.ColumnScales(warped).centre, spreads=spreads)


def _varies(scaling: Scaling) -> Mask:
    return np.isfinite(scaling.spreads)


def _rescaled_lengths(lengths: Array, old: Scaling, new: Scaling) -> Array:
    """A column that either scaling ignores gets a usual length."""
    both, rescaled = _varies(old) & _varies(new), np.full(len(lengths), math.sqrt(len(lengths)))
    rescaled[both] = lengths[both] * old.spreads[both] / new.spreads[both]
    return rescaled


def rescaled(metric: Metric, old: Scaling, new: Scaling) -> Metric:
    """The same kernel and noise, for rows that are scaled anew."""
    factor = (old.y_scale / new.y_scale) ** 2
    lengths = _rescaled_lengths(metric.lengths, old, new)
    return replace(
        metric, variance=metric.variance * factor, noise=metric.noise * factor, lengths=lengths
    )
