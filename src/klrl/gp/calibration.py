"""Scales a model's variances to fit its errors on rows that it had not seen."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries

_Z95 = 1.959964  # 95% of a standard normal is within this of 0
_MIN_ROWS = 8
_GROSS_ERROR = 50.0  # in deviations. Such an error is no part of the noise.
_MIN_GAIN = 15.0  # the log likelihood that varying noise must gain
_MIN_GAIN_PER_ROW = 0.01


@dataclass(frozen=True)
class VarianceScale(Stateful, saved_as="VarianceScale"):
    """The factor on a query's variance: factor·(base + Σⱼ weightⱼ·|zⱼ|)^power.

    zⱼ is the standardised error at its j-th nearest row. With no weights the factor is constant.
    """

    _saved = entries("factor", "base", "weights", "power", "mean")

    factor: float = 1.0
    base: float = 1.0
    weights: Array | None = None
    power: float = 1.0
    mean: float = 1.0
    """Of the whole factor, over the rows that it was fitted to."""

    def times(self, factor: float) -> VarianceScale:
        return replace(self, factor=self.factor * factor, mean=self.mean * factor)

    def __call__(self, innovations: Array | None) -> Array | float:
        """From the neighbours' squared standardised errors (n, count), nearest first."""
        if self.weights is None or innovations is None:
            return self.factor
        sizes = np.einsum("ij,j->i", np.sqrt(innovations), self.weights)
        factors: Array = self.factor * (self.base + sizes) ** self.power
        return factors


def calibrate(z: Array, innovations: Array | None) -> VarianceScale:
    """For rows with standardised errors z. The noise varies only if that is clearly more likely."""
    squares, best = z**2 + 1e-300, VarianceScale()
    if innovations is not None and (typical := float(np.median(np.sqrt(innovations)))) > 0:
        lowest = _loss(squares, 1.0) - max(_MIN_GAIN / len(z), _MIN_GAIN_PER_ROW)
        for reach in (2, 4, 8, 16, 32, 64):
            weights = np.exp(-np.arange(innovations.shape[1]) / reach)
            for base, power in [(b, p) for b in (0.03, 0.2, 1) for p in (1, 1.5, 2)]:
                scale = VarianceScale(1.0, base * typical, weights / weights.sum(), power)
                factors = np.asarray(scale(innovations))
                if (loss := _loss(squares, factors)) < lowest and _gains_throughout(
                    squares, factors
                ):
                    lowest, best = loss, scale.times(float(np.mean(squares / factors)))
    found = best(innovations)
    widening = float(interval_scale((z / np.sqrt(found))[:, None])[0])
    return replace(best, mean=float(np.mean(found))).times(widening**2)


def _gains_throughout(squares: Array, factors: Array) -> bool:
    """Whether the factors beat a constant in each quarter of the rows, and not by a few errors."""
    return all(_loss(squares[i::4], factors[i::4]) < _loss(squares[i::4], 1.0) for i in range(4))


def _loss(squares: Array, factors: Array | float) -> float:
    """Minus the mean log likelihood, less a constant, at the best multiple of the factors."""
    return float(np.mean(np.log(factors)) + math.log(np.mean(squares / factors))) / 2


def interval_scale(z: Array, *, is_noise: bool = True) -> Array:
    """The factor on each output's deviation that makes 95% of the errors z (n, outputs) fit.

    It is 1 where chance can explain how many fit already. Errors that are noise narrow it no
    further than their root mean square, since rare large ones are part of that noise.
    """
    n = len(z)
    if n < _MIN_ROWS:
        return np.ones(z.shape[1])
    sizes = np.sort(np.abs(z), axis=0) / _Z95
    # The 95% quantile, between order statistics 1.5 binomial deviations to either side of it.
    rank, margin = 0.95 * (n + 1), 1.5 * math.sqrt(0.95 * 0.05 * n)
    low, middle, high = (
        sizes[min(int(r), n) - 1] for r in (rank - margin, rank + 0.5, rank + margin + 1)
    )
    too_wide = (high < 1) & (rank + margin < n)
    floor = np.sqrt(np.mean(np.where(np.abs(z) < _GROSS_ERROR, z, 0) ** 2, axis=0)) * is_noise
    return np.where(low > 1, middle, np.where(too_wide, np.maximum(middle, floor).clip(1e-3, 1), 1))
