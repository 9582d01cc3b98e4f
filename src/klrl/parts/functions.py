"""Builds kernel functions from data: their points, and their fit."""

import math

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.kernels import Kernel

_CANDIDATES_PER_POINT = 3
_RIDGES = 10.0 ** np.arange(-7, 3, 2)  # These are in units of the kernel's variance.


def fit_function(
    kernel: Kernel, scaler: _core.Scaler, x: Array, y: Array, max_size: int
) -> _core.KernelFunction:
    """Kernel ridge regression of y (n × outputs) on at most `max_size` of the rows of x.

    Each output has the ridge that gives it the least leave-one-out error.
    """
    inputs, offset = scaler(x), y.mean(axis=0)
    dictionary = covering_dictionary(kernel, inputs, max_size)
    features, targets = dictionary.features(inputs), y - offset
    regression = _core.Regression()
    regression.add(features)
    fits, errors = [], []
    for ridge in _RIDGES:
        regression.factorize(ridge * regression.trace / len(x))
        fits.append(regression.fit(features, targets))
        errors.append(np.abs(regression.leave_one_out_errors(features, targets)).sum(axis=0))
    weights = np.choose(np.argmin(errors, axis=0), fits)
    return function_of(dictionary, weights, offset, scaler)


def constant_function(kernel: Kernel, dimension: int, offset: Array) -> _core.KernelFunction:
    """A function with no points, whose value is `offset` everywhere."""
    return function_of(
        _core.Dictionary(kernel.native, dimension), np.empty((0, len(offset))), offset
    )


def covering_dictionary(
    kernel: Kernel, inputs: Array, max_size: int, novelty: float = 0.0
) -> _core.Dictionary:
    """At most `max_size` of the inputs, by pivoted Cholesky.

    Pivoting through all of them would spend the points on rare ones, so it gets an even sample.
    """
    dictionary = _core.Dictionary(kernel.native, inputs.shape[1])
    sample = inputs[even_sample(len(inputs), _CANDIDATES_PER_POINT * max_size)]
    dictionary.admit_pivots(sample, novelty, max_size)
    return dictionary


def even_sample(rows: int, count: int) -> NDArray[np.intp]:
    """At most `count` row numbers. Golden-ratio steps cannot lock on to the episodes' length."""
    if rows <= count:
        return np.arange(rows)
    return np.array(np.arange(count) * (1 + 5**0.5) / 2 % 1 * rows, np.intp)


def function_of(
    dictionary: _core.Dictionary, weights: Array, offset: Array, scaler: _core.Scaler | None = None
) -> _core.KernelFunction:
    """offset + ψ(scaler(x))·weights, for the dictionary's features ψ."""
    points = dictionary.points
    return _core.KernelFunction(
        dictionary.kernel,
        scaler or _core.Scaler(points.shape[1]),
        points,
        dictionary.coefficients(weights),
        offset,
    )


def with_unused_inputs(function: _core.KernelFunction, count: int) -> _core.KernelFunction:
    """The same function of `count` more columns, which it ignores."""
    width = len(function.scaler.centre)
    return reading(function, np.arange(width), width + count)


def reading(
    function: _core.KernelFunction, columns: NDArray[np.intp], width: int
) -> _core.KernelFunction:
    """The function x → function(x[:, columns]), for rows of `width` values."""
    if np.array_equal(columns, np.arange(width)):
        return function
    scaler, spread = function.scaler, np.eye(width)[columns]
    metric = scaler.metric if len(scaler.metric) > 1 else np.diag(scaler.metric[0])
    return _core.KernelFunction(
        function.kernel,
        _core.Scaler(scaler.centre @ spread, spread.T @ metric @ spread),
        _core.matmul(function.points, spread),
        function.coefficients,
        function.offset,
        spread.T @ function.slopes if function.slopes.size else function.slopes,
    )


def whitened(function: _core.KernelFunction) -> tuple[_core.Dictionary, Array]:
    """A dictionary and weights from which `function_of` makes `function` again."""
    points = function.points
    dictionary = _core.Dictionary(function.kernel, points.shape[1])
    dictionary.admit_in_order(points, 0.0, len(points))
    return dictionary, _core.project_expansion(dictionary, points, function.coefficients)


def padded(weights: Array, size: int) -> Array:
    """The same function's weights, after its dictionary has grown to `size` points."""
    if len(weights) == size:
        return weights
    return np.concatenate([weights, np.zeros((size - len(weights), weights.shape[1]))])


def root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values).sum() / values.size)
