"""Holds the best policy so far, and replaces it when a challenger passes the paired test."""

from collections.abc import Iterable
from functools import reduce
from typing import Generic, TypeVar

from klrl._state import Stateful, entries
from klrl.parts.paired_test import Lead, lead_by_episode, mean_and_deviation

Candidate = TypeVar("Candidate")


class Entrant(Stateful, Generic[Candidate], saved_as="Entrant"):
    """A candidate, and its real or simulated `returns` by episode number, oldest first."""

    _saved = entries("candidate", "returns")

    def __init__(self, candidate: Candidate, returns: dict[int, float] | None = None) -> None:
        self.candidate = candidate
        self.returns = dict(returns or {})

    @property
    def score(self) -> float:
        """The mean return, or NaN if there is none yet."""
        return mean_and_deviation(self.returns.values())[0]

    def record(self, episode: int, episode_return: float, keep: int | None = None) -> None:
        """Adds a return, and forgets all but the latest `keep`."""
        self.returns[episode] = episode_return
        while keep is not None and len(self.returns) > keep:
            del self.returns[next(iter(self.returns))]


class Race(Stateful, Generic[Candidate], saved_as="Race"):
    """The best candidate so far, and a challenger that is being compared with it.

    Use `leader` if the challenger is expected to be better, as a policy with more training is.
    Use `winner` if it has to prove that.
    """

    _saved = entries("champion", "challenger")

    def __init__(self, champion: Entrant[Candidate], challenger: Entrant[Candidate]) -> None:
        self.champion, self.challenger = champion, challenger

    @property
    def unplayed(self) -> set[int]:
        """The champion's episodes that the challenger has not played."""
        return self.champion.returns.keys() - self.challenger.returns.keys()

    def lead(self) -> Lead:
        """How far the challenger's mean return is ahead, and the standard error of that.

        The test is paired if the champion has played all of the challenger's episodes.
        """
        return lead_by_episode(self.challenger.returns, self.champion.returns)

    def leader(self, z_threshold: float = 2.0) -> Entrant[Candidate]:
        """The challenger once it has played, unless it trails by `z_threshold` standard errors."""
        if not self.champion.returns:
            return self.challenger
        if not self.challenger.returns or self.lead().is_behind(z_threshold):
            return self.champion
        return self.challenger

    def winner(self, z_threshold: float, *, is_complete: bool) -> Entrant[Candidate] | None:
        """The result of a sequential test, or None while the challenger should keep playing.

        The challenger wins if it is ahead when the race is complete. It loses early if it trails
        by more than `z_threshold` standard errors.
        """
        lead = self.lead()
        if is_complete:
            return self.challenger if lead.is_ahead() else self.champion
        return self.champion if lead.is_behind(z_threshold) else None


def best_of(entrants: Iterable[Entrant[Candidate]]) -> Entrant[Candidate]:
    """Each entrant in turn challenges the best of those before it, and wins a tie."""
    return reduce(lambda best, entrant: Race(best, entrant).leader(z_threshold=0), entrants)
