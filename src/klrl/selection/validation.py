"""Chooses a champion on separate episodes, since the best training score is biased upward."""

import math
from collections.abc import Sequence

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._interrupts import uninterrupted
from klrl._seeds import derive_seed
from klrl._state import Stateful, decode, encode, entries
from klrl.agents.connection import Log
from klrl.agents.sarsa.agent import GPSARSA
from klrl.parts.race import Entrant, Race
from klrl.selection.population import Context
from klrl.selection.settings import SarsaSettings

_MIN_EPISODES = 4
# A challenger is rejected early once it is this many standard errors behind the champion.
_Z_THRESHOLD = 1.5


class Finalist(Entrant[GPSARSA], saved_as="Finalist"):
    """An agent's greedy returns on some of the validation episodes, and the steps they took."""

    _saved = entries("steps")
    steps = 0

    def play(self, episodes: range, seed: int, context: Context) -> None:
        """Run the first of `episodes`, and as many more as surely start within `context.steps`."""
        count = min(len(episodes), math.ceil(context.steps / context.longest_segment))
        actor, environment = self.candidate.learner.greedy(), context.environment
        try:
            _core.run_episodes(actor, environment, seed, episodes.start, count)
        finally:
            with uninterrupted():
                log = Log.take(environment)
                for episode, score in zip(episodes, log.segment_returns, strict=False):
                    self.record(episode, score)
                self.steps += max(log.segment_ends, default=0)
                context.count(log)


class Validation(Stateful, saved_as="Validation"):
    """Compares each challenger with the champion on the same episodes, and keeps the better."""

    _saved = entries(
        "champion",
        seed="_seed",
        challengers="_challengers",
        steps="_steps",
        retired_steps="_retired_steps",
    )

    def __init__(self, seed: int) -> None:
        self.champion: Finalist | None = None
        self._seed = seed
        self._challengers: list[Finalist] = []
        self._steps = 0
        self._retired_steps = 0

    @property
    def has_challengers(self) -> bool:
        """Whether challengers are waiting for `advance`."""
        return bool(self._challengers)

    def add_challengers(
        self, agents: Sequence[GPSARSA], scores: Array, num_timesteps: int, settings: SarsaSettings
    ) -> None:
        """Queue copies of the highest-scoring agents, if validation is within its budget."""
        validation_steps = self._retired_steps + (self.champion.steps if self.champion else 0)
        if validation_steps > settings.racing_limit * num_timesteps:
            return
        leaders = np.argsort(-scores, kind="stable")[: settings.challengers]
        self._challengers += [Finalist(decode(encode(agents[i]))) for i in leaders]
        self._steps = int(settings.race_share * num_timesteps)
        if self.champion is None:
            self.champion = self._challengers.pop(0)

    def advance(self, context: Context) -> None:
        """Run at least one episode of the present comparison."""
        champion, challenger = self.champion, self._challengers[0]
        assert champion is not None
        known, played = len(champion.returns), len(challenger.returns)
        if played == 0 and (known < _MIN_EPISODES or champion.steps < self._steps):
            surely_needed = math.ceil((self._steps - champion.steps) / context.longest_segment)
            first, count = (
                max(champion.returns, default=-1) + 1,
                max(_MIN_EPISODES - known, surely_needed),
            )
            champion.play(range(first, first + count), self._seed, context)
            return
        checkpoint = min(known, max(_MIN_EPISODES, 1 << played.bit_length()))
        episodes = self._next_episodes(champion, challenger)
        challenger.play(episodes[: checkpoint - played], self._seed, context)
        if len(challenger.returns) < checkpoint:
            return
        is_complete = checkpoint == known or challenger.steps > 2 * champion.steps
        if winner := Race(champion, challenger).winner(_Z_THRESHOLD, is_complete=is_complete):
            with uninterrupted():
                del self._challengers[0]
                self.champion, loser = (
                    (challenger, champion) if winner is challenger else (champion, challenger)
                )
                self._retired_steps += loser.steps

    def _next_episodes(self, champion: Finalist, challenger: Finalist) -> range:
        """Each challenger starts at a different one of the champion's episodes, and wraps around.

        A champion that happened to do well on the first few would otherwise never be beaten.
        """
        ring = list(champion.returns)
        entry = (
            ring.index(next(iter(challenger.returns)))
            if challenger.returns
            else derive_seed(self._seed, self._retired_steps)
        )
        ahead = np.array(ring[(entry + len(challenger.returns)) % len(ring) :])
        consecutive = np.append(np.diff(ahead) == 1, False).argmin() + 1
        return range(ahead[0], ahead[0] + consecutive)
