"""Keeps the best policy so far, judged by the returns of training itself."""

from klrl import _core
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.parts.race import Entrant, Race


class Guard(Stateful, saved_as="Guard"):
    """The challenger is the learner, with the mean return of each of its last few batches. The
    champion is its policy at the time when those were highest.
    """

    _saved = entries("race", "rounds", "trails", "retest_is_due")

    def __init__(self, policy: _core.KernelFunction) -> None:
        self.race = Race(Entrant(policy), Entrant(policy))
        self.rounds = 0
        self.trails = False  # whether the learner is clearly worse than the champion
        self.retest_is_due = False

    def record(
        self, policy: _core.KernelFunction, score: float, settings: KernelPGSettings
    ) -> None:
        """Note the mean return of a batch that `policy` has played."""
        race, learner = self.race, self.race.challenger
        self.rounds += 1
        learner.record(self.rounds, score, keep=settings.race_batches)
        has_enough = len(learner.returns) >= len(race.champion.returns)
        if len(race.champion.returns) < 2 or (has_enough and race.leader(doubt=0) is learner):
            race.champion = Entrant(policy, learner.returns)
        is_behind = race.leader() is not learner
        last_batch = Entrant(policy, {self.rounds: score})  # a collapse shows here first
        self.trails = is_behind or (
            len(race.champion.returns) >= settings.race_batches
            and Race(race.champion, last_batch).leader(doubt=3) is not last_batch
        )
        # The champion may have been lucky, or the environment may have changed.
        self.retest_is_due |= is_behind and self.rounds % settings.race_batches == 0

    def record_retest(self, score: float, settings: KernelPGSettings) -> None:
        # A negative number matches none of the learner's batches, so the race pairs it with none.
        self.race.champion.record(-self.rounds, score, keep=settings.race_batches)
        self.retest_is_due = False
