"""Picks a champion on separate episodes, since populations regress and top scores are lucky."""

import math
from collections.abc import Sequence

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, decode, encode, entries
from klrl.agents.base import Agent
from klrl.selection.population import Context, Log

_CHALLENGERS = 3
# Shares of all steps so far: a race's length, and the total above which no race is held.
_RACE_SHARE, _LARGEST_SHARE = 0.03, 0.3
_FEWEST_EPISODES = 4
_DROP_AT = -1.5  # standard errors behind the champion


class Entrant(Stateful, saved_as="Entrant"):
    """An agent's greedy returns on the first validation episodes, and the steps they took."""

    _saved = entries("agent", "returns", "steps")

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.returns = np.empty(0)
        self.steps = 0

    def play(self, episodes: int, seed: int, context: Context) -> None:
        """Run from 1 to `episodes` more: as many as surely start within `context.steps`."""
        count = min(episodes, math.ceil(context.steps / context.longest_episode))
        actor, environment = self.agent._actor(), context.environment
        try:
            _core.run_episodes(actor, environment, seed, len(self.returns), count)
        finally:
            with uninterrupted():
                log = Log.take(environment)
                self.returns = np.append(self.returns, log.returns)
                self.steps += max(log.ends, default=0)
                context.count(log)


class Validation(Stateful, saved_as="Validation"):
    """Challengers race the champion on the same episodes, and leave once clearly behind."""

    _saved = entries(
        seed="_seed",
        champion="_champion",
        challengers="_challengers",
        steps="_steps",
        retired_steps="_retired_steps",
    )

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._champion: Entrant | None = None
        self._challengers: list[Entrant] = []
        self._steps = 0
        self._retired_steps = 0

    @property
    def champion(self) -> Agent | None:
        return self._champion.agent if self._champion else None

    @property
    def is_open(self) -> bool:
        """Whether challengers are waiting for `advance`."""
        return bool(self._challengers)

    def enter_leaders(self, agents: Sequence[Agent], scores: Array, spent: int) -> None:
        """Queue copies of the highest-scoring agents, if a run of `spent` steps can afford it."""
        raced = self._retired_steps + (self._champion.steps if self._champion else 0)
        if raced > _LARGEST_SHARE * spent:
            return
        leaders = np.argsort(-scores, kind="stable")[:_CHALLENGERS]
        self._challengers += [Entrant(decode(encode(agents[i]))) for i in leaders]
        self._steps = int(_RACE_SHARE * spent)
        if self._champion is None:
            self._champion = self._challengers.pop(0)

    def advance(self, context: Context) -> None:
        """Run at least one episode of the race."""
        champion, challenger = self._champion, self._challengers[0]
        assert champion is not None
        known, played = len(champion.returns), len(challenger.returns)
        if played == 0 and (known < _FEWEST_EPISODES or champion.steps < self._steps):
            surely_needed = math.ceil((self._steps - champion.steps) / context.longest_episode)
            champion.play(max(_FEWEST_EPISODES - known, surely_needed), self._seed, context)
            return
        checkpoint = min(known, max(_FEWEST_EPISODES, 1 << played.bit_length()))
        challenger.play(max(checkpoint - played, 0), self._seed, context)
        if len(challenger.returns) == checkpoint:
            self._judge(champion, challenger)

    def _judge(self, champion: Entrant, challenger: Entrant) -> None:
        played = len(challenger.returns)
        leads = challenger.returns - champion.returns[:played]
        finished = played == len(champion.returns) or challenger.steps > 2 * champion.steps
        if finished or leads.mean() < _DROP_AT * leads.std(ddof=1) / math.sqrt(played):
            with uninterrupted():
                del self._challengers[0]
                self._champion, loser = (
                    (challenger, champion) if leads.mean() > 0 else (champion, challenger)
                )
                self._retired_steps += loser.steps
