"""A task's sparse code, from its steps, and the step at which the task last changed.

Everything here reads *evidence* (steps × outputs × (1 + K)): the mean model's errors, and then each
atom's values. Outputs are standardised, and the known tasks' codes have a deviation of 1.
"""

import math
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.parts.functions import even_sample
from klrl.sparse_coding import lasso_gram

_MIN_ERROR = 0.01  # It bounds the precision of each output.
_SPARSITY = 1.0  # This is the LASSO's penalty.
_REWEIGHTINGS = 4
_OUTLIER = 4.0  # A step's weight halves at this multiple of the median error.

MIN_RUN, CONFIRMING_STEPS = 10, 40  # So many steps can suggest a change, and so many confirm it.
CHANGE_RATIO = 3.0  # One code for both sides must be this many times worse than a code for each.
_COMPARED_STEPS, _CANDIDATE_CHANGES = 60, 100


class Code(NamedTuple):
    mean: Array
    precision: Array  # This is the inverse of its covariance.
    errors: Array  # Each output's median error on the steps, and no less than a floor.
    error: float  # It is the median over the outputs that vary of their errors' upper quartile.

    def draw(self, rng: np.random.Generator) -> Array:
        """A code that the steps allow."""
        noise = rng.standard_normal(len(self.mean))
        return self.mean + np.linalg.solve(np.linalg.cholesky(self.precision).T, noise)

    def distances(self, codes: Array) -> Array:
        """Minus the log likelihood of other codes, over its own."""
        offsets = codes - self.mean
        distances: Array = (offsets @ self.precision * offsets).sum(axis=1) / 2
        return distances


def fit_code(evidence: Array, start: Array | None = None) -> Code:
    """The code s that minimises ½Σ w·error² + Σₖ|sₖ|.

    A weight w is its output's precision, and is near 0 for an outlier. The weights are found
    several times over, or once from a `start` that fitted nearly the same steps.
    """
    steps, outputs, atoms = len(evidence), evidence.shape[1], evidence.shape[2] - 1
    code, gram = np.zeros(atoms) if start is None else start, np.zeros((atoms, atoms))
    if not steps:
        return Code(code, np.eye(atoms), np.ones(outputs), 0.0)
    for _ in range(bool(atoms) * (_REWEIGHTINGS if start is None else 1)):
        errors = errors_of(code, evidence)
        # Neighbouring steps have correlated errors, so n steps count as √n.
        variances = math.sqrt(steps) * (_typical(errors) ** 2 + np.square(errors / _OUTLIER))
        rows = (evidence / np.sqrt(variances)[..., None]).reshape(-1, 1 + atoms)
        moments = _core.matmul(rows, rows, transpose_a=True)
        gram, products, total = moments[1:, 1:], moments[1:, 0], moments[0, 0]
        code = lasso_gram(gram, products, _SPARSITY, yty=total, max_iter=100_000).coef
    sizes = np.sort(np.abs(errors_of(code, evidence)), axis=0)
    quartiles = np.sort(sizes[3 * steps // 4][sizes[-1] > 0])
    error = float(quartiles[len(quartiles) // 2]) if len(quartiles) else 0.0
    return Code(code, gram + np.eye(atoms), sizes[steps // 2] + _MIN_ERROR, error)


def errors_of(code: Array, evidence: Array) -> Array:
    """Steps × outputs."""
    errors: Array = evidence[..., 0] - np.einsum("sok,k->so", evidence[..., 1:], code)
    return errors


def typical_errors(code: Array, evidence: Array) -> Array:
    return _typical(errors_of(code, evidence))


def latest_change(evidence: Array, least: int = CONFIRMING_STEPS) -> int:
    """The first of the last steps that one code explains. It is 0 if the task has not changed.

    There must be at `least` so many steps on each side of a change.
    """
    if len(evidence) < 2 * least or evidence.shape[2] == 1:
        return 0
    split = _best_split(evidence, least)
    sides = [side[even_sample(len(side), _COMPARED_STEPS)] for side in np.split(evidence, [split])]
    apart = np.max([fit_code(side).errors for side in sides], axis=0)
    # The sides weigh the same, or the shorter would be taken for outliers.
    balanced = [np.resize(side, (_COMPARED_STEPS, *side.shape[1:])) for side in sides]
    joint = fit_code(np.concatenate(balanced)).mean
    together = np.max([typical_errors(joint, side) for side in sides], axis=0)
    has_changed = (together > CHANGE_RATIO * apart).any()
    return split + latest_change(evidence[split:], least) if has_changed else 0


def _best_split(evidence: Array, least: int) -> int:
    """The step at which a ridge regression for each side leaves the least squared error."""
    places = np.linspace(least, len(evidence) - least, _CANDIDATE_CHANGES)
    splits = np.unique(places.round().astype(np.intp))
    errors = errors_of(fit_code(evidence).mean, evidence)
    # A short run of large errors must count, and one wild step must not decide.
    sizes = np.quantile(np.abs(errors), 1 - least / 2 / len(errors), axis=0) + _MIN_ERROR
    rows = evidence / np.maximum(sizes, np.abs(errors))[..., None]
    runs = [run.reshape(-1, rows.shape[2]) for run in np.split(rows, splits)]
    moments = np.cumsum([_core.matmul(run, run, transpose_a=True) for run in runs], axis=0)
    sides = np.stack([moments[:-1], moments[-1] - moments[:-1]])
    grams, products = sides[..., 1:, 1:] + np.eye(rows.shape[2] - 1), sides[..., 1:, :1]
    explained = (products * np.linalg.solve(grams, products)).sum(axis=(0, 2, 3))
    return int(splits[explained.argmax()])


def _typical(errors: Array) -> Array:
    middle = len(errors) // 2
    typical: Array = np.partition(np.abs(errors), middle, axis=0)[middle] + _MIN_ERROR
    return typical
