"""Keeps the policy that a task began from, until a trained one beats it without noise."""

from klrl import _core
from klrl._checks import MAX_COUNT
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, entries
from klrl.control.function_policy import deterministic_actor
from klrl.parts.paired_test import lead_by_episode
from klrl.parts.race import Entrant, Race

_RACE_EPISODES = 4
# After a race at n training episodes, the next one comes _FIRST_GAP + _GAP_GROWTH·n episodes later.
_FIRST_GAP, _GAP_GROWTH = 8, 0.5
_MIN_EPISODES = 3  # Fewer training returns than this are too few for the test.


class Incumbent(Stateful, saved_as="Incumbent"):
    """The policy that users get while a task trains from an inherited start.

    Training's own returns cannot protect a good start. They rise as the exploration noise shrinks,
    even while the mean action gets worse. So now and then a frozen copy of the trained policy races
    the champion, on the same episodes and without noise.

    Until the first race, the champion has the `trial_returns` that it earned with noise.
    """

    _saved = entries("champion", "challenger", "trained_episodes", "raced_at")

    def __init__(
        self, policy: _core.KernelFunction, trial_returns: dict[int, float] | None = None
    ) -> None:
        self.champion = Entrant(policy, trial_returns)
        self.challenger: Entrant[_core.KernelFunction] | None = None  # It is None between races.
        self.trained_episodes = 0
        self.raced_at = 0  # This is the value of `trained_episodes` when the last race ended.

    @property
    def policy(self) -> _core.KernelFunction:
        return self.champion.candidate

    @property
    def race_is_due(self) -> bool:
        """It stays due until the race is over."""
        return self.trained_episodes - self.raced_at >= _FIRST_GAP + _GAP_GROWTH * self.raced_at

    def is_clearly_behind(self, returns: dict[int, float]) -> bool:
        """Whether the mean of `returns` passes the champion's by two standard errors."""
        has_enough = min(len(returns), len(self.champion.returns)) >= _MIN_EPISODES
        return has_enough and lead_by_episode(returns, self.champion.returns).is_ahead(2)

    def race(
        self,
        trained: _core.KernelFunction,
        environment: _core.Environment,
        buffer: _core.Buffer,
        seed: int,
        segment: int,
    ) -> None:
        """Plays one episode of a race, into `buffer`.

        The champion begins each race with a new episode and forgets its oldest, so neither luck nor
        a change in the environment protects it for long. The challenger replays the champion's
        episodes, and leaves as soon as it trails by a standard error.
        """
        is_first = not (self.raced_at or self.challenger)
        champion = Entrant(self.policy) if is_first else self.champion
        challenger = self.challenger or Entrant(trained)
        race = Race(champion, challenger)
        is_replay = self.challenger and race.unplayed
        player, episode = (challenger, min(race.unplayed)) if is_replay else (champion, segment)
        actor = deterministic_actor(player.candidate, discrete=False)
        (score,) = _core.collect(actor, environment, buffer, seed, episode, 1, MAX_COUNT)
        with uninterrupted():
            self.champion, self.challenger = champion, challenger
            player.record(episode, score, keep=_RACE_EPISODES)
            if player is champion or len(challenger.returns) < 2:
                return
            is_complete = len(challenger.returns) == _RACE_EPISODES
            if winner := race.winner(z_threshold=1, is_complete=is_complete):
                self.champion, self.challenger, self.raced_at = winner, None, self.trained_episodes
