"""Tests a challenger against the champion, on the returns of their episodes."""

import math
from functools import cached_property
from typing import Generic, TypeVar

from klrl._state import Stateful, entries
from klrl.parts.paired_test import mean_and_deviation, paired_lead

_DOUBT = 2.0  # standard errors

Candidate = TypeVar("Candidate")


class Entrant(Stateful, Generic[Candidate], saved_as="Entrant"):
    """A candidate, and its `returns` by the number of the episode, oldest first."""

    _saved = entries("candidate", "returns")

    def __init__(self, candidate: Candidate, returns: dict[int, float] | None = None) -> None:
        self.candidate = candidate
        self.returns = dict(returns or {})

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation of the returns."""
        return mean_and_deviation(self.returns.values())

    @property
    def score(self) -> float:
        """The mean return; NaN before the first."""
        return self.moments[0]

    def record(self, episode: int, episode_return: float, keep: int | None = None) -> None:
        """Note a return, and forget all but the latest `keep`."""
        vars(self).pop("moments", None)
        self.returns[episode] = episode_return
        while keep is not None and len(self.returns) > keep:
            del self.returns[next(iter(self.returns))]


class Race(Stateful, Generic[Candidate], saved_as="Race"):
    """A test of a challenger against the champion, paired where they played the same episodes."""

    _saved = entries("champion", "challenger")

    def __init__(self, champion: Entrant[Candidate], challenger: Entrant[Candidate]) -> None:
        self.champion, self.challenger = champion, challenger

    def lead(self) -> tuple[float, float]:
        """How far the challenger's mean return is ahead, and the standard error of that.

        If the champion has played all of the challenger's episodes, the test is paired, which
        takes out the luck of the starts. If not, the champion's own variation is the measure of
        luck, so one that has never varied yields only to an equal.
        """
        new, old = self.challenger.returns, self.champion.returns
        if len(new) > 1 and new.keys() <= old.keys():
            return paired_lead(new.values(), [old[n] for n in new])
        mean, deviation = self.champion.moments
        return self.challenger.score - mean, deviation * math.sqrt(1 / len(old) + 1 / len(new))

    def leader(self, doubt: float = _DOUBT) -> Entrant[Candidate]:
        """The challenger once it has played, unless it trails by over `doubt` standard errors."""
        if not self.champion.returns:
            return self.challenger
        if not self.challenger.returns:
            return self.champion
        lead, error = self.lead()
        return self.challenger if lead >= -doubt * error else self.champion
