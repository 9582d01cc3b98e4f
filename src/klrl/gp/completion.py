"""Completes a batch GP's global part with a local part and calibrated intervals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from klrl._checks import Array
from klrl.gp.calibration import VarianceScale, calibrate
from klrl.gp.global_part import GlobalPart, LeftOut
from klrl.gp.local_part import LocalPart
from klrl.gp.local_tuning import tune_local_kernel
from klrl.gp.output_model import OutputModel
from klrl.gp.rows import Rows
from klrl.gp.structure import SAMPLE_ROWS, Settings, Structure
from klrl.gp.tuning import (
    search_lengths,
)

_MIN_LOCAL_ROWS = 30


class GlobalFit(NamedTuple):
    structure: Structure
    rows: Rows
    """Scaled, and without the outliers."""
    part: GlobalPart
    left_out: LeftOut


def has_local_part(settings: Settings, rows: int) -> bool:
    return settings.neighbours > 0 and rows >= _MIN_LOCAL_ROWS


def completed(fit: GlobalFit, settings: Settings, count: int) -> tuple[OutputModel, Array]:
    """The whole model, and the scaled leave-one-out errors of the first `count` rows."""
    part, checked = fit.part, np.arange(min(count, len(fit.left_out.errors)))
    x, _, weights = fit.rows.take(checked)
    errors, variances = fit.left_out.errors[checked], fit.left_out.variances[checked]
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
    scale = VarianceScale()
    if settings.noise is None:
        scale = calibrate(errors / np.sqrt(variances), innovations)
        # The errors are too small by the parameters that were fitted to them, as in Akaike's
        # final prediction error.
        if part.is_exact:
            scale = scale.times(1 + 2 * _parameter_count(fit.structure) / len(errors))
    if local and not local.kernel and scale.weights is None:
        local = None
    model = OutputModel(fit.structure.scaling, fit.structure.metric, part, local, allowance, scale)
    return model, errors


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
    d = len(structure.metric.lengths)
    return 2 + (d * (d + 1) // 2 if structure.metric.mixing.any() else d)


def search_matrix(part: GlobalPart, x: Array) -> Array:
    """The metric in which the global part finds rows alike."""
    if part.matrix is not None:
        return part.matrix
    return np.diag(1 / search_lengths(part.kernel, x[:SAMPLE_ROWS]))
