"""A batch GP's fitted model of one output, in the units of its table."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.calibration import VarianceScale
from klrl.gp.global_part import GlobalPart
from klrl.gp.local_part import LocalPart
from klrl.gp.metric import Metric
from klrl.gp.rows import Rows
from klrl.gp.warp import Warp

UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Scaling(Stateful, saved_as="Scaling"):
    """The parts of a model read (warp(x) − centre)/spreads, and predict (y − y_mean)/y_scale.

    A column that was constant has an infinite spread, so that its later values are ignored.
    """

    _saved = entries("warp", "centre", "spreads", "y_mean", "y_scale")

    warp: Warp
    centre: Array
    spreads: Array
    y_mean: float
    y_scale: float

    @cached_property
    def _keeps_inputs(self) -> bool:
        return not self.centre.any() and bool((self.spreads == 1).all())

    def inputs(self, x: Array) -> Array:
        if self._keeps_inputs:  # as it does for a given kernel
            return self.warp(x)
        offsets = self.warp(x) - self.centre
        offsets /= self.spreads
        return offsets

    def scaled(self, rows: Rows) -> Rows:
        return Rows(self.inputs(rows.x), (rows.y - self.y_mean) / self.y_scale, rows.weights)


@dataclass(frozen=True)
class OutputModel(Stateful, saved_as="OutputModel"):
    """The sum of a global and a local part, with calibrated variances."""

    _saved = entries(
        "scaling", "metric", "global_part", "local_part", "allowance", "variance_scale", "bounds"
    )

    scaling: Scaling
    metric: Metric | None
    """What the global part was made from, unless it has a kernel of another form."""
    global_part: GlobalPart
    local_part: LocalPart | None
    allowance: float
    """How much of the variance that the inducing points leave is the local part's to explain."""
    variance_scale: VarianceScale
    bounds: tuple[float, float] = UNBOUNDED
    """The scaled floor and ceiling of the mean."""

    @property
    def noise(self) -> float:
        """The scaled noise variance, before calibration."""
        local = self.local_part
        return self.global_part.noise if local is None or local.kernel is None else local.noise

    @property
    def noise_std(self) -> float:
        """The root of the mean noise variance, in the units of y."""
        return float(np.sqrt(self.noise * self.variance_scale.mean)) * self.scaling.y_scale

    def means(self, x: Array) -> Array:
        x = self.scaling.inputs(x)
        means = self.global_part.means(x)
        if self.local_part and self.local_part.kernel:
            means += self.local_part.predict(x).means
        return self._unscaled(means)

    def _unscaled(self, means: Array) -> Array:
        if self.bounds != UNBOUNDED:
            means = means.clip(*self.bounds)
        return means * self.scaling.y_scale + self.scaling.y_mean

    def moments(self, x: Array) -> tuple[Array, Array, Array | float]:
        """The mean, the function's variance, and the factor that turns a scaled variance to y's."""
        x, posterior, scaling = self.scaling.inputs(x), self.global_part.posterior, self.scaling
        inputs, innovations = self.global_part.inputs(x), None
        means, parts = posterior.means(*inputs), posterior.variances(*inputs)
        variances = np.maximum(parts[:, 0] - self.allowance, 0) + parts[:, 1]
        if self.local_part:
            local_means, local_variances, innovations, *_ = self.local_part.predict(x)
            means, variances = means + local_means, variances + local_variances
        factors = self.variance_scale(innovations) * scaling.y_scale**2
        return self._unscaled(means), variances * factors, factors

    def covariance(self, x: Array, *, include_noise: bool) -> Array:
        x, part, innovations = self.scaling.inputs(x), self.global_part, None
        covariance = part.posterior.covariance(*part.inputs(x), self.allowance)
        if self.local_part:
            covariance += self.local_part.covariance(x)
            innovations = self.local_part.predict(x).innovations
        if include_noise:
            covariance[np.diag_indices(len(x))] += self.noise
        factors = self.variance_scale(innovations) * self.scaling.y_scale**2
        covariance *= np.outer(*[np.sqrt(factors)] * 2) if np.ndim(factors) else factors
        return covariance

    def gradients(self, x: Array, *, local: bool = True) -> Array:
        """Of the mean, or without `local`, of the unbounded global part."""
        scaling, scaled = self.scaling, self.scaling.inputs(x)
        by_scaled = self.global_part.gradients(scaled)
        if local and self.local_part:
            by_scaled += self.local_part.gradients(scaled)
        if local and self.bounds != UNBOUNDED:
            by_scaled[np.isin(self.means(x), self._unscaled(np.array(self.bounds)))] = 0
        if scaling.warp.columns:
            by_scaled *= scaling.warp.slopes(x)
        by_scaled *= scaling.y_scale / scaling.spreads
        return by_scaled

    def kernel_function(self) -> _core.KernelFunction:
        """The global part's mean, for the core."""
        scaling, part = self.scaling, self.global_part
        if scaling.warp.columns:
            raise ValueError("a model with warped columns is no kernel function; pass warp=False")
        spreads, slopes = scaling.spreads, part.slopes() * scaling.y_scale
        matrix = 1 / spreads[None] if part.matrix is None else part.matrix / spreads[:, None]
        return _core.KernelFunction(
            part.kernel.native,
            _core.Scaler(scaling.centre, matrix),
            part.posterior.points,
            part.posterior.coefficients[:, None] * scaling.y_scale,
            slopes[-1:] + scaling.y_mean,
            (slopes[:-1] / spreads)[:, None],
        )
