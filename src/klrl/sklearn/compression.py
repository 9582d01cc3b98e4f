"""Shrinks a fitted kernel model by KOMP, so that it predicts from few points."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from klrl._checks import Array, as_count, as_points, as_real
from klrl.kernels import Kernel
from klrl.parts.data_pruning import Pruned, prune_on_rows
from klrl.pruning import komp
from klrl.sklearn.expansions import CLASSIFIERS, REGRESSORS, class_pairs, read_expansion
from klrl.sklearn.regressor import plain_rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# A quarter of the rows are held out, and at least this many. Twice as many must be left to fit.
_MIN_HELD_OUT = 50


def compress(
    estimator: Any, *, max_size: int | None = None, tol: float = 0.0, X: ArrayLike | None = None
) -> Any:
    """A small copy of a fitted SVR, SVC, KernelRidge or GaussianProcessRegressor.

    It drops points while `error_` is within `tol`, and keeps at most `max_size`, which wins.
    Without X, that is the RKHS distance to the estimator's function. With X, it is the root mean
    square difference on rows held out of X, and the points are chosen and refitted on the others.
    With under 150 distinct rows, it is a bound on that difference, from the RKHS distance.

    The result is a `CompressedRegressor` or a `CompressedClassifier`. A `Pipeline` gives a pipeline
    that ends in one, and shares the earlier steps.
    """
    if isinstance(estimator, Pipeline):
        *earlier, (name, last) = estimator.steps
        # A slice of the pipeline would count as unfitted if it ended in a stateless step.
        for _, step in earlier:
            if X is not None and hasattr(step, "transform"):
                X = step.transform(X)
        pipeline = copy.copy(estimator)
        pipeline.steps = [*earlier, (name, compress(last, max_size=max_size, tol=tol, X=X))]
        return pipeline
    _require_kind(estimator, CLASSIFIERS + REGRESSORS)
    kind = CompressedClassifier if isinstance(estimator, CLASSIFIERS) else CompressedRegressor
    small = kind(clone(estimator), max_size=max_size, tol=tol)
    small._compress(estimator, X)
    return small


class _Compressed(BaseEstimator):  # type: ignore[misc]
    _kinds: tuple[type, ...]

    def __init__(self, estimator: Any, *, max_size: int | None = None, tol: float = 0.0) -> None:
        self.estimator = estimator
        self.max_size = max_size
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fits a clone of `estimator`, and compresses it on X."""
        _require_kind(self.estimator, self._kinds)
        self._budget()
        validate_data(copy.copy(self), X)  # refuses a sparse X before the long fit
        self._compress(clone(self.estimator).fit(X, y), X)
        return self

    def _budget(self) -> tuple[float, int | None]:
        tol = as_real(self.tol, "tol", minimum=0)
        if self.max_size is None and tol == 0:
            raise ValueError("give max_size, a tol above 0, or both")
        return tol, None if self.max_size is None else as_count(self.max_size, "max_size")

    def _compress(self, model: Any, X: ArrayLike | None) -> None:
        tol, max_size = self._budget()
        kernel, points, given, offset = read_expansion(model)
        weights = given if given.ndim == 2 else given[:, None]
        if X is None:
            indices, kept, self.error_ = komp(kernel, points, weights, tol, max_size=max_size)
            centres, self.rkhs_error_ = points[indices], self.error_
        else:
            x = _as_rows(model, X, points.shape[1])
            centres, kept, self.error_ = _prune_for_rows(kernel, points, weights, x, tol, max_size)
            self.rkhs_error_ = (
                0.0 if kept is weights else _rkhs_distance(kernel, points, weights, centres, kept)
            )
        self.kernel_, self.points_, self.intercept_ = kernel, centres.copy(), offset[()]
        self.weights_ = kept.reshape(len(kept), *given.shape[1:]).copy()
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = points.shape[1]
        for name in ("feature_names_in_", "classes_"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))

    def _values(self, X: ArrayLike) -> Array:
        if "points_" not in vars(self):
            check_is_fitted(self, "points_")
        if (x := plain_rows(self, X)) is None:
            x = _as_rows(self, X, self.n_features_in_)
        values = self.kernel_.matvec(x, self.points_, self.weights_)
        return np.asarray(values + self.intercept_, float)


