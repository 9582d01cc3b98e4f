"""A function of a model, with a GP for each of its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from klrl.models.settings import ModelSettings
from klrl.parts.functions import constant_function
from klrl.parts.scaling import column_scales, spreads

_FULL_OUTPUTS = 5  # More outputs than this share the points that so many would have.
_MIN_SIZE = 8
_ANCHORS, _ANCHOR_WEIGHT = 200, 0.025  # Past that many rows, there are ever fewer anchors.
_RECENCY = 4.0  # One of the latest rows is this many times likelier to be drawn than an old one.


@dataclass(frozen=True)
class OutputGPs(Stateful, saved_as="OutputGPs"):
    """If there is a `prior` mean, the constants and the GPs are a residual that is added to it."""

    _saved = entries("inputs", "constants", "gps", "prior")

    inputs: int
    constants: Array  # An output that has never varied has this value, and no GP.
    gps: dict[int, OutputGP]
    prior: _core.KernelFunction | None = None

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
        is_idle, varying = np.isin(np.arange(len(spread)), idle), np.flatnonzero(np.ptp(y, axis=0))
        size = min(size, _FULL_OUTPUTS * size // max(len(varying) - len(idle), 1))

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
            points = _MIN_SIZE if j in idle else max(size, _MIN_SIZE)
            if is_logistic:
                gps[j] = fit_log_odds(last or None, table, points, expected[rows, j, None])
            else:
                robust = likelihood == "robust"
                gps[j] = fit_values(
                    last or None, table, points, settings, robust=robust, retune=retune
                )
        constants = CERTAIN_LOG_ODDS * (2 * y[0] - 1) if is_logistic else y[0]
        return cls(x.shape[1], constants, gps, prior)

    @cached_property
    def functions(self) -> list[_core.KernelFunction]:
        """Each output's mean, less any prior."""
        return [
            self.gps[j].function if j in self.gps else constant_function(KERNEL, self.inputs, value)
            for j, value in enumerate(self.constants[:, None])
        ]

    @cached_property
    def stack(self) -> _core.KernelStack:
        return _core.KernelStack(*self.summed(self.functions))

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
        roots = [gp.function.scaler.metric for gp in self.gps.values()]
        products = [_core.matmul(root, root, transpose_b=True) / len(roots) for root in roots]
        return sum(products, np.zeros((self.inputs, self.inputs)))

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
