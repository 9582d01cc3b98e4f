"""The marginal likelihood, exact for few rows and by blocks for many.

The approximation is Vecchia's, with blocks: log p(y) ≈ log p(anchors) + Σ log p(block | anchors).
The anchors are random rows, which show the long length scales. A block is a patch of neighbouring
rows, which shows the short ones that a random sample would take for noise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.gp.rows import Indices, Rows
from klrl.kernels import Kernel


class Blocks(NamedTuple):
    anchors: int
    max_rows: int
    """In a block."""
    max_count: int
    """Of blocks. They are spread over the inputs, and the other rows are left out."""


class Evaluation(NamedTuple):
    log_likelihood: float
    misfit: float
    """yᵀ(K + noise)⁻¹y"""
    gradient: Array
    """By the logarithms of the kernel's parameters, and then of each group's noise."""
    information: Array
    """Stands in for minus the Hessian, by the same parameters."""
    relative_error: float
    """The squared leave-one-out errors over the squared targets. It comes with the derivatives."""


class Likelihood:
    """Σ times·log p(rows), over the `terms` (times, rows).

    Each of the `groups` of outputs has its own noise variance. `count` is the n of n·log 2π.
    """

    def __init__(self, terms: list[tuple[int, Rows]], groups: list[Indices]) -> None:
        self._terms = [
            (times, rows.x, np.ascontiguousarray(rows.y[:, outputs]), 1 / rows.weights, group)
            for times, rows in terms
            for group, outputs in enumerate(groups)
            if times
        ]
        self.count = sum(times * y.size for times, _, y, _, _ in self._terms)

    def __call__(self, kernel: Kernel, noises: Array, *, derivatives: bool) -> Evaluation | None:
        """None where a covariance is not positive definite to rounding."""
        misfit = log_determinant = squares = power = 0.0
        kernel_size = len(kernel.parameter_vector()) if derivatives else 0
        size = kernel_size + len(noises)
        gradient, information = np.zeros(size), np.zeros((size, size))
        for times, x, y, variances, group in self._terms:
            found = _core.evidence(kernel.native, x, y, noises[group] * variances, derivatives)
            if found is None:
                return None
            misfits, term_log_determinant, term_gradient, term_information, errors, _ = found
            misfit += times * float(misfits.sum())
            log_determinant += times * y.shape[1] * term_log_determinant
            if derivatives:
                indices = np.array([*range(kernel_size), kernel_size + group])
                gradient[indices] += times * term_gradient
                information[indices[:, None], indices] += times * term_information
                squares += times * float(np.sum(errors**2 / variances[:, None]))
                power += times * float(np.sum(y**2 / variances[:, None]))
        value = -(misfit + log_determinant + self.count * math.log(2 * math.pi)) / 2
        if not (math.isfinite(value) and np.isfinite(information).all()):
            return None
        return Evaluation(value, misfit, gradient, information, squares / (power or 1))


def block_terms(rows: Rows, blocks: Blocks, lengths: Array, seed: int) -> list[tuple[int, Rows]]:
    """Sets of rows, each with the number of times that its exact likelihood counts.

    log p(patch | anchors) = log p(anchors, patch) − log p(anchors).
    """
    order = np.random.default_rng(seed).permutation(len(rows.x))
    anchors, rest = order[: blocks.anchors], order[blocks.anchors :]
    patches = _patches(rows.x, rest, lengths, blocks.max_rows, blocks.max_count)
    joint = [(1, rows.take(np.r_[anchors, patch])) for patch in patches]
    return [*joint, (1 - len(patches), rows.take(anchors))]


def _patches(x: Array, index: Indices, lengths: Array, size: int, count: int) -> list[Indices]:
    """At most `count` leaves of a k-d tree that cuts where the rows span most length scales."""
    leaves = math.ceil(len(index) / size)
    if count == 0 or leaves <= 1:
        return [index][:count]
    sample = index[:: math.ceil(len(index) / 256)]
    low, high = np.quantile(x[sample], [0.05, 0.95], axis=0)
    widest = ((high - low) / lengths).argmax()
    index = index[np.argsort(x[index, widest], kind="stable")]
    if count == 1:  # a stretch from the middle, so that the edges are not favoured
        return _patches(x, index[len(index) // 4 :][: len(index) // 2 + 1], lengths, size, 1)
    cut = len(index) * (leaves // 2) // leaves
    count = min(count, leaves)
    return _patches(x, index[:cut], lengths, size, count // 2) + _patches(
        x, index[cut:], lengths, size, count - count // 2
    )
