"""One function of all the tasks' models, as a mean plus coded atoms on one pool of points.

With features ψ of a step's inputs, task t's outputs are ψ·(A₀ + Σₖ sₜₖAₖ). Given the codes s,
all the atoms A are one ridge regression on all the tasks' steps, so each task's model
gains from where the others have been.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.lifelong.models.coding import errors_of
from klrl.lifelong.models.features import Rows, pruned_features
from klrl.models.features import Features
from klrl.models.ridge import robust_weights, smoothest_within

# Each row is a ridge for the mean and one for the atoms. The smoothest fit is chosen whose held-out
# error is within the tolerance of the best.
_RIDGES, _TOLERANCE = np.array([[1e-5, 1e-5], [1e-3, 1e-3], [1e-3, 10.0], [3.0, 100.0]]), 0.02
_OUTLIER = 2.0  # Errors beyond this multiple of their upper quartile are down-weighted.


@dataclass(frozen=True)
class SharedFunction(Stateful, saved_as="SharedFunction"):
    _saved = entries("features", "centre", "units", "weights")

    features: Features
    centre: Array  # The outputs' means.
    units: Array  # The outputs' standard deviations, which may be 0.
    weights: Array  # (1 + K) × features × outputs: the mean, and the atoms

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + self.features.pool.nbytes

    def explained(self, rows: Rows) -> Array:
        """The mean model's errors, then each atom's values: steps × outputs × (1 + K)."""
        values = _core.matmul(self.features(rows.inputs), self._by_feature)
        values = values.reshape(len(values), len(self.units), len(self.weights))
        values[..., 0] = _scaled(rows.outputs, self.centre, self.units) - values[..., 0]
        return values

    def at(self, code: Array) -> _core.KernelFunction:
        """The function of a task that has this code."""
        weights = combined(self.weights, code) * self.units
        weights[-1] += self.centre
        return self.features.function(weights)

    def step_weights(self, code: Array, rows: Rows) -> Array:
        """Robust weights for the next fit. They are low at impacts, which would distort it."""
        return robust_weights(errors_of(code, self.explained(rows)), _OUTLIER)

    @cached_property
    def _by_feature(self) -> Array:
        return self.weights.transpose(1, 2, 0).reshape(self.weights.shape[1], -1)


class JointRegression:
    """Fits the mean and the atoms together. Each output takes the ridges that do best on held-out
    runs of steps, so an output that is the same in all tasks stays in the mean.
    """

    def __init__(
        self,
        tasks: Sequence[Rows],
        step_weights: list[Array],
        codes: Array,
        metric: Array,
        size: int,
        rng: np.random.Generator,
    ) -> None:
        outputs = np.vstack([y for _, y in tasks])
        # No task counts for more because its values are larger.
        units = np.median([y.std(axis=0) for _, y in tasks], axis=0)
        units = np.where(units > 0, units, outputs.std(axis=0)) * (np.ptp(outputs, axis=0) > 0)
        self.centre, self.units = outputs.mean(axis=0), units
        tasks = [Rows(x, _scaled(y, self.centre, units)) for x, y in tasks]
        self.features = pruned_features(tasks, metric, size, rng)
        roots = [np.sqrt(each)[:, None] for each in step_weights]
        tasks = [Rows(w * self.features(x), w * y) for w, (x, y) in zip(roots, tasks, strict=True)]
        tested = [np.arange(len(x)) * 10 // len(x) % 5 == 2 for x, _ in tasks]
        self.grams, self.sums = _moments(tasks, [~each for each in tested])

        fits, losses = np.array([*self._fits(codes, _RIDGES)]), np.zeros((len(_RIDGES), len(units)))
        for code, (x, y), held_out in zip(codes, tasks, tested, strict=True):
            for loss, fit in zip(losses, fits, strict=True):
                loss += np.abs(_core.matmul(x[held_out], combined(fit, code)) - y[held_out]).sum(0)
        self.choices = smoothest_within(losses, _TOLERANCE)

        # Tasks × tasks: the inner products of their functions less the mean, over all the steps.
        models = np.array([combined(np.choose(self.choices, fits), code) for code in codes])
        models -= models.mean(axis=0)
        gram = self.grams.sum(axis=0) / sum(len(x) for x, _ in tasks)
        images = np.array([_core.matmul(gram, each).ravel() for each in models])
        self.products = _core.matmul(models.reshape(len(models), -1), images.T)
        self.grams, self.sums = map(np.add, (self.grams, self.sums), _moments(tasks, tested))

    def fit(self, codes: Array) -> SharedFunction:
        used, choices = np.unique(self.choices, return_inverse=True)
        weights = np.choose(choices, [*self._fits(codes, _RIDGES[used])])
        return SharedFunction(self.features, self.centre, self.units, weights)

    def _fits(self, codes: Array, ridges: Array) -> Iterator[Array]:
        """Solves (Σₜ sₜsₜᵀ ⊗ ΨₜᵀΨₜ + ridge)·A = Σₜ sₜ ⊗ ΨₜᵀYₜ, where each s begins with a 1."""
        codes = np.column_stack([np.ones(len(codes)), codes])
        (tasks, k), m = codes.shape, self.grams.shape[1]
        pairs = (codes[:, :, None] * codes[:, None, :]).reshape(tasks, -1)
        blocks = _core.matmul(pairs, self.grams.reshape(tasks, -1), transpose_a=True)
        gram = blocks.reshape(k, k, m, m).transpose(0, 2, 1, 3).reshape(k * m, k * m)
        sums = _core.matmul(codes, self.sums.reshape(tasks, -1), transpose_a=True)
        diagonal, regression = gram.diagonal() * (1 + 1e-12), _core.Regression()
        regression.add(np.zeros((1, k * m)))
        for ridge in ridges:
            np.fill_diagonal(gram, diagonal + np.repeat(ridge, [m, (k - 1) * m]))
            regression.factorize(1.0, gram)
            yield regression.solve(sums.reshape(k * m, -1)).reshape(k, m, -1)


def combined(weights: Array, code: Array) -> Array:
    total: Array = weights[0] + np.einsum("k,kfo->fo", code, weights[1:])
    return total


def _moments(tasks: list[Rows], chosen: list[Mask]) -> tuple[Array, Array]:
    """ΨᵀΨ and ΨᵀY over the chosen steps of each task."""
    parts = [(x[which], y[which]) for (x, y), which in zip(tasks, chosen, strict=True)]
    grams = [_core.matmul(x, x, transpose_a=True) for x, _ in parts]
    return np.array(grams), np.array([_core.matmul(x, y, transpose_a=True) for x, y in parts])


def _scaled(y: Array, centre: Array, units: Array) -> Array:
    scaled: Array = np.divide(y - centre, units, np.zeros_like(y), where=units > 0)
    return scaled
