"""`LassoCV` with scikit-learn's defaults, and the sparse coding of image patches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Case, Row
from lasso_peers import PATHS, loosest, relative_gaps, step_tols

from problems import correlated_design, image_patches, sparse_design

TOL, FOLDS = 1e-4, 5
SLACK = 2  # celer certifies with a better dual point than the one checked here

# (X, y, alphas) → coefficients (p, alphas), with an intercept.
PathSolver = Callable[[Any, Any, Any], Any]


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

    def at_the_gap(path: Callable[..., Any], tols: Any) -> Callable[[], Any]:
        """With the loosest `tol` that meets the gap along the first fold's path."""
        fold = x[n // FOLDS :], y[n // FOLDS :], alphas
        tol = loosest(
            lambda tol: path(tol, *fold),
            tols,
            lambda coefs: relative_gaps(*fold, coefs).max() <= SLACK * TOL,
        )
        return partial(cross_validate, partial(path, tol), x, y, alphas)

    def agrees(answer: Any, ours: Any) -> bool:
        errors, alpha, coef = answer
        certified = relative_gaps(x, y, alpha, coef[:, None])[0] <= SLACK * TOL
        return bool(certified and np.allclose(errors, ours[0], rtol=0.05, atol=0))

    tols = TOL * 0.5 ** np.arange(12)
    peers = {
        "scikit-learn": partial(estimator, linear_model.LassoCV, max_iter=100_000),
        "celer": at_the_gap(celer_path, tols),
        "skglm": at_the_gap(skglm_path, 2 * alphas[0] * tols),
        **{name: at_the_gap(path, step_tols(TOL)) for name, path in PATHS.items()},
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
