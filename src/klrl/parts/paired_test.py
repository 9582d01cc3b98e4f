"""The test of whether a challenger does better than the incumbent, on real or simulated returns."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Lead(NamedTuple):
    """The challenger's mean return minus the incumbent's, and the standard error of that."""

    mean: float
    standard_error: float

    def is_ahead(self, z_threshold: float = 0.0, *, margin: float = 0.0) -> bool:
        """Whether the challenger leads by more than `margin` plus `z_threshold` standard errors."""
        return self.mean > margin + z_threshold * self.standard_error

    def is_behind(self, z_threshold: float = 0.0, *, margin: float = 0.0) -> bool:
        """Whether it trails by more than that. A return that is NaN counts against it."""
        return not self.mean >= -margin - z_threshold * self.standard_error


def paired_lead(challenger: Iterable[float], incumbent: Iterable[float]) -> Lead:
    """Compares returns from the same start states, so that the luck of the starts cancels."""
    differences = [new - old for new, old in zip(challenger, incumbent, strict=True)]
    mean, deviation = mean_and_deviation(differences)
    return Lead(mean, deviation / math.sqrt(len(differences)))


def lead_by_episode(challenger: Mapping[int, float], incumbent: Mapping[int, float]) -> Lead:
    """Pairs the returns if the incumbent has played all of the challenger's two or more episodes.

    Otherwise it compares their means, and assumes that both vary as the incumbent's returns do.
    Against an incumbent whose returns have never varied, any shortfall is then significant.
    """
    if len(challenger) > 1 and challenger.keys() <= incumbent.keys():
        return paired_lead(challenger.values(), [incumbent[episode] for episode in challenger])
    new, _ = mean_and_deviation(challenger.values())
    old, deviation = mean_and_deviation(incumbent.values())
    return Lead(new - old, deviation * math.sqrt(1 / len(incumbent) + 1 / len(challenger)))


def mean_and_deviation(returns: Iterable[float]) -> tuple[float, float]:
    """Equal values give exactly their value and 0, so that rounding cannot break a tie."""
    if not (values := list(returns)):
        return math.nan, math.nan
    mean = math.fsum(values) / len(values) if min(values) < max(values) else values[0]
    spread = math.dist(values, [mean] * len(values))
    return mean, spread / math.sqrt(max(len(values) - 1, 1))
