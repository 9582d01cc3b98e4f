"""Fits one output of a batch GP, and chooses between the exact and the sparse one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl.gp.calibration import VarianceScale
from klrl.gp.completion import GlobalFit, completed, has_local_part, search_matrix
from klrl.gp.global_part import GlobalPart, spanning_rows
from klrl.gp.outliers import fit_without_outliers
from klrl.gp.output_model import OutputModel
from klrl.gp.rows import Rows
from klrl.gp.structure import METRIC_ROWS, Settings, Structure, Tuner, unscaled

_EXACT_ROWS = 5000  # the most for the exact GP
_EXACT_ALLOWANCE = 1.03  # The sparse GP must beat the exact one's squared error by this factor.
_FIXED_POINTS = 500  # of a kernel whose points cannot be moved
_HELD_OUT_ROWS = 4000


def train(
    rows: Rows, settings: Settings, previous: OutputModel | None, report: Callable[[float], None]
) -> tuple[OutputModel, Mask]:
    """The model of rows in random order, and which it left out. `report` takes the share done.

    Between the sizes at which one is clearly right, both the exact and the sparse GP are fitted.
    """
    n = len(rows.x)
    may_be_exact = n <= min(_EXACT_ROWS, settings.max_size or n)
    is_exact = may_be_exact and (n <= METRIC_ROWS or settings.kernel is not None)
    if is_exact and settings.kernel is not None and settings.noise is not None:
        part, scaling = GlobalPart(rows, settings.kernel, settings.noise, None), unscaled(rows)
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
        self._rows, self._settings, self._is_exact, n = rows, settings, is_exact, len(rows.x)
        # These rows tune and check the local part.
        self._checked = n if is_exact else min(n // 4 + 1, _HELD_OUT_ROWS)
        self._tuner = Tuner(settings, is_exact, self._checked * has_local_part(settings, n), report)
        self._structure: Structure | None = None
        self._start: Structure | None = None
        if previous and previous.metric:
            metric = replace(previous.metric, points=None)  # New rows may lie far from the points.
            self._start = Structure(previous.scaling, metric, metric.kernel, metric.noise)

    def run(self) -> _Result:
        settings = self._settings
        mode = settings.outliers if settings.noise is None else "keep"
        fit, outliers = fit_without_outliers(self._rows, self._fit_global, mode)
        self._tuner.report(0.7)
        model, errors = completed(fit, settings, self._checked)
        if not self._is_exact and fit.structure.metric and not self._start:
            rows, weights = self._rows.take(~outliers), fit.rows.weights[: len(errors)]
            error = float(np.average(errors**2, weights=weights))
            if additive := self._tuner.additive(rows, fit.structure, error):
                other = completed(self._solved(additive, rows), settings, self._checked)
                if np.average(other[1] ** 2, weights=weights) < error:
                    model, errors = other
        checked = np.flatnonzero(~outliers)[: len(errors)]
        placed = np.zeros(checked[-1] + 1)
        placed[checked] = errors * model.scaling.y_scale
        return _Result(model, outliers, placed)

    def _fit_global(self, kept: Mask, retune: bool) -> tuple[GlobalFit, Array, Array, Array]:
        if retune or self._structure is None:
            # After its outliers change, a large table's tuning goes on from the first.
            start = (None if self._is_exact else self._structure) or self._start
            self._structure = self._tuner.structure(self._rows.take(kept), start)
        fit = self._solved(self._structure, self._rows.take(kept))
        scaling, part = fit.structure.scaling, fit.part
        x, y, weights = scaling.scaled(self._rows)
        errors = np.empty(len(x))
        variances = np.median(fit.left_out.variances * fit.rows.weights) / weights
        errors[kept], variances[kept] = fit.left_out.errors, fit.left_out.variances
        errors[~kept] = y[~kept, 0] - part.means(x[~kept])
        u = _core.matmul(x, search_matrix(part, x))
        return fit, u, errors[:, None] * scaling.y_scale, variances[:, None] * scaling.y_scale**2

    def _solved(self, structure: Structure, rows: Rows) -> GlobalFit:
        scaling, metric, kernel, noise = structure
        rows = scaling.scaled(rows)
        if metric:
            part = GlobalPart.from_metric(rows, metric)
        else:
            size = self._settings.max_size or _FIXED_POINTS
            points = None if self._is_exact else rows.x[spanning_rows(kernel, rows.x, size)]
            part = GlobalPart(rows, kernel, noise, points)
        return GlobalFit(structure, rows, part, part.left_out(rows, self._checked))
