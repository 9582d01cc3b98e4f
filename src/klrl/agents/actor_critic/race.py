"""Keeps KernelPG's best policy so far, by the returns of training itself."""

from klrl import _core
from klrl._state import entries
from klrl.parts.race import Entrant, Race

SCORE_WINDOW = 8  # A policy's score is the mean of this many returns.


class TrainingRace(Race[_core.KernelFunction], saved_as="TrainingRace"):
    """The challenger is the learner, with the mean return of each of its last few batches. The
    champion is the learner's policy from the time when those were highest.
    """

    _saved = entries("batches", "is_behind", "retest_is_due")

    def __init__(self, policy: _core.KernelFunction) -> None:
        super().__init__(Entrant(policy), Entrant(policy))
        self.batches = 0
        self.is_behind = False  # It is true while the learner is clearly worse than the champion.
        self.retest_is_due = False

    def record(self, policy: _core.KernelFunction, score: float) -> None:
        """Adds the mean return of a batch that `policy` has played."""
        learner, known = self.challenger, len(self.champion.returns)
        self.batches += 1
        learner.record(self.batches, score, keep=SCORE_WINDOW)
        if known < 2 or (len(learner.returns) >= known and not self.lead().is_behind()):
            self.champion = Entrant(policy, learner.returns)
        self.is_behind = self.leader() is not learner
        # The champion may have been lucky, or the environment may have changed.
        self.retest_is_due |= self.is_behind and self.batches % SCORE_WINDOW == 0

    def record_retest(self, score: float) -> None:
        # A negative number matches none of the learner's batches, so the test pairs it with none.
        self.champion.record(-self.batches, score, keep=SCORE_WINDOW)
        self.retest_is_due = False
