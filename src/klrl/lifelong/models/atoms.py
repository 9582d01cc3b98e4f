"""The tasks' models: their dynamics and their payoffs, with one code for both."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.lifelong.models.regression import JointRegression, SharedFunction, combined
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import Steps
from klrl.sparse_coding import lasso_gram

_LEAST_ERROR = 0.01  # in spreads; the library is never believed to be more exact than this
_OWN_DEVIATION = 0.3  # of what is first taken to be a new task's own
_SPARSITY = 1.0  # the LASSO's penalty on each entry of a code, in that entry's deviations
_REWEIGHTINGS, _OUTLIER = 4, 4.0  # the latter in median errors


class Coded(NamedTuple):
    code: Array
    errors: Array  # of the outputs that vary, in spreads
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
        """The code s that minimises ½Σ w·miss² + Σₖ|sₖ|/deviationₖ.

        A weight w is its output's precision, and is near 0 for an outlier.
        """
        parts = zip(self.functions, steps.rows, strict=True)
        explained = np.dstack([function.explained(rows) for function, rows in parts])
        targets = explained[0].reshape(-1, 1)
        design = explained[1:].reshape(len(self.deviations), len(targets)).T * self.deviations
        code, misses = 0 * self.deviations, explained[0]
        for _ in range(_REWEIGHTINGS):
            scales = np.median(np.abs(misses), axis=0) + _LEAST_ERROR
            precisions = 1 / (scales**2 + np.square(misses / _OUTLIER))
            if len(code):
                # Neighbouring steps err alike, so they count as far fewer.
                weights = precisions.ravel() / math.sqrt(len(misses))
                code = _sparse_fit(design, targets, weights) * self.deviations
                misses = combined(explained, -code)
        varies = np.ptp(steps.outputs, axis=0) > 0
        errors = np.abs(misses).mean(axis=0)[varies] if varies.any() else np.zeros(1)
        return Coded(code, errors, explained, precisions)


def _sparse_fit(design: Array, targets: Array, weights: Array) -> Array:
    rows = np.hstack([design, targets]) * np.sqrt(weights)[:, None]
    moments = _core.matmul(rows, rows, transpose_a=True)
    gram, products, total = moments[:-1, :-1], moments[:-1, -1], moments[-1, -1]
    return lasso_gram(gram, products, _SPARSITY, yty=total, max_iter=100_000).coef


def fit_atoms(
    earlier: Atoms | None,
    tasks: list[Steps],
    codes: Array,
    metrics: list[Array],
    units: Array,
    settings: LifelongDynaSettings,
    rng: np.random.Generator,
) -> Atoms:
    """From the tasks' steps, and their codes under the `earlier` atoms. The last task is new."""
    # It may differ from all the others in a way of its own.
    wider = np.column_stack([codes, _OWN_DEVIATION * (np.arange(len(tasks)) == len(tasks) - 1)])
    regressions = []
    for part, (metric, spreads) in enumerate(zip(metrics, np.split(units, [-2]), strict=True)):
        rows = [steps.rows[part] for steps in tasks]
        weights = [np.ones(len(x)) for x, _ in rows]
        if earlier:
            metric = earlier.functions[part].metric(rows, codes, metric)
            if part == 0:  # a rare reward or ending is no outlier
                weights = [*map(earlier.functions[part].step_weights, codes, rows)]
        regressions.append(
            JointRegression(rows, weights, wider, metric, spreads, settings.max_size, rng)
        )

    # The principal directions of the tasks' models become the codes. Each is as large as its
    # direction is, so weak atoms are held nearer 0.
    values, vectors = np.linalg.eigh(sum(each.products for each in regressions) / len(units))
    kept = np.argsort(-values)[: min(settings.n_atoms, len(tasks) - 1)]
    codes = vectors[:, kept] * np.sqrt(values[kept].clip(min=1e-12))
    return Atoms([each.fit(codes) for each in regressions], codes.std(axis=0))
