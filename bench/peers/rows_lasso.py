"""The LASSO to a duality gap of 1e-8·|y|²/(2n), on X in the column order that the peers prefer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Case, Row
from lasso_peers import PATHS, loosest, step_tols

import klrl
from problems import alpha_max, collinear_design, correlated_design

TOL = 1e-8
STEPS = 10  # glmnet and adelie reach a small alpha much sooner by a path from α_max


def meets_gap(x: Any, y: Any, alpha: float, coef: Any) -> bool:
    penalty, residual = len(y) * alpha, y - x @ coef
    dual = residual * min(1, penalty / np.abs(x.T @ residual).max())
    gap = residual @ residual / 2 + penalty * np.abs(coef).sum() - dual @ (y - dual / 2)
    return bool(gap <= TOL * (y @ y) / 2)


def compare(make: Callable[[int, int], Any], n: int, p: int, divisor: int) -> Case:
    import celer
    import skglm
    from sklearn.linear_model import lasso_path

    x, y = make(n, p)
    alpha = alpha_max(x, y) / divisor

    def scikit_learn(tol: float, gram: bool = False) -> Any:
        """The function under its estimator, which skips the checks."""
        products = {"precompute": x.T @ x, "Xy": x.T @ y} if gram else {"precompute": False}
        options = {"tol": tol, "max_iter": 100_000, "check_input": False}
        return lasso_path(x, y, alphas=[alpha], **products, **options)[1][:, 0]

    def estimator(package: Any, tol: float) -> Any:
        return package.Lasso(alpha, tol=tol, fit_intercept=False).fit(x, y).coef_

    def last_of(path: Callable[..., Any], tol: float) -> Any:
        return path(tol, x, y, alpha * np.geomspace(divisor, 1, STEPS), intercept=False)[:, -1]

    def at_the_gap(solve: Callable[[float], Any], tols: Any) -> Callable[[], Any]:
        return partial(solve, loosest(solve, tols, partial(meets_gap, x, y, alpha)))

    tols = TOL * 0.3 ** np.arange(8)
    peers = {
        "scikit-learn": at_the_gap(scikit_learn, tols / 2),
        "celer": at_the_gap(partial(estimator, celer), tols / 2),
        "skglm": at_the_gap(partial(estimator, skglm), 100 * alpha * tols),
    }
    for name, path in PATHS.items():
        peers[name] = at_the_gap(partial(last_of, path), step_tols(TOL / 2))
    if n > p:
        peers["scikit-learn (Gram)"] = at_the_gap(partial(scikit_learn, gram=True), tols / 2)
    return Case(
        lambda: klrl.lasso(x, y, alpha).coef,
        peers,
        lambda answer, _: meets_gap(x, y, alpha, answer),
    )


ROWS = [
    Row(
        f"lasso-{name}",
        f"LASSO, {n} × {p}{note}, α_max/{divisor}",
        partial(compare, make, n, p, divisor),
    )
    for name, make, note, n, p, divisor in [
        ("small", collinear_design, " ill-conditioned", 500, 10, 1000),
        ("wide-20", correlated_design, "", 1000, 5000, 20),
        ("wide-100", correlated_design, "", 1000, 5000, 100),
        ("tall", correlated_design, "", 5000, 500, 100),
    ]
]
