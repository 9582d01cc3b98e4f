"""scikit-learn's cross-validated LASSO and elastic net, fitted by klrl's solver."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing
from sklearn.utils.validation import validate_data

from klrl import _core
from klrl._checks import Array, as_array
from klrl.sklearn.lasso import (
    X_CHECKS,
    OnnxConvertible,
    PenaltyFactor,
    set_solution,
    solver_settings,
    warn_of_gap,
)
from klrl.sparse_coding.problem import Problem

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class ElasticNetCV(PenaltyFactor, OnnxConvertible, linear_model.ElasticNetCV):  # type: ignore[misc]
    """`ElasticNet` at the alpha and l1_ratio whose error on held-out rows is least.

    The parameters and attributes are those of `sklearn.linear_model.ElasticNetCV`. The folds share
    klrl's threads. `n_jobs`, `verbose`, `precompute`, `copy_X`, `selection` and `random_state` have
    no effect.

    The added parameter `penalty_factor` (p,) multiplies each column's penalty, and may hold zeros.

    It also has `alpha_1se_`, the largest alpha at `l1_ratio_` whose error is within one standard
    error of the least.
    """

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """For a dense or sparse X, and y of shape (n,). `params` are routed to the splitter."""
        self.l1_ratio_ = _fit(self, X, y, sample_weight, params)
        return self


class LassoCV(PenaltyFactor, OnnxConvertible, linear_model.LassoCV):  # type: ignore[misc]
    """`Lasso` at the alpha whose error on held-out rows is least.

    The parameters and attributes are those of `sklearn.linear_model.LassoCV`. The folds share
    klrl's threads. `n_jobs`, `verbose`, `precompute`, `copy_X`, `selection` and `random_state` have
    no effect.

    The added parameter `penalty_factor` (p,) multiplies each column's penalty, and may hold zeros.

    It also has `alpha_1se_`, the largest alpha whose error is within one standard error of the
    least.
    """

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """For a dense or sparse X, and y of shape (n,). `params` are routed to the splitter."""
        _fit(self, X, y, sample_weight, params)
        return self


def _fit(model: Any, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> float:
    """Returns the best l1_ratio."""
    model._validate_params()
    X, y = validate_data(model, X, y, y_numeric=True, **X_CHECKS)
    problem, settings = Problem(X, y, sample_weight), solver_settings(model, 1.0)
    ratios = as_array(getattr(model, "l1_ratio", 1.0), "l1_ratio").reshape(-1)
    if ratios.size == 0 or ratios.min() < 0 or ratios.max() > 1:
        raise ValueError(f"l1_ratio must hold numbers between 0 and 1, got {model.l1_ratio!r}")
    asked = _count_or_alphas(model)
    if isinstance(asked, int):
        alphas = problem.automatic_alphas(asked, model.eps, ratios.tolist(), settings)
    else:
        alphas = np.tile(asked, (len(ratios), 1))

    folds = _folds(model, X, y, sample_weight, params)
    errors, worst_gap = _core.cross_validate_lasso(
        problem.design, problem.targets[0], problem.weights, folds, ratios, alphas, settings
    )
    if worst_gap >= 0:  # it is negative if every fit converged
        warn_of_gap(worst_gap)
    errors = errors.reshape(len(ratios), len(folds), -1)
    ratio, step = np.unravel_index(errors.mean(axis=1).argmin(), alphas.shape)
    alpha, l1_ratio = float(alphas[ratio, step]), float(ratios[ratio])
    set_solution(model, problem, alpha, l1_ratio, None, X.dtype)
    model.alpha_ = np.float64(alpha)
    model.alpha_1se_ = _one_standard_error_alpha(alphas[ratio], errors[ratio])
    model.alphas_ = alphas if isinstance(asked, int) and len(ratios) > 1 else alphas[0]
    model.mse_path_ = errors.swapaxes(1, 2).squeeze()
    return l1_ratio


def _one_standard_error_alpha(alphas: Array, errors: Array) -> np.float64:
    """`errors` has shape (folds, alphas). A single fold has no spread, so it allows no margin."""
    means, folds = errors.mean(axis=0), len(errors)
    best = means.argmin()
    margin = errors[:, best].std() / np.sqrt(max(folds - 1, 1))
    return np.float64(alphas[means <= means[best] + margin].max(initial=alphas[best]))


def _count_or_alphas(model: Any) -> int | Array:
    """How many alphas to find, or those given, descending."""
    if model.alphas is None or isinstance(model.alphas, str):  # before scikit-learn 1.9
        return int(model.n_alphas) if isinstance(model.n_alphas, Integral) else 100
    if isinstance(model.alphas, Integral):
        return int(model.alphas)
    alphas = as_array(model.alphas, "alphas")
    if alphas.ndim != 1 or alphas.size == 0 or alphas.min() < 0:
        raise ValueError(f"alphas must hold numbers that are at least 0, got {model.alphas!r}")
    return np.sort(alphas)[::-1]


def _folds(
    model: Any, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The training and test rows of each."""
    splitter = check_cv(model.cv)
    if get_config()["enable_metadata_routing"]:
        if get_routing_for_object(splitter).consumes("split", ["sample_weight"]):
            params = params | {"sample_weight": sample_weight}
        params = process_routing(model, "fit", **params).splitter.split if params else {}
    elif params:
        raise ValueError(
            f"fit can pass {', '.join(params)} to cv only after "
            "sklearn.set_config(enable_metadata_routing=True)"
        )
    rows = np.arange(len(y))
    try:
        return [(rows[train], rows[test]) for train, test in splitter.split(X, y, **params)]
    except IndexError as error:
        raise ValueError(f"cv must give indices or masks of the rows of X: {error}") from None
