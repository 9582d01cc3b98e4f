"""The tasks' models: one code gives both the dynamics and the payoffs (reward, termination)."""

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

_MIN_ERROR = 0.01  # It bounds the precision of each standardised output.
_NEW_ATOM_CODE = 0.3  # A new task has this code on an extra atom of its own.
_SPARSITY = 1.0  # The LASSO's penalty, for codes divided by their standard deviations.
_REWEIGHTINGS = 4
_OUTLIER = 4.0  # A step's weight halves at this multiple of the median error.


class Coded(NamedTuple):
    code: Array
    errors: Array  # The mean absolute error of each standardised output that varies.
    explained: Array  # `SharedFunction.explained` for all the outputs.
    precisions: Array  # steps × outputs

    def loss(self, code: Array) -> float:
        """How badly another code fits the same steps."""
        return float(np.log1p(combined(self.explained, -code) ** 2 * self.precisions).mean())


@dataclass(frozen=True)
class Atoms(Stateful, saved_as="ModelAtoms"):
    _saved = entries("functions", "deviations")

    functions: list[SharedFunction]  # The dynamics come first, and then the payoffs.
    deviations: Array  # The standard deviation of each entry of the known tasks' codes.

    def coded(self, steps: Steps) -> Coded:
        """The code s that minimises ½Σ w·error² + Σₖ|sₖ|/deviationₖ.

        A weight w is its output's precision, and is near 0 for an outlier.
        """
        parts = zip(self.functions, steps.rows, strict=True)
        explained = np.dstack([function.explained(rows) for function, rows in parts])
        targets = explained[0].reshape(-1, 1)
        design = explained[1:].reshape(len(self.deviations), len(targets)).T * self.deviations
        code, residuals = 0 * self.deviations, explained[0]
        for _ in range(_REWEIGHTINGS):
            scales = np.median(np.abs(residuals), axis=0) + _MIN_ERROR
            precisions = 1 / (scales**2 + np.square(residuals / _OUTLIER))
            if len(code):
                # Neighbouring steps have correlated errors, so n steps count as √n.
                weights = precisions.ravel() / math.sqrt(len(residuals))
                code = _sparse_fit(design, targets, weights) * self.deviations
                residuals = combined(explained, -code)
        varies = np.ptp(steps.outputs, axis=0) > 0
        errors = np.abs(residuals).mean(axis=0)[varies] if varies.any() else np.zeros(1)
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
    """Fit the tasks' steps, given their codes under the `earlier` atoms. The last task is new."""
    # The new task gets an extra atom, because it may differ from all the others in a new way.
    wider = np.column_stack([codes, _NEW_ATOM_CODE * (np.arange(len(tasks)) == len(tasks) - 1)])
    regressions = []
    for part, (metric, spreads) in enumerate(zip(metrics, np.split(units, [-2]), strict=True)):
        rows = [steps.rows[part] for steps in tasks]
        weights = [np.ones(len(x)) for x, _ in rows]
        if earlier:
            metric = earlier.functions[part].metric(rows, codes, metric)
            if part == 0:  # A rare reward or termination is not an outlier.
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
