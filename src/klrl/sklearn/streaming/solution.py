"""One whole fit: tune, solve, leave the outliers out, and again if they mattered."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from klrl._checks import Array
from klrl.gp.outliers import gross_outliers, unlikely_rows
from klrl.gp.rows import Indices, Mask, Rows, column_spreads
from klrl.gp.tuning import Choices, Tuning, tune
from klrl.sklearn.streaming.ridge import Ridge, grown_ridge

_MAX_ROUNDS = 3
_RETUNING_SHARE = 0.15  # of the squared standardised errors, in rows whose outlier flag changed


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
    n = len(rows.x)
    order = np.random.default_rng(choices.seed).permutation(n)
    robust = choices.noise is None
    segments = [order[order < change], order[order >= change]] if robust else []
    outliers: Mask = np.zeros(n, bool)
    for segment in segments:
        outliers[segment] = gross_outliers(rows.take(segment))

    tuning: Tuning | None = None
    for _ in range(_MAX_ROUNDS):
        tuning = tuning or tune(rows.take(~outliers), choices)
        used = order[~outliers[order]]
        solution = Solution(
            grown_ridge(tuning.scaled(rows.take(used)), tuning, limit, novelty), used
        )
        errors, variances = solution.errors(rows)
        x, y, _ = tuning.scaled(rows)
        lengths = tuning.kernel._parts()[-1].params.get("length_scale")
        # Neighbours are found in the kernel's length scales, if it is one that `tune` chose.
        x = x / (column_spreads(x) if choices.kernel else np.asarray(lengths))
        found = np.zeros(n, bool)
        for segment in segments:
            found[segment] = unlikely_rows(
                x[segment], y[segment], errors[segment], variances[segment]
            )
        changed, outliers = found != outliers, found
        squares = errors**2 / variances
        share = squares[changed].sum(axis=0) / (squares[changed | ~found].sum(axis=0) + 1e-300)
        if share.max() > _RETUNING_SHARE:
            tuning = None
        elif share.max() < _RETUNING_SHARE / 3:
            break
    return solution
