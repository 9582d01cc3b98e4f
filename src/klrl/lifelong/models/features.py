"""The features that all the tasks' models share, and the choice of their pool of points."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.models.features import KERNEL, Features
from klrl.models.regression import OutputGPs
from klrl.models.settings import ModelSettings
from klrl.parts.data_pruning import prune_on_rows
from klrl.parts.functions import even_sample

_LINEAR_DEVIATION = 20.0  # The linear term's prior is wide, so it survives a large ridge.
_MEAN_RIDGE, _TASK_RIDGE = 1e-3, 1e-2  # They regularise the rough models that guide pruning.
_PRUNING_ROWS = 2000
_METRIC_POINTS, _METRIC_ROWS = 200, 2000


class Rows(NamedTuple):
    inputs: Array
    outputs: Array


def pooled_metric(
    tasks: Sequence[Rows], codes: Array, settings: ModelSettings, rng: np.random.Generator
) -> Array:
    """The metric of the inputs that GPs find by their evidence, with the code as further inputs."""
    inputs, outputs = map(np.vstack, zip(*tasks, strict=True))
    width, of_steps = inputs.shape[1], np.repeat(codes, [len(x) for x, _ in tasks], axis=0)
    rows = rng.permutation(len(inputs))[:_METRIC_ROWS]
    x, y = np.hstack([inputs, of_steps])[rows], outputs[rows]
    fit = OutputGPs.fit(None, x, y, _METRIC_POINTS, settings, rng, likelihood="robust")
    return fit.shared_metric[:width, :width]


def pruned_features(
    tasks: list[Rows], metric: Array, size: int, rng: np.random.Generator
) -> Features:
    """From twice `size` points, KOMP keeps those that the mean and the tasks' models need most.

    The tasks' outputs are standardised.
    """
    inputs, outputs = map(np.vstack, zip(*tasks, strict=True))
    features = Features.spanning(inputs, metric, 2 * size, _LINEAR_DEVIATION, rng)
    rows = even_sample(len(inputs), 3 * _PRUNING_ROWS)
    mean = _ridge_weights(features(inputs[rows]), outputs[rows], _MEAN_RIDGE)
    models = [mean * math.sqrt(len(tasks))]  # The mean counts once for each task.
    for x, y in tasks:
        values = features(x)
        models.append(_ridge_weights(values, y - _core.matmul(values, mean), _TASK_RIDGE))
    whole, sample = features.function(np.hstack(models)), inputs[rows[:_PRUNING_ROWS]]
    pruned = prune_on_rows(
        KERNEL, whole.points, whole.coefficients, features.scaler(sample), 0, size
    )
    return replace(features, pool=pruned.points)


def _ridge_weights(features: Array, targets: Array, ridge: float) -> Array:
    regression = _core.Regression()
    regression.add(features)
    regression.factorize(ridge)
    return regression.fit(features, targets)
