"""Decides which of fitted-Q's policies to keep, from the returns of episodes that check them."""

import math

from klrl import _core
from klrl._state import Stateful, entries

_BENEFIT_OF_DOUBT = 2.0  # standard errors that a newer policy may trail by


class Contender(Stateful, saved_as="Contender"):
    """A model, and the mean and spread of its policy's returns."""

    _saved = entries("model", "count", "mean", spread="_spread")

    def __init__(self, model: _core.QModel) -> None:
        self.model = model
        self.count = 0
        self.mean = 0.0
        self._spread = 0.0  # √Σ(return − mean)²

    @property
    def deviation(self) -> float:
        return self._spread / math.sqrt(max(self.count - 1, 1))

    def record(self, score: float) -> None:
        surprise, count = score - self.mean, self.count + 1
        spread = math.hypot(self._spread, surprise * math.sqrt(self.count / count))
        self.count, self.mean, self._spread = count, self.mean + surprise / count, spread


class Contest(Stateful, saved_as="Contest"):
    """The latest fit challenges a champion.

    More data usually means a better policy, so the challenger leads once it has been checked,
    unless it is behind by more than the champion's own variation explains. A champion that has
    never varied yields only to an equal. One that holds on is checked again, which exposes luck.
    """

    _saved = entries("challenger", champion="_champion", defences="_defences")

    def __init__(self, model: _core.QModel) -> None:
        self.challenger = Contender(model)
        self._champion = Contender(model)
        self._defences = 0  # the champion's checks against this challenger

    @property
    def leader(self) -> Contender:
        new, old = self.challenger, self._champion
        if not (new.count and old.count):
            return old if old.count else new
        doubt = _BENEFIT_OF_DOUBT * old.deviation * math.sqrt(1 / old.count + 1 / new.count)
        return new if new.mean >= old.mean - doubt else old

    @property
    def next_to_check(self) -> Contender:
        return self.challenger if self.challenger.count <= self._defences else self.leader

    def record(self, score: float) -> None:
        """The return of `next_to_check`."""
        contender = self.next_to_check
        contender.record(score)
        self._defences += contender is self._champion

    def enter(self, model: _core.QModel) -> None:
        self._champion, self.challenger, self._defences = self.leader, Contender(model), 0
