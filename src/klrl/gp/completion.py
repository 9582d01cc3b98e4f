"""Completes a batch GP's global part with a local part and calibrated intervals."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from klrl._checks import Array
from klrl.gp.calibration import VarianceScale, calibrate
from klrl.gp.global_part import GlobalPart, LeftOut
from klrl.gp.local_part import LocalPart
from klrl.gp.local_tuning import tune_local_kernel
from klrl.gp.metric_search import unused_columns
from klrl.gp.output_model import UNBOUNDED, OutputModel
from klrl.gp.rows import Rows
from klrl.gp.structure import SAMPLE_ROWS, Settings, Structure
from klrl.gp.tuning import search_lengths

_MIN_LOCAL_ROWS = 30
_MIN_BOUND_ROWS, _MIN_BOUND_SHARE = 10, 0.05  # of the targets, at a floor or a ceiling


class GlobalFit(NamedTuple):
    structure: Structure
    rows: Rows
    """Scaled, and without the outliers."""
    part: GlobalPart
    left_out: LeftOut


class Completed(NamedTuple):
    model: OutputModel
    errors: Array
    """The leave-one-out errors of the first rows, in the units of y."""

    def squared_error(self, rows: Rows, count: int | None = None) -> float:
        """The weighted mean, over the first `count` of the rows that it was fitted to."""
        errors = self.errors[:count]
        return float(np.average(errors**2, weights=rows.weights[: len(errors)]))


def has_local_part(settings: Settings, rows: int) -> bool:
    return settings.neighbours > 0 and rows >= _MIN_LOCAL_ROWS


def completed(fit: GlobalFit, settings: Settings, count: int) -> Completed:
    """The whole model, which is tuned and calibrated on the first `count` rows."""
    part, checked = fit.part, np.arange(min(count, len(fit.left_out.errors)))
    x, y, weights = fit.rows.take(checked)
    errors, variances = fit.left_out.errors[checked], fit.left_out.variances[checked]
    # With a local part, the variance that the points leave at these rows is for it to explain.
    local, innovations, allowance = _local_part(fit, settings, count), None, 0.0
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
    bounds = _bounds(fit.rows.y[:, 0]) if local and settings.kernel is None else UNBOUNDED
    errors = errors.clip(y[:, 0] - bounds[1], y[:, 0] - bounds[0])
    scale = VarianceScale()
    if settings.noise is None:
        scale = calibrate(errors / np.sqrt(variances), innovations)
        # The errors are too small by the parameters that were fitted to them, as in Akaike's
        # final prediction error.
        if part.is_exact:
            scale = scale.times(1 + 2 * _parameter_count(fit.structure) / len(errors))
    if local and not local.kernel and scale.weights is None:
        local = None
    scaling, metric, *_ = fit.structure
    model = OutputModel(scaling, metric, part, local, allowance, scale, bounds)
    return Completed(model, errors * scaling.y_scale)


def _bounds(y: Array) -> tuple[float, float]:
    """The floor and the ceiling at which targets pile up, as a saturated sensor's do, if any."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2:
        return UNBOUNDED
    least = max(_MIN_BOUND_ROWS, _MIN_BOUND_SHARE * len(y))
    return (
        float(values[0]) if counts[0] >= max(least, 2 * counts[1]) else -math.inf,
        float(values[-1]) if counts[-1] >= max(least, 2 * counts[-2]) else math.inf,
    )


def _local_part(fit: GlobalFit, settings: Settings, count: int) -> LocalPart | None:
    part, x = fit.part, fit.rows.x
    if not has_local_part(settings, len(x)):
        return None
    errors = fit.left_out.errors if part.is_exact else fit.rows.y[:, 0] - part.means(x)
    residuals, size = fit.rows._replace(y=errors[:, None]), settings.neighbours
    matrix = search_matrix(part, x)
    if not part.is_exact:
        if settings.kernel is not None:
            return LocalPart(
                residuals, part.kernel, part.noise, size, lengths=1 / matrix.diagonal()
            )
        noise = None if settings.noise is None else part.noise
        found = tune_local_kernel(residuals, matrix, count, noise)
        if found:
            return LocalPart(residuals, found.kernel, found.noise, size, found.matrix)
    return LocalPart(
        residuals._replace(weights=1 / fit.left_out.variances), None, 1.0, size, matrix
    )


def _parameter_count(structure: Structure) -> int:
    if structure.metric is None:
        return len(structure.kernel.parameter_vector()) + 1
    # Each column in use has a length and a variance in the linear term.
    d = int(np.sum(~unused_columns(structure.metric)))
    return 2 + 2 * d + (d * (d - 1) // 2 if structure.metric.mixing.any() else 0)


def search_matrix(part: GlobalPart, x: Array) -> Array:
    """The metric in which the global part finds rows alike."""
    if part.matrix is not None:
        return part.matrix
    return np.diag(1 / search_lengths(part.kernel, x[:SAMPLE_ROWS]))
