"""The tasks' models: their dynamics and their payoffs, with one code for both."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.lifelong.models.regression import (
    LEAST_ERROR,
    Features,
    JointRegression,
    SharedFunction,
    combined,
)
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import Steps

_OWN_DEVIATION = 0.3  # of what is first taken to be a new task's own
_REWEIGHTINGS, _OUTLIER = 4, 4.0  # the latter in median errors


class Coded(NamedTuple):
    code: Array
    error: float  # the median over the outputs that vary, in spreads
    explained: Array  # as `SharedFunction.explained`, for all the outputs
    precisions: Array  # of each output of each step, under that code

    def loss(self, code: Array) -> float:
        """How badly another code fits the same steps."""
        return float(np.log1p(combined(self.explained, -code) ** 2 * self.precisions).mean())


@dataclass(frozen=True)
class Atoms(Stateful, saved_as="ModelAtoms"):
    _saved = entries("functions", "deviations")

    functions: list[SharedFunction]  # in the order of `Steps.rows`
    deviations: Array  # of each entry of the known tasks' codes

    def coded(self, steps: Steps) -> Coded:
        """The most likely code. Each output counts by its precision, and outliers hardly at all."""
        parts = zip(self.functions, steps.rows, strict=True)
        explained = np.dstack([function.explained(rows) for function, rows in parts])
        targets = explained[0].reshape(-1, 1)
        design = explained[1:].reshape(len(self.deviations), len(targets)).T * self.deviations
        code, misses = 0 * self.deviations, explained[0]
        for _ in range(_REWEIGHTINGS):
            scales = np.median(np.abs(misses), axis=0) + LEAST_ERROR
            precisions = 1 / (scales**2 + np.square(misses / _OUTLIER))
            if len(code):
                # Neighbouring steps err alike, so they count as far fewer.
                weights = precisions.ravel() / math.sqrt(len(misses))
                (regression := _core.Regression()).add(design, weights)
                regression.factorize(1.0)
                code = regression.fit(design, targets, weights)[:, 0] * self.deviations
                misses = combined(explained, -code)
        varies = np.ptp(steps.outputs, axis=0) > 0
        errors = np.abs(misses).mean(axis=0)[varies] if varies.any() else np.zeros(1)
        return Coded(code, float(np.median(errors)), explained, precisions)


def fit_atoms(
    tasks: list[Steps],
    codes: Array,
    metrics: list[Array],
    units: Array,
    settings: LifelongDynaSettings,
    rng: np.random.Generator,
) -> Atoms:
    """From the tasks' steps, and their codes under the last atoms. The last task is new."""
    # It may differ from all the others in a way of its own.
    codes = np.column_stack([codes, _OWN_DEVIATION * (np.arange(len(tasks)) == len(tasks) - 1)])
    regressions = []
    for part, (metric, spreads) in enumerate(zip(metrics, np.split(units, [-2]), strict=True)):
        rows = [steps.rows[part] for steps in tasks]
        inputs = np.vstack([each.inputs for each in rows])
        features = Features.spanning(inputs, metric, settings.max_size, rng)
        regressions.append(JointRegression(features, rows, spreads, codes))

    # The principal directions of the tasks' models become the codes. Each is as large as its
    # direction is, so weak atoms are held nearer 0.
    values, vectors = np.linalg.eigh(sum(each.products for each in regressions) / len(units))
    kept = np.argsort(-values)[: min(settings.n_atoms, len(tasks) - 1)]
    codes = vectors[:, kept] * np.sqrt(values[kept].clip(min=1e-12))
    return Atoms([each.fit(codes) for each in regressions], codes.std(axis=0))
