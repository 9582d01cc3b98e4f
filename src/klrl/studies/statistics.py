"""Estimates with 95% intervals over independent runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from klrl._checks import Array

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
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, None, None)
    half_width = float(student_half_width(values))
    return Estimate(mean, mean - half_width, mean + half_width)


def median_estimate(samples: ArrayLike) -> Estimate:
    """The median, with a percentile bootstrap interval."""
    values = np.asarray(samples, dtype=float).reshape(-1)
    if len(values) < 2:
        return Estimate(float(values[0]), None, None)
    rng = np.random.default_rng(0)
    result = _stats().bootstrap(
        [values], np.median, n_resamples=_RESAMPLES, method="percentile", random_state=rng
    )
    low, high = result.confidence_interval
    return Estimate(float(np.median(values)), float(low), float(high))


def share_estimate(outcomes: ArrayLike) -> Estimate:
    """The share of true outcomes, with Wilson's interval, which holds near 0 and 1."""
    values = np.asarray(outcomes, dtype=bool)
    low, high = _stats().binomtest(int(values.sum()), values.size).proportion_ci(method="wilson")
    return Estimate(float(values.mean()), float(low), float(high))


def student_half_width(samples: Array) -> Array:
    """Half the width of Student's interval for the mean along the first axis."""
    count = len(samples)
    standard_error = samples.std(axis=0, ddof=1) / np.sqrt(count)
    half_width: Array = _stats().t.ppf(0.975, count - 1) * standard_error
    return half_width


def _stats() -> Any:
    """`scipy.stats` is slow to import, and most commands do not need it."""
    from scipy import stats  # type: ignore[import-untyped]

    return stats
