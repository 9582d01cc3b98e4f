"""scikit-learn's LASSO and elastic net, fitted by klrl's solver.

They inherit their parameters and `predict`, and so follow the scikit-learn that is installed.
"""

from __future__ import annotations

import inspect
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from klrl._checks import MAX_COUNT, Array, as_array
from klrl.sparse_coding.problem import Problem, Settings

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

X_CHECKS = {"accept_sparse": "csc", "dtype": [np.float64, np.float32]}


class PenaltyFactor:
    """Adds the parameter `penalty_factor` to those of the installed scikit-learn's class."""

    penalty_factor: ArrayLike | None = None  # for pickles from before it existed

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if PenaltyFactor not in cls.__bases__:
            return
        inherited = cls.__init__

        def initialize(self: Any, *args: Any, penalty_factor: Any = None, **others: Any) -> None:
            inherited(self, *args, **others)
            self.penalty_factor = penalty_factor

        # scikit-learn finds an estimator's parameters in this signature.
        old = inspect.signature(inherited)
        added = inspect.Parameter("penalty_factor", inspect.Parameter.KEYWORD_ONLY, default=None)
        new = old.replace(parameters=[*old.parameters.values(), added])
        vars(initialize)["__signature__"] = new
        cls.__init__ = initialize  # type: ignore[method-assign]


class OnnxConvertible:
    """skl2onnx finds converters by exact class. For any other class it calls these methods."""

    def onnx_converter(self) -> Any:
        from skl2onnx.operator_converters.linear_regressor import convert_sklearn_linear_regressor

        kind: Any = type(self)
        if kind.predict not in (linear_model.ElasticNet.predict, linear_model.ElasticNetCV.predict):
            raise TypeError(f"{kind.__name__} overrides predict, so it needs its own converter")
        return convert_sklearn_linear_regressor

    def onnx_shape_calculator(self) -> Any:
        from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes

        return calculate_linear_regressor_output_shapes


class ElasticNet(PenaltyFactor, OnnxConvertible, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimises |y − Xw − b|²/(2n) + alpha·(l1_ratio·|w|₁ + (1 − l1_ratio)·|w|²/2).

    The parameters and attributes are those of `sklearn.linear_model.ElasticNet`. `precompute`,
    `copy_X`, `selection` and `random_state` have no effect, and X is never written.

    The added parameter `penalty_factor` (p,) multiplies each column's penalty, and may hold zeros.
    """

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> Self:
        """For a dense or sparse X, and y of shape (n,) or (n, targets). Input is always checked."""
        _fit(self, X, y, sample_weight)
        return self


class Lasso(PenaltyFactor, OnnxConvertible, linear_model.Lasso):  # type: ignore[misc]
    """Minimises |y − Xw − b|²/(2n) + alpha·|w|₁.

    The parameters and attributes are those of `sklearn.linear_model.Lasso`. `precompute`, `copy_X`,
    `selection` and `random_state` have no effect, and X is never written.

    The added parameter `penalty_factor` (p,) multiplies each column's penalty, and may hold zeros.
    """

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> Self:
        """For a dense or sparse X, and y of shape (n,) or (n, targets). Input is always checked."""
        _fit(self, X, y, sample_weight)
        return self


def _fit(model: Any, X: Any, y: Any, sample_weight: Any) -> None:
    model._validate_params()
    X, y = validate_data(model, X, y, multi_output=True, y_numeric=True, **X_CHECKS)
    problem, starts = Problem(X, y, sample_weight), None
    if model.warm_start and hasattr(model, "coef_"):
        starts = np.atleast_2d(as_array(model.coef_, "coef_"))
        if starts.shape != (shape := (len(problem.targets), problem.features)):
            raise ValueError(f"warm_start needs a coef_ of shape {shape}, got {starts.shape}")
    set_solution(model, problem, model.alpha, model.l1_ratio, starts, X.dtype)


def solver_settings(model: Any, l1_ratio: float) -> Settings:
    """scikit-learn allows a gap of tol·|y|²/n, which is twice what klrl's `tol` does."""
    max_iter = min(int(model.max_iter or MAX_COUNT), MAX_COUNT)
    flags = bool(model.positive), bool(model.fit_intercept)
    settings = Settings(2 * float(model.tol), max_iter, float(l1_ratio), *flags)
    return settings.with_factors(model.penalty_factor, model.n_features_in_)


def set_solution(
    model: Any, problem: Problem, alpha: float, l1_ratio: float, starts: Array | None, dtype: Any
) -> None:
    """Solves, and sets the attributes in scikit-learn's shapes."""
    coefs, intercepts, gaps, iterations, converged = problem.solve(
        [float(alpha)], starts, solver_settings(model, l1_ratio)
    )
    if not all(converged):
        warn_of_gap(max(gap for gap, met in zip(gaps, converged, strict=True) if not met))
    each = 0 if len(coefs) == 1 else slice(None)  # a single target has no axis
    model.coef_ = coefs[each].astype(dtype, copy=False)
    model.dual_gap_ = np.array(gaps, dtype)[each]
    model.n_iter_ = iterations[each]
    offsets = np.array(intercepts, dtype)
    model.intercept_ = (offsets[0] if problem.flat else offsets) if model.fit_intercept else 0.0


def warn_of_gap(gap: float) -> None:
    warnings.warn(
        f"the solver stopped at a duality gap of {gap:.3g}, above tol·|y|²/n; "
        "raise alpha, tol or max_iter",
        ConvergenceWarning,
        stacklevel=2,
    )
