"""Fits one output of a batch GP: its scaling, its global and local parts, and its intervals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.calibration import VarianceScale, calibrate
from klrl.gp.global_part import GlobalPart, LeftOut, spanning_rows
from klrl.gp.local_part import LocalPart
from klrl.gp.local_tuning import tune_local_kernel
from klrl.gp.metric import Metric
from klrl.gp.metric_search import MOVED_POINTS, cautious, exact_metric, first_metric, sparse_metric
from klrl.gp.outliers import fit_without_outliers
from klrl.gp.output_model import OutputModel, Scaling
from klrl.gp.rows import Mask, Rows, column_spreads
from klrl.gp.tuning import (
    Choices,
    Tuning,
    search_lengths,
    target_scales,
    tune,
    with_additive_kernel,
)
from klrl.gp.warp import Warp
from klrl.kernels import Kernel, Matern

# The most rows for the exact GP: with a metric, which takes dozens of factorisations, and without.
_METRIC_ROWS, _EXACT_ROWS = 1500, 5000
_EXACT_ALLOWANCE = 1.03  # The sparse GP must beat the exact one's squared error by this factor.
_FIXED_POINTS = 500  # of a kernel whose points cannot be moved
_HELD_OUT_ROWS = 4000
_ROUGH_ROWS = 20_000
_TUNING_SIZE = 1000
_MIN_LOCAL_ROWS = 30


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


class _Structure(NamedTuple):
    """What tuning finds: a `Metric`, or else a kernel of another form with its noise."""

    scaling: Scaling
    metric: Metric | None
    kernel: Kernel
    noise: float


class _Fit(NamedTuple):
    structure: _Structure
    rows: Rows
    """Scaled, and without the outliers."""
    part: GlobalPart
    left_out: LeftOut


def train(
    rows: Rows, settings: Settings, previous: OutputModel | None, report: Callable[[float], None]
) -> tuple[OutputModel, Mask]:
    """The model of rows in random order, and which it left out. `report` takes the share done.

    Between the sizes at which one is clearly right, both the exact and the sparse GP are fitted.
    """
    n = len(rows.x)
    may_be_exact = n <= min(_EXACT_ROWS, settings.max_size or n)
    is_exact = may_be_exact and (n <= _METRIC_ROWS or settings.kernel is not None)
    if is_exact and settings.kernel is not None and settings.noise is not None:
        part, scaling = GlobalPart(rows, settings.kernel, settings.noise, None), _unscaled(rows)
        return OutputModel(scaling, None, part, None, 0.0, VarianceScale()), np.zeros(n, bool)
    best = _Training(rows, settings, previous, report, is_exact=is_exact).run()
    if may_be_exact and not is_exact and (not previous or previous.global_part.is_exact):
        exact = _Training(rows, settings, None, lambda _: None, is_exact=True).run()
        checked = np.flatnonzero(~(best.outliers | exact.outliers)[: len(best.errors)])
        sparse_error, exact_error = (
            np.sum(each.errors[checked] ** 2 * rows.weights[checked]) for each in (best, exact)
        )
        best = exact if exact_error < _EXACT_ALLOWANCE * sparse_error else best
    return best.model, best.outliers


class _Result(NamedTuple):
    model: OutputModel
    outliers: Mask
    errors: Array
    """Leave-one-out, of the first rows, in the units of y. They are 0 for the outliers."""


class _Training:
    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        previous: OutputModel | None,
        report: Callable[[float], None],
        *,
        is_exact: bool,
    ) -> None:
        self._rows, self._settings, self._report, n = rows, settings, report, len(rows.x)
        self._previous, self._is_exact = previous, is_exact
        self._has_local = settings.neighbours > 0 and n >= _MIN_LOCAL_ROWS
        # The rows that tune and check the local part. A metric's points are not fitted to them.
        self._checked = n if is_exact else min(n // 4 + 1, _HELD_OUT_ROWS)
        self._structure: _Structure | None = None

    def run(self) -> _Result:
        settings = self._settings
        mode = settings.outliers if settings.noise is None else "keep"
        fit, outliers = fit_without_outliers(self._rows, self._fit_global, mode)
        self._report(0.7)
        model, errors = self._completed(fit)
        if not self._is_exact and fit.structure.metric and not self._previous:
            model, errors = self._or_additive(fit, self._rows.take(~outliers), model, errors)
        checked = np.flatnonzero(~outliers)[: len(errors)]
        placed = np.zeros(checked[-1] + 1)
        placed[checked] = errors * model.scaling.y_scale
        return _Result(model, outliers, placed)

    def _fit_global(self, kept: Mask, retune: bool) -> tuple[_Fit, Array, Array, Array]:
        if retune or self._structure is None:
            self._structure = self._tuned(self._rows.take(kept))
        fit = self._solved(self._structure, self._rows.take(kept))
        scaling, part = fit.structure.scaling, fit.part
        x, y, weights = scaling.scaled(self._rows)
        errors, variances = (
            np.empty(len(x)),
            np.median(fit.left_out.variances * fit.rows.weights) / weights,
        )
        errors[kept], variances[kept] = fit.left_out.errors, fit.left_out.variances
        errors[~kept] = y[~kept, 0] - part.means(x[~kept])
        u = _core.matmul(x, _search_matrix(part, x))
        return fit, u, errors[:, None] * scaling.y_scale, variances[:, None] * scaling.y_scale**2

    def _choices(self, noise: float | None) -> Choices:
        settings, noises = self._settings, None if noise is None else np.array([noise])
        return Choices(
            settings.kernel,
            noises,
            False,
            _TUNING_SIZE,
            settings.seed,
            time_column=settings.time_column,
        )

    def _tuned(self, rows: Rows) -> _Structure:
        settings, plain = self._settings, _unscaled(rows)
        if settings.kernel is not None:
            noise = tune(rows, self._choices(settings.noise)).noises[0]
            return _Structure(plain, None, settings.kernel, float(noise))

        (y_mean,), (y_scale,) = target_scales(rows.y)
        plain = replace(plain, y_mean=float(y_mean), y_scale=float(y_scale))
        noise = None if settings.noise is None else settings.noise / y_scale**2
        # A large table's second tuning, after its outliers have changed, goes on from the first.
        previous = (None if self._is_exact else self._structure) or self._previous
        if previous and previous.metric:
            scaling = _standardising(replace(plain, warp=previous.scaling.warp), rows.x)
            start = _rescaled(previous.metric, previous.scaling, scaling)
            start = replace(start, noise=noise or start.noise)
            if not self._structure:  # New rows may lie where the earlier points are not.
                start = replace(start, points=None)
            return self._with_metric(rows, scaling, start, is_warm=True)

        sample = plain.scaled(rows.take(slice(_ROUGH_ROWS)))
        tuning = tune(sample, self._choices(noise), warp=settings.warp, rough=not self._is_exact)
        plain, kernel = replace(plain, warp=tuning.warp), tuning.kernel
        self._report(0.15)
        if not isinstance(kernel, Matern):
            return _Structure(plain, None, kernel, float(tuning.noises[0]))
        scaling = _standardising(plain, rows.x)
        lengths = np.asarray(kernel.length_scale) / scaling.spreads
        start = first_metric(lengths, kernel.variance, float(tuning.noises[0]))
        if not self._is_exact:
            start = cautious(start, fixed_noise=noise is not None, weights=rows.weights)
        return self._with_metric(rows, scaling, start, is_warm=False)

    def _with_metric(
        self, rows: Rows, scaling: Scaling, start: Metric, *, is_warm: bool
    ) -> _Structure:
        rows, fixed_noise = scaling.scaled(rows), self._settings.noise is not None
        if self._is_exact:
            is_small = len(rows.x) <= _METRIC_ROWS
            metric = exact_metric(rows, start, fixed_noise=fixed_noise) if is_small else start
        else:
            metric = sparse_metric(
                rows,
                start,
                self._settings.max_size or MOVED_POINTS,
                self._checked * self._has_local,
                fixed_noise=fixed_noise,
                is_warm=is_warm,
                report=lambda share: self._report(0.15 + 0.5 * share),
            )
        return _Structure(scaling, metric, metric.kernel, metric.noise)

    def _solved(self, structure: _Structure, rows: Rows) -> _Fit:
        scaling, metric, kernel, noise = structure
        rows = scaling.scaled(rows)
        if metric:
            part = GlobalPart.from_metric(rows, metric)
        else:
            size = self._settings.max_size or _FIXED_POINTS
            points = None if self._is_exact else rows.x[spanning_rows(kernel, rows.x, size)]
            part = GlobalPart(rows, kernel, noise, points)
        return _Fit(structure, rows, part, part.left_out(rows, self._checked))

    def _completed(self, fit: _Fit) -> tuple[OutputModel, Array]:
        """With the local part and calibration. Also gives the scaled leave-one-out errors."""
        part, checked = fit.part, np.arange(min(self._checked, len(fit.left_out.errors)))
        x, _, weights = fit.rows.take(checked)
        errors, variances = fit.left_out.errors[checked], fit.left_out.variances[checked]
        local, innovations, allowance = self._local_part(fit), None, 0.0
        if not part.is_exact:
            unexplained, latent = part.posterior.variances(*part.inputs(x)).T
            if local:
                allowance = float(unexplained.max())
            else:
                variances = variances + unexplained
        if local:
            near, (means, local_variances, innovations, *_) = local.predict_left_out(x)
            if part.is_exact:
                innovations = fit.left_out.pair_squares(near)
            if local.kernel:
                errors, variances = errors - means, latent + local_variances + local.noise / weights
        scale = VarianceScale()
        if self._settings.noise is None:
            scale = calibrate(errors / np.sqrt(variances), innovations)
            # The errors are too small by the parameters that were fitted to them, as in Akaike's
            # final prediction error.
            optimism = (
                1 + 2 * _parameter_count(fit.structure) / len(fit.left_out.errors) * part.is_exact
            )
            scale = scale.times(optimism)
        if local and not local.kernel and scale.weights is None:
            local = None
        model = OutputModel(
            fit.structure.scaling, fit.structure.metric, part, local, allowance, scale
        )
        return model, errors

    def _local_part(self, fit: _Fit) -> LocalPart | None:
        settings, part, x = self._settings, fit.part, fit.rows.x
        if not self._has_local:
            return None
        errors = fit.left_out.errors if part.is_exact else fit.rows.y[:, 0] - part.means(x)
        residuals, count = fit.rows._replace(y=errors[:, None]), settings.neighbours
        matrix = _search_matrix(part, x)
        if not part.is_exact:
            if settings.kernel is not None:
                return LocalPart(
                    residuals, part.kernel, part.noise, count, lengths=1 / matrix.diagonal()
                )
            noise = None if settings.noise is None else part.noise
            found = tune_local_kernel(residuals, matrix, self._checked, noise)
            if found:
                return LocalPart(residuals, found.kernel, found.noise, count, found.matrix)
        return LocalPart(
            residuals._replace(weights=1 / fit.left_out.variances), None, 1.0, count, matrix
        )

    def _or_additive(
        self, fit: _Fit, rows: Rows, model: OutputModel, errors: Array
    ) -> tuple[OutputModel, Array]:
        """An additive kernel's model in place of this one, if its leave-one-out error is lower."""
        d, noise, weights = rows.x.shape[1], fit.structure.noise, rows.weights[: len(errors)]
        error = float(np.average(errors**2, weights=weights))
        plain = replace(model.scaling, centre=np.zeros(d), spreads=np.ones(d))
        kernel = Matern(model.scaling.spreads * math.sqrt(d))
        start = Tuning(Warp(), kernel, [np.arange(1)], np.array([noise]), np.zeros(1), np.ones(1))
        choices = self._choices(None if self._settings.noise is None else noise)
        found = with_additive_kernel(
            plain.scaled(rows.take(slice(_ROUGH_ROWS))), start, choices, error
        )
        if found is start:
            return model, errors
        structure = _Structure(plain, None, found.kernel, float(found.noises[0]))
        additive = self._completed(self._solved(structure, rows))
        return (
            additive if np.average(additive[1] ** 2, weights=weights) < error else (model, errors)
        )