class CompressedRegressor(RegressorMixin, _Compressed):  # type: ignore[misc]
    """What `compress` makes of an SVR, NuSVR, KernelRidge or GaussianProcessRegressor.

    Parameters
    ----------
    estimator : estimator
        The model's settings, without its data. `fit` trains a clone of it.
    max_size, tol
        As in `compress`.

    Attributes
    ----------
    kernel_, points_, weights_, intercept_
        f(X) = kernel_(X, points_) @ weights_ + intercept_.
    error_
        What `tol` bounds. The squares of the outputs add.
    rkhs_error_
        No value at any x is further than rkhs_error_·√k(x, x) from the model's.
    """

    _kinds = REGRESSORS

    def predict(self, X: ArrayLike) -> Array:
        """Shaped as the model's own predictions are. Of a Gaussian process, this is the mean."""
        return self._values(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags


class CompressedClassifier(ClassifierMixin, _Compressed):  # type: ignore[misc]
    """What `compress` makes of an SVC or NuSVC.

    It has `classes_` and all that `CompressedRegressor` has. Its function is the decision function,
    with an output for each pair of classes if there are more than two.
    """

    _kinds = CLASSIFIERS

    def decision_function(self, X: ArrayLike) -> Array:
        """As the model's own, in its `decision_function_shape`."""
        values = self._values(X)
        if values.ndim == 1 or self.estimator.decision_function_shape == "ovo":
            return values
        return self._votes(values, break_ties=True)

    def predict(self, X: ArrayLike) -> Any:
        """The class of each row."""
        values = self._values(X)
        if values.ndim == 1:
            return self.classes_[(values >= 0).astype(int)]
        return self.classes_[self._votes(values, self.estimator.break_ties).argmax(axis=1)]

    def _votes(self, values: Array, break_ties: bool) -> Array:
        """How many pairs each class wins. Margins, worth under a third of a vote, break ties."""
        votes, margins = np.zeros((2, len(self.classes_), len(values)))
        # The model has no pairs for a class of no weight, and it numbers the others from 0.
        trained = math.isqrt(2 * values.shape[1]) + 1
        for column, (first, second) in zip(values.T, class_pairs(trained), strict=True):
            votes[first] += column > 0
            votes[second] += column <= 0
            margins[first] += column
            margins[second] -= column
        scores: Array = votes + break_ties * margins / (3 * (np.abs(margins) + 1))
        return scores.T


def _require_kind(estimator: Any, kinds: tuple[type, ...]) -> None:
    if type(estimator) not in kinds:
        names, got = ", ".join(kind.__name__ for kind in kinds), type(estimator).__name__
        if isinstance(estimator, kinds):
            got = f"the subclass {got}, which may predict in another way"
        raise TypeError(f"estimator must be one of {names}, got {got}")


def _as_rows(fitted: Any, X: ArrayLike, width: int) -> Array:
    return as_points(validate_data(fitted, X, reset=False, dtype=np.float64), "X", width)


def _prune_for_rows(
    kernel: Kernel, points: Array, weights: Array, x: Array, tol: float, max_size: int | None
) -> Pruned:
    """Its error holds for rows like x that it was not fitted to."""
    # Copies of a row stay on one side of the split.
    distinct, groups = np.unique(x, axis=0, return_inverse=True)
    if len(distinct) < 3 * _MIN_HELD_OUT:
        # No value moves by more than the RKHS distance times √k(x, x).
        scale = math.sqrt(kernel.diag(x).mean()) or 1.0
        indices, kept, distance = komp(kernel, points, weights, tol / scale, max_size=max_size)
        return Pruned(points[indices], kept, distance * scale)
    ranks = np.random.default_rng(0).permutation(len(distinct))[groups.reshape(-1)]
    held = ranks < max(len(distinct) // 4, _MIN_HELD_OUT)
    return prune_on_rows(kernel, points, weights, x[~held], tol, max_size, x[held])


def _rkhs_distance(
    kernel: Kernel, points: Array, weights: Array, others: Array, theirs: Array
) -> float:
    """Between two expansions in the RKHS, rounded up by what cancellation may hide."""
    terms, signed = np.vstack([points, others]), np.vstack([weights, -theirs])
    squared = float((signed * kernel.matvec(terms, terms, signed)).sum())
    sizes = (np.abs(signed) * np.sqrt(kernel.diag(terms))[:, None]).sum(axis=0)
    return math.sqrt(max(squared, 0.0) + 1e-15 * float((sizes**2).sum()))
