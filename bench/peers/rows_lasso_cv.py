"""`LassoCV` with scikit-learn's defaults, and the sparse coding of image patches."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Case, Row

from problems import correlated_design, image_patches, sparse_design

TOL, FOLDS = 1e-4, 5
SLACK = 2  # celer certifies with a better dual point than the one checked here

# (X, y, alphas) → coefficients (p, alphas), with an intercept.
PathSolver = Callable[[Any, Any, Any], Any]


def relative_gaps(x: Any, y: Any, alpha: Any, coefs: Any, *, centre: bool = True) -> Any:
    """Each column's duality gap over |y|²/n, which scikit-learn compares with `tol`."""
    y, penalty = y.reshape(len(y), -1), len(y) * alpha
    residuals = y - x @ coefs
    if centre:
        y, residuals = y - y.mean(axis=0), residuals - residuals.mean(axis=0)
    duals = residuals * np.minimum(1, penalty / np.abs(x.T @ residuals).max(axis=0).clip(1e-300))
    primal = (residuals**2).sum(axis=0) / 2 + penalty * np.abs(coefs).sum(axis=0)
    gaps = primal - (duals * (y - duals / 2)).sum(axis=0)
    return gaps / (y**2).sum(axis=0).clip(1e-300)  # a flat patch is all zeros


def celer_path(tol: float, x: Any, y: Any, alphas: Any) -> Any:
    import celer

    means, y = np.asarray(x.mean(axis=0)).ravel(), y - y.mean()
    shift = {"X_offset": means, "X_scale": np.ones(len(means))}
    if isinstance(x, np.ndarray):
        x, shift = np.subtract(x, means, order="F"), {}
    path = celer.celer_path(x, y, "lasso", alphas=alphas, tol=tol, prune=1, max_iter=100, **shift)
    return path[1]


def skglm_path(tol: float, x: Any, y: Any, alphas: Any) -> Any:
    import skglm

    return skglm.Lasso(tol=tol).path(x, y, alphas)[1][:-1]


def cross_validate(path: PathSolver, x: Any, y: Any, alphas: Any) -> tuple[Any, float, Any]:
    """The mean error at each alpha, the best alpha, and its coefficients on all the rows."""
    from sklearn.model_selection import KFold

    errors = np.zeros(len(alphas))
    for train, test in KFold(FOLDS).split(y):
        residuals = y[:, None] - x @ path(x[train], y[train], alphas)
        errors += ((residuals[test] - residuals[train].mean(axis=0)) ** 2).mean(axis=0) / FOLDS
    best = alphas[[errors.argmin()]]
    return errors, best[0], path(x, y, best)[:, 0]


def compare_cv(make: Callable[[int, int], Any], n: int, p: int) -> Case:
    from sklearn import linear_model

    from klrl.sklearn import LassoCV

    x, y = make(n, p)
    alphas = LassoCV().fit(x, y).alphas_

    def estimator(kind: Any, **options: Any) -> tuple[Any, float, Any]:
        model = kind(tol=TOL, cv=FOLDS, **options).fit(x, y)
        return model.mse_path_.mean(axis=1), model.alpha_, model.coef_

    def loosest(path: Callable[..., Any], first: float) -> Callable[[], Any]:
        """With the loosest `tol` that meets the gap along the first fold's path."""
        rows, targets = x[n // FOLDS :], y[n // FOLDS :]
        with warnings.catch_warnings(action="ignore"):
            for tol in first * 0.5 ** np.arange(12):
                coefs = path(tol, rows, targets, alphas)
                if relative_gaps(rows, targets, alphas, coefs).max() <= SLACK * TOL:
                    break
        return partial(cross_validate, partial(path, tol), x, y, alphas)

    def agrees(answer: Any, ours: Any) -> bool:
        errors, alpha, coef = answer
        certified = relative_gaps(x, y, alpha, coef[:, None])[0] <= SLACK * TOL
        return bool(certified and np.allclose(errors, ours[0], rtol=0.05, atol=0))

    peers = {
        "scikit-learn": partial(estimator, linear_model.LassoCV, max_iter=100_000),
        "celer": loosest(celer_path, TOL),
        "skglm": loosest(skglm_path, 2 * TOL * alphas[0]),
    }
    return Case(partial(estimator, LassoCV), peers, agrees)


def compare_coding(count: int, atoms: int, penalty: float) -> Case:
    """To the gap of 1e-8·|y|²/n that `sparse_encode` asks of coordinate descent."""
    from sklearn.decomposition import sparse_encode

    from klrl.sklearn import Lasso

    patches, dictionary = image_patches(count, atoms)
    alpha = penalty / patches.shape[1]
    model = Lasso(alpha, fit_intercept=False, tol=1e-8)

    def agrees(codes: Any, _: Any) -> bool:
        gaps = relative_gaps(dictionary.T, patches.T, alpha, codes.T, centre=False)
        return bool(gaps.max() <= 1e-8)

    encode = partial(sparse_encode, patches, dictionary, alpha=penalty, max_iter=100_000)
    return Case(
        lambda: model.fit(dictionary.T, patches.T).coef_,
        {f"`{name}`": partial(encode, algorithm=name) for name in ("lasso_cd", "lasso_lars")},
        agrees,
    )


ROWS = [
    *(
        Row(
            f"lasso-cv-{name}",
            f"`LassoCV`, {n} × {p}{note}",
            partial(compare_cv, make, n, p),
        )
        for name, make, note, n, p in [
            ("wide", correlated_design, "", 500, 5000),
            ("sparse", sparse_design, " sparse", 2000, 20_000),
            ("tall", correlated_design, "", 5000, 500),
        ]
    ),
    Row(
        "lasso-patches",
        "Coding 2000 patches with 256 atoms",
        partial(compare_coding, 2000, 256, 0.1),
    ),
]
