"""One output of a model: a sparse GP that starts each fit from the last one.

It is the global part of `klrl.GP`, whose evidence finds a full metric, a linear term and the noise.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit  # type: ignore[import-untyped]

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.gp.global_part import spanning_rows
from klrl.gp.metric import Metric, MetricLoss
from klrl.gp.metric_search import first_metric
from klrl.gp.output_model import Scaling
from klrl.gp.rows import Rows
from klrl.gp.structure import rescaled
from klrl.models.features import Features
from klrl.models.ridge import ridge_fit, robust_weights
from klrl.models.settings import ModelSettings

CERTAIN_LOG_ODDS = 30.0
_TUNING_ROWS, _EVALUATIONS = 1000, 25  # of the evidence, on half as many points as the fit has
_TRACE = 0.05  # This is the weight of the variance that those points leave unexplained.
# A warm start takes up a column again from this many usual lengths, and this linear variance.
_LONGEST, _LEAST_LINEAR = 10.0, 1e-6
_STALE_SPREAD = 1000.0  # A fit is no start for an output whose spread has changed so many times.
# The evidence takes errors to be independent, and those of consecutive steps are not. Held-out runs
# of steps therefore choose among these multiples of its noise.
_NOISE_FACTORS = 10.0 ** np.arange(5)
_MAX_SPREADS = 6.0  # No row of the data is further than this from the centre.
_NEWTON_STEPS = 10
_SHARP_RIDGE = 1e-3  # Endings are mostly certain, and the evidence of a few would blur their edge.


class Table(NamedTuple):
    """Steps in random order."""

    x: Array
    y: Array  # The shape is n × 1, and the values vary.
    weights: Array
    held_out: Mask
    scaling: Scaling  # It standardises x.


@dataclass(frozen=True)
class OutputGP(Stateful, saved_as="OutputGP"):
    _saved = entries("function", "factors", "error", "ridge", "regression", "metric", "scaling")

    function: _core.KernelFunction
    factors: Array  # They scale each input in the linear term.
    error: float  # This is the root mean square held-out error, in the output's units.
    ridge: float  # This is the noise variance over the kernel's.
    regression: _core.Regression  # Only `deviations` needs it.
    # The next fit starts from these. A model from an older file has none.
    metric: Metric | None
    scaling: Scaling | None

    @property
    def features(self) -> Features:
        return Features(self.function.scaler, self.function.points, self.factors)

    def deviations(self, x: Array) -> Array:
        """The held-out error, widened by √(1 + leverage) away from the data."""
        features = self.features(x)
        regression = _core.Regression.from_state(self.regression.state())
        regression.factorize(self.ridge)
        leverages = (features * regression.solve(features.T).T).sum(axis=1)
        deviations: Array = self.error * np.sqrt(1 + leverages)
        # The evidence can be sure of a straight line, which no plant follows for ever.
        if self.scaling:
            beyond = (np.abs(self.scaling.inputs(x)).max(axis=1) / _MAX_SPREADS - 1).clip(0)
            deviations = np.hypot(deviations, beyond * self.scaling.y_scale)
        return deviations


def fit_values(
    earlier: OutputGP | None,
    table: Table,
    size: int,
    settings: ModelSettings,
    *,
    robust: bool,
    retune: bool,
) -> OutputGP:
    """`robust` gives little weight to rows that are predicted very badly, such as impacts."""
    x, y, given, held_out, _ = table
    scaling = replace(table.scaling, y_mean=float(y.mean()), y_scale=float(y.std()))
    growth = scaling.y_scale / earlier.scaling.y_scale if earlier and earlier.scaling else 1
    earlier = earlier if 1 / _STALE_SPREAD < growth < _STALE_SPREAD else None
    rows, metric = scaling.scaled(Rows(x, y, given)), _start(earlier, scaling)
    outlier = settings.outlier_error if robust else math.inf
    if earlier:
        errors = (earlier.function(x) - y) / scaling.y_scale
        rows = rows._replace(weights=given * robust_weights(errors, outlier))
    for _ in range(1 if earlier and earlier.metric else 2):
        if retune or not (earlier and earlier.metric):
            metric = _tuned(metric, rows.take(~held_out), size, fixed_noise=False)
        features = Features.of(_with_points(metric, rows, size), scaling)
        values, ridges = features(x), _NOISE_FACTORS * metric.noise / metric.variance
        # The earlier fit took the newest states for outliers too, so the weights are found again.
        for _ in range(1 + robust):
            fit = ridge_fit(
                values, rows.y, rows.weights, held_out, ridges, settings.ridge_tolerance
            )
            errors = _core.matmul(values, fit.weights) - rows.y
            rows = rows._replace(weights=given * robust_weights(errors, outlier))
    weights = fit.weights * scaling.y_scale
    weights[-1] += scaling.y_mean
    error, ridge = float(fit.errors[0]) * scaling.y_scale, float(fit.ridges[0])
    function = features.function(weights)
    return OutputGP(function, features.factors, error, ridge, fit.regression, metric, scaling)


def fit_log_odds(earlier: OutputGP | None, table: Table, size: int, prior: Array) -> OutputGP:
    """For labels of 0 and 1, it fits what is added to the `prior` log odds of each row.

    The metric is tuned on the regression that a Newton step solves.
    """
    x, labels, *_ = table
    scaling = replace(table.scaling, y_scale=CERTAIN_LOG_ODDS)
    metric = replace(_start(earlier, scaling), noise=CERTAIN_LOG_ODDS**-2)
    rows, log_odds = scaling.scaled(Rows(x, labels, np.ones(len(x)))), np.zeros_like(labels)
    prior = prior.clip(-CERTAIN_LOG_ODDS, CERTAIN_LOG_ODDS)
    for is_tuned in (False, True):
        metric = _tuned(metric, rows, size, fixed_noise=True) if is_tuned else metric
        features = Features.of(_with_points(metric, rows, size), scaling)
        values, ridge = features(x), metric.noise / metric.variance
        ridge = min(ridge, _SHARP_RIDGE) if is_tuned else ridge
        for _ in range(_NEWTON_STEPS):
            chances = expit(log_odds)
            # The floor keeps a row that is surely wrong from asking for an endless step.
            curvatures = np.maximum(chances * (1 - chances), np.abs(labels - chances) / 10)[:, 0]
            used = curvatures >= 1e-5 * curvatures.max()  # The others are surely right.
            targets = (log_odds - prior)[used] + (labels - chances)[used] / curvatures[used, None]
            regression = _core.Regression()
            regression.add(values[used], curvatures[used])
            regression.factorize(ridge)
            weights = regression.fit(values[used], targets, curvatures[used])
            log_odds = prior + _core.matmul(values, weights)
            log_odds = log_odds.clip(-CERTAIN_LOG_ODDS, CERTAIN_LOG_ODDS)
        rows = scaling.scaled(Rows(x[used], targets, curvatures[used]))
    function = features.function(weights)
    return OutputGP(function, features.factors, 0.0, ridge, _core.Regression(), metric, scaling)


def _start(earlier: OutputGP | None, scaling: Scaling) -> Metric:
    usual = 1.5 * math.sqrt(d := len(scaling.centre))
    if not (earlier and earlier.metric and earlier.scaling):
        return first_metric(np.full(d, usual), variance=0.5, noise=0.05)
    metric = rescaled(earlier.metric, earlier.scaling, scaling)
    lengths = np.minimum(metric.lengths, _LONGEST * usual)
    return replace(metric, lengths=lengths, linear=np.maximum(metric.linear, _LEAST_LINEAR))


def _tuned(metric: Metric, rows: Rows, size: int, *, fixed_noise: bool) -> Metric:
    start, rows = _with_points(metric, rows, size // 2), rows.take(slice(_TUNING_ROWS))
    loss = MetricLoss(start, rows, trace=_TRACE, fixed_noise=fixed_noise, moves_points=False)
    return replace([(start, math.inf), *loss.descend(_EVALUATIONS)][-1][0], points=None)


def _with_points(metric: Metric, rows: Rows, size: int) -> Metric:
    """On at most `size` of the rows that are no outliers."""
    x = rows.x[rows.weights > np.median(rows.weights) / 3][: 3 * size]
    chosen = spanning_rows(metric.kernel, _core.matmul(x, metric.matrix), size)
    return replace(metric, points=x[chosen])
