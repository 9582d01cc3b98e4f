"""The LASSO to a duality gap of 1e-8·|y|²/(2n), on X in the column order that the peers prefer."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Case, Row

import klrl
from problems import alpha_max, collinear_design, correlated_design

TOL = 1e-8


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

    def loosest(solve: Callable[[float], Any], first: float) -> Callable[[], Any]:
        """Each peer's `tol` means something else, so it gets the loosest that meets the gap."""
        with warnings.catch_warnings(action="ignore"):
            for tol in first * 0.3 ** np.arange(8):
                if meets_gap(x, y, alpha, solve(tol)):
                    break
        return partial(solve, tol)

    peers = {
        "scikit-learn": loosest(scikit_learn, TOL / 2),
        "celer": loosest(partial(estimator, celer), TOL / 2),
        "skglm": loosest(partial(estimator, skglm), 100 * TOL * alpha),
    }
    if n > p:
        peers["scikit-learn (Gram)"] = loosest(partial(scikit_learn, gram=True), TOL / 2)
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
