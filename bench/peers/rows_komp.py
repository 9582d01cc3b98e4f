"""KOMP with 10 outputs. A good answer is as small and as close as klrl's."""

from functools import partial
from typing import Any

import numpy as np
import numpy_komp
from harness import Case, Row

import klrl
from problems import trajectory_states

LENGTH = 1.0
KERNEL = klrl.RBF(LENGTH)


def distance(x: Any, w: Any, indices: Any, weights: Any) -> float:
    change = w.copy()
    change[indices] -= weights
    return float(np.sqrt(np.vdot(change, KERNEL.matvec(x, x, change))))


def trajectories(n: int) -> Case:
    """Prunes within 1% of the function's norm."""
    x, w = trajectory_states(n), np.random.default_rng(1).normal(size=(n, 10))
    tol = 0.01 * distance(x, w, [], 0)

    def agrees(answer: Any, ours: Any) -> bool:
        small = len(answer[0]) <= 1.05 * len(ours[0]) + 1
        return small and distance(x, w, *answer[:2]) <= tol

    peer = partial(numpy_komp.by_pivoting, x, w, LENGTH, tol)
    return Case(partial(klrl.komp, KERNEL, x, w, tol), {"NumPy": peer}, agrees)


def full_rank() -> Case:
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1000, 8)), rng.normal(size=(1000, 10))

    def agrees(answer: Any, ours: Any) -> bool:
        same = np.array_equal(answer[0], ours.indices)
        return same and bool(np.isclose(distance(x, w, *answer[:2]), ours.error))

    peer = partial(numpy_komp.at_full_rank, x, w, LENGTH, 500)
    return Case(partial(klrl.komp, KERNEL, x, w, max_size=500), {"NumPy": peer}, agrees)


ROWS = [
    Row("komp-1000", "KOMP, 1000 trajectory states", partial(trajectories, 1000)),
    Row("komp-20000", "KOMP, 20,000 trajectory states", partial(trajectories, 20_000)),
    Row("komp-full", "KOMP, 1000 points of full rank to 500", full_rank),
]
