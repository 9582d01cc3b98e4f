"""Fits one output of a batch GP: its scaling, then the global part, the local part and the intervals."""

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
from klrl.gp.global_part import GlobalPart, spanning_rows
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

# The most rows for the exact GP. Finding a metric takes dozens of factorisations, and not one.
EXACT_ROWS, EXACT_ROWS_GIVEN_KERNEL = 1500, 5000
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
    errors: Array
    variances: Array


class Training:
    """Of one output, on rows in random order. `report` takes the share of the work that is done."""

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        previous: OutputModel | None,
        report: Callable[[float], None],
    ) -> None:
        self._rows, self._settings, self._report = rows, settings, report
        n, is_given = len(rows.x), settings.kernel is not None
        limit = EXACT_ROWS_GIVEN_KERNEL if is_given else EXACT_ROWS
        self._is_exact = n <= min(limit, settings.max_size or n)
        self._has_local = settings.neighbours > 0 and n >= _MIN_LOCAL_ROWS
        # The rows that tune and check the local part. A metric's points are not fitted to them.
        self._checked = n if self._is_exact else min(n // 4 + 1, _HELD_OUT_ROWS)
        self._previous = previous
        self._structure: _Structure | None = None

    def run(self) -> tuple[OutputModel, Mask]:
        """The model, and which rows it left out as outliers."""
        settings = self._settings
        mode = settings.outliers if settings.noise is None else "keep"
        fit, outliers = fit_without_outliers(self._rows, self._fit_global, mode)
        self._report(0.7)
        model, error = self._completed(fit)
        if not self._is_exact and fit.structure.metric and not self._previous:
            model = self._or_additive(fit, self._rows.take(~outliers), model, error)
        return model, outliers

    def _fit_global(self, kept: Mask, retune: bool) -> tuple[_Fit, Array, Array, Array]:
        if retune or self._structure is None:
            self._structure = self._tuned(self._rows.take(kept))
        fit = self._solved(self._structure, self._rows.take(kept))
        scaling, part = fit.structure.scaling, fit.part
        x, y, weights = scaling.scaled(self._rows)
        errors, variances = np.empty(len(x)), np.median(fit.variances * fit.rows.weights) / weights
        errors[kept], variances[kept] = fit.errors, fit.variances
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
        settings, d = self._settings, rows.x.shape[1]
        plain = Scaling(Warp(), np.zeros(d), np.ones(d), 0.0, 1.0)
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
            metric = exact_metric(rows, start, fixed_noise=fixed_noise)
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
        return _Fit(structure, rows, part, *part.left_out(rows, self._checked))

    def _completed(self, fit: _Fit) -> tuple[OutputModel, float]:
        """With the local part and calibration. Also gives its scaled leave-one-out squared error."""
        part, checked = fit.part, np.arange(min(self._checked, len(fit.errors)))
        x, _, weights = fit.rows.take(checked)
        errors, variances = fit.errors[checked], fit.variances[checked]
        local, innovations, allowance = self._local_part(fit), None, 0.0
        if not part.is_exact:
            unexplained, latent = part.posterior.variances(*part.inputs(x)).T
            if local:
                allowance = float(unexplained.max())
            else:
                variances = variances + unexplained
        if local:
            means, local_variances, innovations, *_ = local.predict_left_out(x, checked)
            if local.kernel:
                errors, variances = errors - means, latent + local_variances + local.noise / weights
        scale = VarianceScale()
        if self._settings.noise is None:
            scale = calibrate(errors / np.sqrt(variances), innovations)
        if local and not local.kernel and scale.weights is None:
            local = None
        model = OutputModel(
            fit.structure.scaling, fit.structure.metric, part, local, allowance, scale
        )
        return model, float(np.average(errors**2, weights=weights))

    def _local_part(self, fit: _Fit) -> LocalPart | None:
        settings, part, x = self._settings, fit.part, fit.rows.x
        if not self._has_local:
            return None
        residuals, count = fit.rows._replace(y=fit.errors[:, None]), settings.neighbours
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
        return LocalPart(residuals._replace(weights=1 / fit.variances), None, 1.0, count, matrix)

    def _or_additive(self, fit: _Fit, rows: Rows, model: OutputModel, error: float) -> OutputModel:
        """An additive kernel's model in place of this one, if its leave-one-out error is lower."""
        d, noise = rows.x.shape[1], fit.structure.noise
        plain = replace(model.scaling, centre=np.zeros(d), spreads=np.ones(d))
        kernel = Matern(model.scaling.spreads * math.sqrt(d))
        start = Tuning(Warp(), kernel, [np.arange(1)], np.array([noise]), np.zeros(1), np.ones(1))
        choices = self._choices(None if self._settings.noise is None else noise)
        found = with_additive_kernel(
            plain.scaled(rows.take(slice(_ROUGH_ROWS))), start, choices, error
        )
        if found is start:
            return model
        structure = _Structure(plain, None, found.kernel, float(found.noises[0]))
        additive, additive_error = self._completed(self._solved(structure, rows))
        return additive if additive_error < error else model


def _search_matrix(part: GlobalPart, x: Array) -> Array:
    """The metric in which the global part finds rows alike."""
    if part.matrix is not None:
        return part.matrix
    return np.diag(1 / search_lengths(part.kernel, x[:_ROUGH_ROWS]))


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
