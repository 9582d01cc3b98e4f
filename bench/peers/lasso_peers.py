"""What the LASSO's rows share: the duality gap, and glmnet and adelie at a given gap."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np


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


def loosest(solve: Callable[[float], Any], tols: Any, is_good: Callable[[Any], bool]) -> float:
    """Each peer's `tol` means something else, so it gets the first of `tols` that is good."""
    with warnings.catch_warnings(action="ignore"):
        return float(next((tol for tol in tols[:-1] if is_good(solve(tol))), tols[-1]))


def step_tols(gap: float) -> Any:
    """glmnet and adelie bound a step's square, so the gap goes as the root of their `tol`."""
    return 10 * gap**2 * 0.25 ** np.arange(12)


def glmnet_path(tol: float, x: Any, y: Any, alphas: Any, *, intercept: bool = True) -> Any:
    """Coefficients (p, alphas), from the Python package of glmnet's authors, glmstar."""
    from glmnet import GaussNet
    from glmnet.paths.fastnet import FastNetControl

    control = FastNetControl(thresh=tol, maxit=10**7, fdev=0, devmax=1)
    options = {"standardize": False, "fit_intercept": intercept, "control": control}
    return GaussNet(lambda_values=alphas, **options).fit(x, y).coefs_.T


def adelie_path(tol: float, x: Any, y: Any, alphas: Any, *, intercept: bool = True) -> Any:
    """Coefficients (p, alphas)."""
    import adelie

    design = np.asfortranarray(x) if isinstance(x, np.ndarray) else adelie.matrix.sparse(x)
    options = {"intercept": intercept, "max_iters": 10**7, "early_exit": False}
    state = adelie.grpnet(
        design, adelie.glm.gaussian(y), lmda_path=alphas, tol=tol, progress_bar=False, **options
    )
    return state.betas.toarray().T


PATHS = {"glmnet": glmnet_path, "adelie": adelie_path}
