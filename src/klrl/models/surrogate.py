"""One function of the model: a Gaussian process plus a linear term, which tunes itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit  # type: ignore[import-untyped]

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.kernels import Matern
from klrl.models.settings import ModelSettings
from klrl.parts.functions import constant_function, whitened
from klrl.parts.scaling import column_scales, gradient_metric, inverse_spreads, metric_scaler

KERNEL = Matern(nu=2.5)
_RIDGES = 10.0 ** np.arange(-8, 4.1, 1.5)  # These are in units of the kernel's variance.
_LINEAR_DEVIATION = 0.3  # This is the prior σ of the linear term, relative to the kernel's.
_FIRST_LENGTH, _LENGTH_RANGE = 3.0, (0.3, 30.0)
_GRADIENT_SAMPLE = 300
_LOGISTIC_RIDGE, _LOGISTIC_STEPS = 1e-4, 10
_CERTAIN_LOG_ODDS = 30.0


@dataclass(frozen=True)
class Surrogate(Stateful, saved_as="Surrogate"):
    _saved = entries("function", "metric", "length", "factors", "errors", "ridges", "regression")

    function: _core.KernelFunction
    metric: Array  # The next fit uses it. It comes from this fit's gradients.
    length: float  # This is the kernel's length scale under that metric.
    factors: Array  # They standardise the inputs.
    errors: Array  # Each output's root mean square held-out error is in its own units.
    ridges: Array  # Each output has its own.
    regression: _core.Regression  # Only `deviations` needs it.

    def feature_map(self) -> Callable[[Array], Array]:
        """The function from inputs to the features that `regression` was given."""
        return partial(_features, whitened(self.function)[0], self.function.scaler, self.factors)

    def deviations(self, x: Array) -> Array:
        """Each output's held-out error, widened by √(1 + leverage) away from the data."""
        if not self.function.size:
            return np.tile(self.errors, (len(x), 1))
        features = self.feature_map()(x)
        leverages = np.empty((len(x), len(self.ridges)))
        regression = _core.Regression.from_state(self.regression.state())
        for ridge in np.unique(self.ridges):
            regression.factorize(ridge)
            solved = regression.solve(features.T).T
            leverages[:, self.ridges == ridge] = (features * solved).sum(axis=1, keepdims=True)
        deviations: Array = self.errors * np.sqrt(1 + leverages)
        return deviations


class RidgeFit(NamedTuple):
    weights: Array  # The shape is features × outputs.
    loss: float  # Fits are compared by this mean log of the held-out errors.
    errors: Array
    ridges: Array
    regression: _core.Regression


def constant_surrogate(inputs: int, values: Array) -> Surrogate:
    function, zeros = constant_function(KERNEL, inputs, values), np.zeros(len(values))
    metric = np.eye(inputs) / inputs
    return Surrogate(
        function, metric, _FIRST_LENGTH, np.zeros(inputs), zeros, zeros, _core.Regression()
    )


def refit(
    earlier: Surrogate,
    x: Array,
    y: Array,
    size: int,
    settings: ModelSettings,
    rng: np.random.Generator,
    *,
    robust: bool = False,
    logistic: bool = False,
    trends: Sequence[int] = (),
) -> Surrogate:
    """Fits y (n × outputs) on at most `size` points, with the metric that `earlier` learned.

    `robust` gives little weight to rows that `earlier` predicts very badly, such as impacts.
    `logistic` fits the log odds of one output of 0 and 1, and keeps all the rows of its 1s.
    A column that drifts as a clock does is left out, unless it is among the `trends`.
    """
    if not np.ptp(y, axis=0).any():
        constant = _CERTAIN_LOG_ODDS * (2 * y[0] - 1) if logistic else y[0]
        return constant_surrogate(x.shape[1], constant)
    # The latest rows are likelier to be drawn, because they show where the policy now goes.
    chances = np.where(np.arange(len(x)) < len(x) - settings.model_rows, 1.0, 4.0)
    rows = np.sort(_draw(chances + logistic * 1e3 * y[:, 0], settings.model_rows, rng))
    # Neighbours in time are alike, so rows are held out in runs.
    run = max(settings.held_out_run * len(rows), 4)
    x, y, held_out = x[rows], y[rows], rows // run % 6 == 0
    scales = column_scales(x, trends)
    # Each pass learns the metric for the next, so a first fit takes several.
    for _ in range(1 if earlier.function.size else 3):
        earlier = _fit_once(earlier, x, scales, y, held_out, size, settings, rng, robust, logistic)
    return earlier


