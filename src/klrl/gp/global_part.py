"""The part of a batch GP that spans the whole table: a kernel expansion plus a linear term."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.metric import Metric
from klrl.gp.rows import Indices, Rows
from klrl.kernels import Kernel

_CANDIDATES_PER_POINT = 4
_MIN_NOVELTY = 1e-7


class LeftOut(NamedTuple):
    """Each row's error when it is predicted from the others."""

    errors: Array
    variances: Array
    precision: Array | None
    """For the exact GP, the inverse Q of the targets' covariance."""

    def pair_squares(self, near: Indices) -> Array:
        """Entry (i, k) is the squared standardised error of row near[i, k], without row i too.

        With row i in, its own error would show in its neighbours' errors, and seem predictable.
        """
        assert self.precision is not None
        coefficients, shared = (
            self.errors / self.variances,
            np.take_along_axis(self.precision, near, 1),
        )
        precisions = 1 / self.variances[near]
        left = np.maximum(precisions - shared**2 * self.variances[:, None], 1e-12 * precisions)
        squares: Array = (coefficients[near] - shared * self.errors[:, None]) ** 2 / left
        return squares


class GlobalPart(Stateful, saved_as="GlobalPart"):
    """The posterior of y = f(x·matrix) + [x, 1]·β + noise, where f has the given kernel.

    `linear` holds the prior variances of β. With no `matrix` the kernel reads x itself, and there
    is no linear term. With no `points`, which are rows of x, it is the exact GP.
    """

    _saved = entries("kernel", "noise", "matrix", "is_exact", "posterior", roots="_roots")

    def __init__(
        self,
        rows: Rows,
        kernel: Kernel,
        noise: float,
        points: Array | None,
        matrix: Array | None = None,
        linear: Array | None = None,
    ) -> None:
        self.kernel, self.noise, self.matrix, self.is_exact = kernel, noise, matrix, points is None
        self._roots = None if linear is None else np.sqrt(linear)
        self.posterior = _core.BatchPosterior(
            kernel.native,
            *self.inputs(rows.x),
            rows.y[:, 0],
            noise / rows.weights,
            None if points is None else self.inputs(points)[0],
        )

    @classmethod
    def from_metric(cls, rows: Rows, metric: Metric) -> GlobalPart:
        return cls(rows, metric.kernel, metric.noise, metric.points, metric.matrix, metric.linear)

    def inputs(self, x: Array) -> tuple[Array, Array]:
        """What the kernel reads, and the linear features, scaled for standard normal weights."""
        if self.matrix is None or self._roots is None:
            return x, np.zeros((len(x), 1))
        linear = np.empty((len(x), len(self._roots)))
        np.multiply(x, self._roots[:-1], out=linear[:, :-1])
        linear[:, -1] = self._roots[-1]
        return _core.matmul(x, self.matrix), linear

    def means(self, x: Array) -> Array:
        return self.posterior.means(*self.inputs(x))

    def slopes(self) -> Array:
        """The mean of β: (d + 1,)."""
        if self._roots is None:
            return np.zeros(self.posterior.points.shape[1] + 1)
        return self.posterior.slopes * self._roots

    def gradients(self, x: Array) -> Array:
        posterior = self.posterior
        by_u = self.kernel.gradient(self.inputs(x)[0], posterior.points, posterior.coefficients)
        by_x = by_u if self.matrix is None else _core.matmul(by_u, self.matrix, transpose_b=True)
        return by_x + self.slopes()[:-1]

    def left_out(self, rows: Rows, count: int) -> LeftOut:
        """For the rows that it was fitted to.

        The sparse GP leaves out only each of the first `count`, and gives the others' residuals.
        """
        if self.is_exact:
            precision = self.posterior.precision()
            variances = 1 / precision.diagonal().clip(1e-300)
            return LeftOut(self.posterior.coefficients * variances, variances, precision)
        errors, variances = rows.y[:, 0] - self.means(rows.x), self.noise / rows.weights
        latent = self.posterior.variances(*self.inputs(rows.x[:count]))[:, 1]
        kept = (1 - latent / variances[:count]).clip(1e-6)
        errors[:count] /= kept
        variances[:count] /= kept
        return LeftOut(errors, variances, None)


def spanning_rows(kernel: Kernel, u: Array, count: int) -> Indices:
    """At most `count` of the first rows of u that span the others well, by pivoted Cholesky."""
    dictionary = _core.Dictionary(kernel.native, u.shape[1])
    chosen = dictionary.admit_pivots(u[: _CANDIDATES_PER_POINT * count], _MIN_NOVELTY, count)
    return np.array(chosen, np.intp)
