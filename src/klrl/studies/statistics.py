"""Estimates with 95% intervals over independent runs."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A value and its interval, which is None when there is a single run."""

    value: float
    low: float | None
    high: float | None

    def __format__(self, spec: str) -> str:
        if self.low is None or self.high is None:
            return format(self.value, spec)
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def mean_estimate(samples: ArrayLike) -> Estimate:
    """The mean, with Student's interval."""
    values = np.asarray(samples, dtype=float).reshape(-1)
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return Estimate(mean, None, None)
    half_width = student_quantile(count - 1) * float(values.std(ddof=1)) / math.sqrt(count)
    return Estimate(mean, mean - half_width, mean + half_width)


def median_estimate(samples: ArrayLike) -> Estimate:
    """The median, with a percentile bootstrap interval."""
    values = np.asarray(samples, dtype=float).reshape(-1)
    if len(values) < 2:
        return Estimate(float(values[0]), None, None)
    resampled = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    low, high = np.quantile(np.median(resampled, axis=1), [0.025, 0.975])
    return Estimate(float(np.median(values)), float(low), float(high))


def share_estimate(outcomes: ArrayLike) -> Estimate:
    """The share of true outcomes, with Wilson's interval, which holds near 0 and 1."""
    values = np.asarray(outcomes, dtype=bool)
    share, spread = float(values.mean()), 1.96**2 / values.size
    centre = (share + spread / 2) / (1 + spread)
    half_width = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Estimate(share, max(centre - half_width, 0.0), min(centre + half_width, 1.0))


def student_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t. With t = √ν·tan θ, the density of θ is ∝ cos^(ν−1) θ."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