def _fit_once(
    earlier: Surrogate,
    x: Array,
    scales: _core.ColumnScales,
    y: Array,
    held_out: Mask,
    size: int,
    settings: ModelSettings,
    rng: np.random.Generator,
    robust: bool,
    logistic: bool,
) -> Surrogate:
    factors = inverse_spreads(scales)
    offset, unit = (np.zeros(1), np.ones(1)) if logistic else (y.mean(axis=0), y.std(axis=0))
    per_unit = _inverse_deviations(y)

    row_weights = chances = np.ones(len(x))
    if earlier.function.size and not logistic:
        residuals = earlier.function(x) - y
        if robust:
            row_weights = outlier_weights(residuals, y, settings)
        # Rows with larger errors are likelier to become points.
        needs = (np.abs(residuals) * per_unit).mean(axis=1) * row_weights + 1e-9
        chances = needs / needs.mean() + 0.3
    candidates = x[_draw(chances, 3 * size // 2, rng)]

    def fit_at(length: float) -> tuple[_core.Scaler, _core.Dictionary, RidgeFit]:
        scaler = metric_scaler(x, scales, earlier.metric, settings.metric_floor, length)
        dictionary = _core.Dictionary(KERNEL.native, x.shape[1])
        dictionary.admit_pivots(scaler(candidates), 1e-9, size)
        features = _features(dictionary, scaler, factors, x)
        if logistic:
            return scaler, dictionary, _logistic_fit(features, y)
        targets = (y - offset) * per_unit
        fit = ridge_fit(features, targets, row_weights, held_out, settings.ridge_tolerance)
        return scaler, dictionary, fit

    # The length scale takes a random step, if that lowers the held-out loss.
    other = float(np.clip(earlier.length * rng.choice([0.6, 1.6]), *_LENGTH_RANGE))
    fits = {length: fit_at(length) for length in ([1.0] if logistic else [earlier.length, other])}
    length = min(fits, key=lambda each: fits[each][2].loss)
    scaler, dictionary, fit = fits[length]
    # The rows of the weights are m for the kernel, then the linear term's, then the constant.
    weights, m = fit.weights * unit, dictionary.size
    function = _core.KernelFunction(
        KERNEL.native,
        scaler,
        dictionary.points,
        dictionary.coefficients(weights[:m]),
        offset + weights[-1],
        _linear_factors(factors)[:, None] * weights[m:-1],
    )

    # The linear term captures the mean gradient, so the metric uses only the variation about it.
    sample = x[rng.permutation(len(x))[:_GRADIENT_SAMPLE]]
    gradients = function.gradients(sample).reshape(len(sample), y.shape[1], x.shape[1])
    metric = gradient_metric(gradients - (0 if logistic else gradients.mean(axis=0)), scales)
    return Surrogate(
        function, metric, length, factors, fit.errors * unit, fit.ridges, fit.regression
    )


def outlier_weights(residuals: Array, y: Array, settings: ModelSettings) -> Array:
    """As `robust_weights`, for residuals in the units of y."""
    return robust_weights(residuals * _inverse_deviations(y), settings.outlier_error)


def robust_weights(residuals: Array, outlier: float) -> Array:
    """1/(1 + e²) for each row, where e is its residual over `outlier` upper quartiles of them."""
    sizes = np.abs(residuals)
    sizes /= (np.quantile(sizes, 0.75, axis=0) + 0.01) * outlier
    weights: Array = 1 / (1 + np.square(sizes).mean(axis=1))
    return weights


def _inverse_deviations(y: Array) -> Array:
    factors: Array = np.divide(1, y.std(axis=0), np.zeros(y.shape[1]), where=np.ptp(y, axis=0) > 0)
    return factors


def _draw(chances: Array, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """At most `count` rows, drawn without replacement in proportion to `chances`."""
    return np.argsort(rng.exponential(size=len(chances)) / chances)[:count]


def _linear_factors(factors: Array) -> Array:
    return factors * _LINEAR_DEVIATION / math.sqrt(len(factors))


def _features(
    dictionary: _core.Dictionary, scaler: _core.Scaler, factors: Array, x: Array
) -> Array:
    linear = (x - scaler.centre) * _linear_factors(factors)
    return np.hstack([dictionary.features(scaler(x)), linear, np.ones((len(x), 1))])


def ridge_fit(
    features: Array, targets: Array, row_weights: Array, held_out: Mask, tolerance: float
) -> RidgeFit:
    """Each output takes the ridge that does best on the held-out rows, or the greatest within
    `tolerance` of that, and is then fit to all.
    """
    regression, trained = _core.Regression(), row_weights * ~held_out
    regression.add(features[~held_out], row_weights[~held_out])
    sums = _core.matmul(features, targets * trained[:, None], transpose_a=True)
    tested, test_weights = features[held_out], row_weights[held_out]
    residuals = np.empty((len(_RIDGES), len(tested), targets.shape[1]))
    for each, ridge in zip(residuals, _RIDGES, strict=True):
        regression.factorize(ridge)
        each[:] = _core.matmul(tested, regression.solve(sums)) - targets[held_out]
    losses = np.average(np.abs(residuals), axis=1, weights=test_weights)
    best = smoothest_within(losses, tolerance)

    regression.add(tested, test_weights)
    sums += _core.matmul(tested, targets[held_out] * test_weights[:, None], transpose_a=True)
    weights = np.empty_like(sums)
    for choice in np.unique(best):
        regression.factorize(float(_RIDGES[choice]))
        weights[:, best == choice] = regression.solve(sums[:, best == choice])
    loss = np.log(losses.min(axis=0) + 1e-4).mean()
    errors = np.choose(best, np.sqrt(np.square(residuals).mean(axis=1)))
    return RidgeFit(weights, loss, errors, _RIDGES[best], regression)


def smoothest_within(losses: Array, tolerance: float) -> NDArray[np.intp]:
    """For each output, the last of the rising ridges whose loss is within `tolerance` of the least.

    `losses` is ridges × outputs.
    """
    is_good = losses <= (1 + tolerance) * losses.min(axis=0)
    choices: NDArray[np.intp] = len(losses) - 1 - is_good[::-1].argmax(axis=0)
    return choices


def _logistic_fit(features: Array, labels: Array) -> RidgeFit:
    """Newton's method. Rows that are surely right add nothing to the curvature."""
    weights = np.zeros((features.shape[1], 1))
    for _ in range(_LOGISTIC_STEPS):
        chances = expit(_core.matmul(features, weights))
        curvatures = (chances * (1 - chances))[:, 0]
        regression = _core.Regression()
        regression.add(features[curvatures > 1e-5], curvatures[curvatures > 1e-5])
        regression.factorize(_LOGISTIC_RIDGE)
        slope = _core.matmul(features, labels - chances, transpose_a=True)
        weights = weights + regression.solve(slope - _LOGISTIC_RIDGE * weights)
    return RidgeFit(weights, 0.0, np.zeros(1), np.zeros(1), _core.Regression())
