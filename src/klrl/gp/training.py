"""Fits one output of a batch GP, and chooses between the exact and the sparse one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl.gp.calibration import VarianceScale
from klrl.gp.completion import Completed, GlobalFit, completed, has_local_part, search_matrix
from klrl.gp.global_part import GlobalPart, spanning_rows
from klrl.gp.outliers import fit_without_outliers
from klrl.gp.output_model import OutputModel
from klrl.gp.rows import Rows
from klrl.gp.structure import METRIC_ROWS, Settings, Structure, Tuner, unscaled

_EXACT_ROWS = 5000  # the most for the exact GP
_EXACT_ALLOWANCE = 1.03  # The sparse GP must beat an exact one's squared error by this factor.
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
    best, outliers = _Training(rows, settings, previous, report, is_exact=is_exact).run()
    if may_be_exact and not is_exact and (not previous or previous.global_part.is_exact):
        best = _better_exact(rows.take(~outliers), settings, best) or best
    return best.model, outliers


def _better_exact(rows: Rows, settings: Settings, sparse: Completed) -> Completed | None:
    """An exact GP that rivals the sparse one, on the rows that it kept.

    The first has only a length for each column. If that loses, the sparse GP's full metric may be
    why, so the second starts from it.
    """
    is_warped, count = bool(sparse.model.scaling.warp.columns), len(sparse.errors)
    settings = replace(settings, outliers="keep", warp=is_warped)
    for start in (None, sparse.model) if sparse.model.metric else (None,):
        exact, _ = _Training(rows, settings, start, lambda _: None, is_exact=True).run()
        if exact.squared_error(rows, count) < _EXACT_ALLOWANCE * sparse.squared_error(rows, count):
            return exact
    return None


class _Training:
    """Fits either the exact GP or the sparse one, from the metric of a `previous` model if any."""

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

    def run(self) -> tuple[Completed, Mask]:
        """The model, and the outliers that it left out."""
        settings = self._settings
        mode = settings.outliers if settings.noise is None else "keep"
        fit, outliers = fit_without_outliers(self._rows, self._fit_global, mode)
        self._tuner.report(0.7)
        best = completed(fit, settings, self._checked)
        if not self._is_exact and fit.structure.metric and not self._start:
            rows = self._rows.take(~outliers)
            error = best.squared_error(rows)
            if additive := self._tuner.additive(rows, fit.structure, error):
                other = completed(self._solved(additive, rows), settings, self._checked)
                best = other if other.squared_error(rows) < error else best
        return best, outliers

    def _fit_global(self, kept: Mask, retune: bool) -> tuple[GlobalFit, Array, Array, Array]:
        """The `fit` of `fit_without_outliers`."""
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