def _parameter_count(structure: _Structure) -> int:
    if structure.metric is None:
        return len(structure.kernel._vector()) + 1
    d = len(structure.metric.lengths)
    return 2 + (d * (d + 1) // 2 if structure.metric.mixing.any() else d)


def _search_matrix(part: GlobalPart, x: Array) -> Array:
    """The metric in which the global part finds rows alike."""
    if part.matrix is not None:
        return part.matrix
    return np.diag(1 / search_lengths(part.kernel, x[:_ROUGH_ROWS]))


def _unscaled(rows: Rows) -> Scaling:
    d = rows.x.shape[1]
    return Scaling(Warp(), np.zeros(d), np.ones(d), 0.0, 1.0)


def _standardising(scaling: Scaling, x: Array) -> Scaling:
    warped = scaling.warp(x[:_ROUGH_ROWS])
    return replace(
        scaling, centre=_core.ColumnScales(warped).centre, spreads=column_spreads(warped)
    )


def _rescaled(metric: Metric, old: Scaling, new: Scaling) -> Metric:
    """The same kernel and noise, for rows that are scaled anew."""
    factor = (old.y_scale / new.y_scale) ** 2
    lengths = metric.lengths * old.spreads / new.spreads
    return replace(
        metric, variance=metric.variance * factor, noise=metric.noise * factor, lengths=lengths
    )
