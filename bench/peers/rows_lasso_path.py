"""A sparse path of 100 alphas down to α_max/1000, at the end of which 3000 columns are in use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Case, Row
from lasso_peers import PATHS, loosest, relative_gaps, step_tols

import klrl
from problems import alpha_max, sparse_design

GAP = 1e-4  # of |y|²/n, at every alpha


def compare(n: int, p: int) -> Case:
    x, y = sparse_design(n, p)
    alphas = alpha_max(x, y) * np.geomspace(1, 1e-3, 100)

    def meets_gap(coefs: Any) -> bool:
        return bool(relative_gaps(x, y, alphas, coefs, centre=False).max() <= GAP)

    def at_the_gap(path: Callable[..., Any]) -> Callable[[], Any]:
        solve = partial(path, x=x, y=y, alphas=alphas, intercept=False)
        return partial(solve, loosest(solve, step_tols(GAP), meets_gap))

    return Case(
        lambda: klrl.lasso_path(x, y, alphas, tol=2 * GAP).coef.T,
        {name: at_the_gap(path) for name, path in PATHS.items()},
        lambda answer, _: meets_gap(answer),
    )


ROWS = [Row("lasso-path", "`lasso_path`, 5000 × 30000 sparse", partial(compare, 5000, 30_000))]
