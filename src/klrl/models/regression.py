"""A function of a model, with a GP for each of its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.output_model import Scaling
from klrl.gp.warp import Warp
from klrl.models.features import KERNEL, Features
from klrl.models.output_gp import CERTAIN_LOG_ODDS, OutputGP, Table, fit_log_odds, fit_values
from klrl.models.ridge import ridge_fit, robust_weights
from klrl.models.settings import ModelSettings
from klrl.parts.functions import constant_function
from klrl.parts.scaling import column_scales, spreads

_FULL_OUTPUTS = 5  # More outputs than this share the points that so many would have.
_MIN_SIZE = 8
_LEAST_RANGE = 1e-140  # The square of a smaller error would underflow.
_SEPARATE_OUTPUTS = 12  # More outputs than this are predicted together, on twice one's points.
_JOINT_RIDGES = np.logspace(-7, 0, 8)
_ANCHORS, _ANCHOR_WEIGHT = 200, 0.025  # Past that many rows, there are ever fewer anchors.
_RECENCY = 4.0  # One of the latest rows is this many times likelier to be drawn than an old one.


@dataclass(frozen=True)
class OutputGPs(Stateful, saved_as="OutputGPs"):
    """If there is a `prior` mean, the constants and the GPs are a residual that is added to it."""

    _saved = entries("inputs", "constants", "gps", "prior", "joined", "joint")

    inputs: int
    constants: Array  # An output that has never varied has this value, and no GP.
    gps: dict[int, OutputGP]
    prior: _core.KernelFunction | None = None
    joined: tuple[int, ...] = ()  # `joint` gives these outputs' means, in place of their own GPs.
    joint: _core.KernelFunction | None = None

    @classmethod
    def of(cls, prior: _core.KernelFunction) -> Self:
        """With no residual."""
        return cls(len(prior.scaler.centre), np.zeros(len(prior.offset)), {}, prior)

    @classmethod
    def fit(
        cls,
        earlier: Self | None,
        x: Array,
        y: Array,
        size: int,
        settings: ModelSettings,
        rng: np.random.Generator,
        *,
        likelihood: Literal["normal", "robust", "logistic"] = "normal",
        retune: bool = True,
        trends: Sequence[int] = (),
        idle: Sequence[int] = (),
        unread: Sequence[int] = (),
        prior: _core.KernelFunction | None = None,
        anchors: Array | None = None,
    ) -> Self:
        """Fits each column of y on at most `size` points. It keeps its metric unless `retune`.

        A logistic fit gives the log odds of 1, and keeps all such rows. A column of x that drifts
        as a clock does is left out, unless it is among the `trends`. An `idle` column is read only
        by the output of the same number, which reads nothing else. No GP reads an `unread` one.

        A residual is drawn towards 0 at the `anchors`. It would otherwise carry a slope that it has
        seen over a narrow range across the whole range.
        """
        if not len(x):
            return cls(x.shape[1], np.zeros(y.shape[1]), {}, prior)
        is_logistic = likelihood == "logistic"
        expected = prior(x) if prior else np.zeros_like(y)
        y = y if is_logistic else y - expected
        chances = np.where(np.arange(len(x)) < len(x) - settings.model_rows, 1.0, _RECENCY)
        chances += is_logistic * 1e3 * y[:, 0]
        rows = np.argsort(rng.exponential(size=len(x)) / chances)[: settings.model_rows]
        if is_logistic and y.sum() > size:  # The 1s come first, and would fill the tuning's rows.
            rows[size:] = rng.permutation(rows[size:])
        # Neighbours in time are alike, so rows are held out in runs.
        run = min(max(settings.held_out_run * len(rows), 4), len(rows) // 2 or 1)
        held_out = rows.argsort().argsort() // run % 6 == 0
        in_order, x, y, weights = x[np.sort(rows)], x[rows], y[rows], np.ones(len(rows))
        if anchors is not None and (count := min(_ANCHORS, len(anchors), _ANCHORS**2 // len(x))):
            anchors, order = rng.permutation(anchors)[:count], rng.permutation(len(x) + count)
            in_order, x = np.vstack([anchors, in_order]), np.vstack([x, anchors])[order]
            y, held_out = (
                np.pad(y, [(0, count), (0, 0)])[order],
                np.pad(held_out, (0, count))[order],
            )
            weights = np.r_[weights, np.full(count, _ANCHOR_WEIGHT)][order]
        scales = column_scales(in_order, trends)
        spread = spreads(scales) * ~np.isin(np.arange(x.shape[1]), unread)
        is_idle = np.isin(np.arange(len(spread)), idle)
        varying = np.flatnonzero(np.ptp(y, axis=0) > _LEAST_RANGE)
        share = min(size, _FULL_OUTPUTS * size // max(len(varying) - len(idle), 1))

        gps = {}
        for j in varying.tolist():
            is_read = np.arange(len(spread)) == j if j in idle else ~is_idle
            scaling = Scaling(
                Warp(), scales.centre, np.where(is_read * spread, spread, np.inf), 0, 1
            )
            table, last = (
                Table(x, y[:, [j]], weights, held_out, scaling),
                earlier and earlier.gps.get(j),
            )
            points = _MIN_SIZE if j in idle else max(share, _MIN_SIZE)
            if is_logistic:
                gps[j] = fit_log_odds(last or None, table, points, expected[rows, j, None])
            else:
                robust = likelihood == "robust"
                gps[j] = fit_values(
                    last or None, table, points, settings, robust=robust, retune=retune
                )
        constants = CERTAIN_LOG_ODDS * (2 * y[0] - 1) if is_logistic else y[0]
        fitted, joined = cls(x.shape[1], constants, gps, prior), [j for j in gps if j not in idle]
        if is_logistic or len(joined) <= _SEPARATE_OUTPUTS:
            return fitted
        targets = y[:, joined]
        if likelihood == "robust":
            errors = np.hstack([gps[j].function(x) for j in joined]) - targets
            weights = weights * robust_weights(errors / targets.std(axis=0), settings.outlier_error)
        features = _shared_features([gps[j] for j in joined], x, 2 * size, rng)
        centre, tolerance = targets.mean(axis=0), settings.ridge_tolerance
        fit = ridge_fit(features(x), targets - centre, weights, held_out, _JOINT_RIDGES, tolerance)
        fit.weights[-1] += centre
        for j, error in zip(joined, fit.errors.tolist(), strict=True):
            gps[j] = replace(gps[j], error=error)
        return replace(fitted, joined=tuple(joined), joint=features.function(fit.weights))

    @cached_property
    def functions(self) -> list[_core.KernelFunction]:
        """The mean of each output's own GP, less any prior."""
        return [
            self.gps[j].function if j in self.gps else constant_function(KERNEL, self.inputs, value)
            for j, value in enumerate(self.constants[:, None])
        ]

    @cached_property
    def stack(self) -> _core.KernelStack:
        return _core.KernelStack(*self.parts)

    @property
    def parts(self) -> tuple[list[_core.KernelFunction], Array]:
        """The functions and the mixing of `stack`."""
        parts, mixing = self.summed(self.functions)
        if not self.joint:
            return parts, mixing
        others = [part for j, part in enumerate(parts) if j not in self.joined]
        joined = list(self.joined)
        return [self.joint, *others], np.vstack([mixing[joined], np.delete(mixing, joined, axis=0)])

    def summed(
        self, functions: list[_core.KernelFunction]
    ) -> tuple[list[_core.KernelFunction], Array]:
        """The parts and the mixing of a stack that adds any prior to a function for each output."""
        parts, identity = [*functions, *filter(None, [self.prior])], np.eye(len(functions))
        return parts, np.vstack([identity, identity]) if self.prior else identity

    def __call__(self, x: Array) -> Array:
        return self.stack(x)

    @property
    def errors(self) -> Array:
        """Each output's root mean square held-out error, in its own units."""
        return np.array(
            [self.gps[j].error if j in self.gps else 0.0 for j in range(len(self.constants))]
        )

    def deviations(self, x: Array) -> Array:
        deviations = np.zeros((len(x), len(self.constants)))
        for j, gp in self.gps.items():
            deviations[:, j] = gp.deviations(x)
        return deviations

    @property
    def shared_metric(self) -> Array:
        """The mean M of the outputs' metrics. A difference d has the squared length d·M·dᵀ."""
        return _mean_metric(list(self.gps.values()), self.inputs)

    def merged(self, x: Array, size: int, rng: np.random.Generator) -> _core.KernelFunction:
        """One function for all the outputs, which follows them at the rows of x."""
        if len(self.functions) == 1:
            return self.functions[0]
        if not self.gps:
            return constant_function(KERNEL, self.inputs, self.constants)
        features = Features.spanning(x, self.shared_metric, size, 1.0, rng)
        values, means, regression = features(x), self(x), _core.Regression()
        regression.add(values)
        regression.factorize(min(gp.ridge for gp in self.gps.values()))
        weights = regression.fit(values, means - means.mean(axis=0))
        weights[-1] += means.mean(axis=0)
        return features.function(weights)


def _mean_metric(gps: list[OutputGP], inputs: int) -> Array:
    roots = [gp.function.scaler.metric for gp in gps]
    products = [_core.matmul(root, root, transpose_b=True) / len(roots) for root in roots]
    return sum(products, np.zeros((inputs, inputs)))


def _shared_features(
    gps: list[OutputGP], x: Array, size: int, rng: np.random.Generator
) -> Features:
    """They read no column that none of the GPs reads.

    Many outputs are seldom independent, as the angles of a limb and the height of its end show.
    Separate rough fits break such relations, and lead to states where a value function means
    nothing. Fits on the same features err together, and keep them.
    """
    features = Features.spanning(x, _mean_metric(gps, x.shape[1]), size, 1.0, rng)
    is_read = np.any([gp.factors for gp in gps], axis=0)
    return replace(features, factors=features.factors * is_read)
