"""The marginal likelihood, exact for few rows and by blocks for many.

The approximation is Vecchia's, with blocks: log p(y) ≈ log p(anchors) + Σ log p(block | anchors).
The anchors are random rows, which show the long length scales. A block is a patch of neighbouring
rows, which shows the short ones that a random sample would take for noise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.kernels import Kernel

Indices = NDArray[np.intp]


class Rows(NamedTuple):
    x: Array
    """(n, d)"""
    y: Array
    """(n, outputs)"""
    weights: Array
    """(n,), positive. A row's noise variance is divided by its weight."""

    def take(self, index: Indices | NDArray[np.bool_] | slice) -> Rows:
        return Rows(self.x[index], self.y[index], self.weights[index])


class Blocks(NamedTuple):
    anchors: int
    rows: int
    """The most in a block."""
    most: int
    """The most blocks. They are spread over the inputs, and the other rows are left out."""


class Evaluation(NamedTuple):
    log_likelihood: float
    misfit: float
    """yᵀ(K + noise)⁻¹y"""
    gradient: Array
    """By the logarithms of the kernel's parameters, and then of each group's noise."""
    information: Array


class Likelihood:
    """Of outputs in `groups`, each of which has a noise variance of its own."""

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
        misfit = log_determinant = 0.0
        own = len(kernel._vector()) if derivatives else 0
        size = own + len(noises)
        gradient, information = np.zeros(size), np.zeros((size, size))
        for times, x, y, variances, group in self._terms:
            found = _core.evidence(kernel._native, x, y, noises[group] * variances, derivatives)
            if found is None:
                return None
            misfit += times * float(found[0].sum())
            log_determinant += times * y.shape[1] * found[1]
            if derivatives:
                places = np.array([*range(own), own + group])
                gradient[places] += times * found[2]
                information[places[:, None], places] += times * found[3]
        value = -(misfit + log_determinant + self.count * math.log(2 * math.pi)) / 2
        if not (math.isfinite(value) and np.isfinite(information).all()):
            return None
        return Evaluation(value, misfit, gradient, information)


def block_terms(rows: Rows, blocks: Blocks, lengths: Array, seed: int) -> list[tuple[int, Rows]]:
    """Sets of rows, each with the number of times that its exact likelihood counts."""
    order = np.random.default_rng(seed).permutation(len(rows.x))
    anchors, rest = order[: blocks.anchors], order[blocks.anchors :]
    patches = _patches(rows.x, rest, lengths, blocks.rows, blocks.most)
    joint = [(1, rows.take(np.r_[anchors, patch])) for patch in patches]
    return [*joint, (1 - len(patches), rows.take(anchors))]


def _patches(x: Array, index: Indices, lengths: Array, size: int, count: int) -> list[Indices]:
    """At most `count` leaves of a k-d tree that cuts where the rows span most length scales."""
    leaves = -(-len(index) // size)
    if count == 0 or leaves <= 1:
        return [index][:count]
    low, high = np.quantile(x[index[:: -(-len(index) // 256)]], [0.05, 0.95], axis=0)
    index = index[np.argsort(x[index, ((high - low) / lengths).argmax()], kind="stable")]
    if count == 1:  # a stretch from the middle, so that the edges are not favoured
        return _patches(x, index[len(index) // 4 :][: len(index) // 2 + 1], lengths, size, 1)
    cut = len(index) * (leaves // 2) // leaves
    count = min(count, leaves)
    return _patches(x, index[:cut], lengths, size, count // 2) + _patches(
        x, index[cut:], lengths, size, count - count // 2
    )
