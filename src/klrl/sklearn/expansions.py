"""Reads a fitted scikit-learn kernel model as f = k(·, points) @ weights + offset."""

from __future__ import annotations

import itertools
import math
from functools import reduce
from operator import mul
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist  # type: ignore[import-untyped]
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge

from klrl._checks import Array, as_array, as_points
from klrl.kernels import (
    RBF,
    Constant,
    CustomKernel,
    Kernel,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
)
from klrl.sklearn.adapter import KernelAdapter

CLASSIFIERS = (svm.SVC, svm.NuSVC)
REGRESSORS = (svm.SVR, svm.NuSVR, KernelRidge, GaussianProcessRegressor)


class Expansion(NamedTuple):
    kernel: Kernel
    points: Array
    weights: Array
    """(points,) or (points, outputs), as the model's own predictions are shaped."""
    offset: Array


class ManhattanLaplacian(CustomKernel):
    """exp(−gamma·|x − y|₁), which is scikit-learn's "laplacian"."""

    parameters: ClassVar[dict[str, float]] = {"gamma": 1.0}

    @staticmethod
    def gram(X: Array, Y: Array, gamma: float) -> Any:
        return np.exp(-gamma * cdist(X, Y, "cityblock"))


def read_expansion(model: Any) -> Expansion:
    """Of a fitted model among CLASSIFIERS or REGRESSORS."""
    if not (hasattr(model, "dual_coef_") or hasattr(model, "alpha_")):
        raise NotFittedError("estimator is not fitted, so there is nothing to compress")
    if getattr(model, "kernel", None) == "precomputed":
        raise ValueError("estimator has a precomputed kernel, and so no points to keep")
    if isinstance(model, GaussianProcessRegressor):
        return _of_gaussian_process(model)
    if isinstance(model, KernelRidge):
        points, weights = _dense(model.X_fit_), as_array(model.dual_coef_, "dual_coef_")
        gamma = 1 / points.shape[1] if model.gamma is None else model.gamma
        kernel = _pairwise_kernel(model, gamma, points.shape[1])
        return Expansion(kernel, points, weights, np.zeros(weights.shape[1:]))
    return _of_support_vector_machine(model)


def class_pairs(classes: int) -> list[tuple[int, int]]:
    """In the order of an SVC's one-against-one functions."""
    return list(itertools.combinations(range(classes), 2))


def _of_gaussian_process(model: Any) -> Expansion:
    points = _dense(model.X_train_)
    weights = as_array(model.alpha_ * model._y_train_std, "alpha_")
    if weights.shape[1:] == (1,):
        weights = weights[:, 0]
    offset = np.broadcast_to(model._y_train_mean, weights.shape[1:] or 1)
    kernel = _converted_kernel(model.kernel_, points.shape[1])
    return Expansion(kernel, points, weights, offset.reshape(weights.shape[1:]) + 0.0)


def _of_support_vector_machine(model: Any) -> Expansion:
    # With a callable kernel it keeps all the training rows in place of its support vectors.
    rows = model._BaseLibSVM__Xfit if callable(model.kernel) else None
    points = _dense(model.support_vectors_) if rows is None else _dense(rows)[model.support_]
    kernel = _pairwise_kernel(model, model._gamma, points.shape[1])
    duals, offset = as_array(model.dual_coef_, "dual_coef_"), model.intercept_.copy()
    if len(getattr(model, "classes_", ())) <= 2:
        return Expansion(kernel, points, duals[0], offset.reshape(()))
    # A support vector has a coefficient against each class but its own.
    owners = np.arange(len(duals) + 1).repeat(model.n_support_)
    columns = [
        duals[second - 1] * (owners == first) + duals[first] * (owners == second)
        for first, second in class_pairs(len(duals) + 1)
    ]
    return Expansion(kernel, points, np.column_stack(columns), offset)


def _dense(rows: Any) -> Array:
    if hasattr(rows, "tocsc"):
        raise ValueError("estimator was fitted on a sparse X, and klrl's kernels need dense points")
    return as_points(rows, "the estimator's points")


def _pairwise_kernel(model: Any, gamma: float, width: int) -> Kernel:
    match model.kernel:
        case kernels.Kernel():
            return _converted_kernel(model.kernel, width)
        case "linear":
            return Linear()
        case "rbf" | "laplacian" if gamma == 0:
            return Constant()
        case "rbf":
            return RBF(1 / math.sqrt(2 * gamma))
        case "laplacian":
            return ManhattanLaplacian(gamma=gamma)
        case "poly" | "polynomial":
            if min(gamma, model.degree) > 0 and model.coef0 >= 0 and model.degree % 1 == 0:
                return Polynomial(model.degree, model.coef0 / gamma, gamma**model.degree)
            raise ValueError(
                "estimator's polynomial kernel needs gamma > 0, coef0 ≥ 0 and a whole degree ≥ 1"
            )
    raise ValueError(
        f"estimator has the kernel {model.kernel!r}; compress takes 'rbf', 'laplacian', 'poly', "
        "'linear', a Gaussian process's kernel or a KernelAdapter"
    )


def _converted_kernel(kernel: Any, width: int) -> Kernel:
    if (converted := _without_noise(kernel, width)) is None:
        raise ValueError(f"estimator's kernel is only noise: {kernel!r}")
    return converted


def _without_noise(kernel: Any, width: int) -> Kernel | None:
    """k(X, Y) for two sets of rows, between which a WhiteKernel is 0. None if all of it is."""
    kind = type(kernel)
    if kind is not KernelAdapter and kind.__module__ != kernels.__name__:
        raise ValueError(
            f"estimator's kernel holds a {kind.__name__}, which is not one of scikit-learn's own "
            "classes, so klrl does not know its formula"
        )
    match kernel:
        case KernelAdapter():
            return kernel.kernel
        case kernels.WhiteKernel():
            return None
        case kernels.Sum():
            first, second = _without_noise(kernel.k1, width), _without_noise(kernel.k2, width)
            return first + second if first and second else first or second
        case kernels.Product():
            first, second = _without_noise(kernel.k1, width), _without_noise(kernel.k2, width)
            return first * second if first and second else None
        case kernels.Exponentiation() if kernel.exponent >= 1 and kernel.exponent % 1 == 0:
            base = _without_noise(kernel.kernel, width)
            return reduce(mul, [base] * int(kernel.exponent)) if base else None
        case kernels.ConstantKernel():
            return Constant(kernel.constant_value) if kernel.constant_value else None
        case kernels.Matern() if kernel.nu in (0.5, 1.5, 2.5):
            return Matern(kernel.length_scale, kernel.nu)
        case kernels.RBF() if getattr(kernel, "nu", math.inf) == math.inf:  # Matern is an RBF
            return RBF(kernel.length_scale)
        case kernels.RationalQuadratic():
            return RationalQuadratic(kernel.length_scale, kernel.alpha)
        case kernels.ExpSineSquared() if width == 1:
            return Periodic(kernel.length_scale, kernel.periodicity)
        case kernels.DotProduct():
            return Linear() + float(kernel.sigma_0) ** 2
    raise ValueError(
        f"estimator's kernel holds {kernel!r}, which klrl does not have on {width} columns"
    )
