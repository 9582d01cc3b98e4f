"""The test of whether a challenger does better than the incumbent."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Lead(NamedTuple):
    """How far the challenger's mean return is ahead."""

    mean: float
    standard_error: float


def paired_lead(challenger: Iterable[float], incumbent: Iterable[float]) -> Lead:
    """From their returns on the same episodes, which takes out the luck of the starts."""
    differences = [new - old for new, old in zip(challenger, incumbent, strict=True)]
    mean, deviation = mean_and_deviation(differences)
    return Lead(mean, deviation / math.sqrt(len(differences)))


def mean_and_deviation(returns: Iterable[float]) -> tuple[float, float]:
    """Equal values give exactly their value and 0, so that a tie is seen as one."""
    if not (values := list(returns)):
        return math.nan, math.nan
    mean = math.fsum(values) / len(values) if min(values) < max(values) else values[0]
    spread = math.dist(values, [mean] * len(values))
    return mean, spread / math.sqrt(max(len(values) - 1, 1))
