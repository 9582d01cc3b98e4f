"""One whole fit: tune, solve, leave the outliers out, and again if they mattered."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from klrl._checks import Array, Mask
from klrl.gp.outliers import fit_without_outliers
from klrl.gp.rows import Indices, Rows
from klrl.gp.tuning import Choices, Tuning, search_lengths, tune
from klrl.sklearn.streaming.ridge import Ridge, grown_ridge


class Solution(NamedTuple):
    ridge: Ridge
    used: Indices
    """Which rows the ridge holds, in its order."""

    def errors(self, rows: Rows) -> tuple[Array, Array]:
        """Each row's scaled error and its variance, in the order given."""
        ridge, (x, y, weights) = self.ridge, self.ridge.tuning.scaled(rows)
        errors = y - ridge.predict(x)
        # The outliers get the typical variance for their weight.
        variances = (
            np.median(ridge.variances * ridge.rows.weights[:, None], axis=0) / weights[:, None]
        )
        errors[self.used], variances[self.used] = ridge.errors, ridge.variances
        return errors, variances


def solve(
    rows: Rows, choices: Choices, limit: int, novelty: float | None, change: int = 0
) -> Solution:
    """Fits at most `limit` points. Outliers are sought before and after row `change` apart."""
    order = np.random.default_rng(choices.seed).permutation(len(rows.x))
    tunings: list[Tuning] = []

    def fit(kept: Mask, retune: bool) -> tuple[Solution, Array, Array, Array]:
        if retune:
            tunings.append(tune(rows.take(kept), choices))
        tuning, used = tunings[-1], order[kept[order]]
        ridge = grown_ridge(tuning.scaled(rows.take(used)), tuning, limit, novelty)
        solution, x = Solution(ridge, used), tuning.warp(rows.x)
        errors, variances = solution.errors(rows)
        x = x / search_lengths(tuning.kernel, x)
        return solution, x, errors * tuning.y_scale, variances * tuning.y_scale**2

    mode = choices.outliers if choices.noise is None else "keep"
    return fit_without_outliers(rows, fit, mode, [order[order < change], order[order >= change]])[0]
