"""The result of an update. It is immutable, so one thread can act on it while another learns."""

from dataclasses import dataclass, replace

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.dyna.candidates import Candidates
from klrl.agents.dyna.policy_iteration import Plan
from klrl.models.dynamics import Model
from klrl.models.memory import TapMemory


@dataclass(frozen=True)
class LearnerState(Stateful, saved_as="DynaKnowledge"):
    _saved = entries(
        "memory",
        "explorer",
        "refined",
        "observed_range",
        "model",
        "is_rewarded",
        "updated_at",
        "searched_at",
        "novelty",
        guard="candidates",
        suspects="has_unconfirmed_taps",
    )

    memory: TapMemory  # Every function below takes the states that this defines.
    explorer: Plan  # Its policy takes the exploring steps.
    refined: Plan  # It is improved without the novelty bonus, and challenges the champion.
    candidates: Candidates
    observed_range: Array | None = None  # Its two rows bound the observations that were trained on.
    model: Model | None = None
    is_rewarded: bool = False  # It is true once some step has been better than another.
    updated_at: int = 0  # This is the number of steps at the last update.
    searched_at: int = 0  # This is the number of exploring steps at the last search for memory.
    has_unconfirmed_taps: bool = False  # That search found taps, and the next must confirm them.
    # The explorer was trained with the bonus of this count of visits, and this weight.
    novelty: tuple[_core.KernelFunction, float] | None = None

    @property
    def policy(self) -> _core.KernelFunction:
        """The champion, which `predict` uses."""
        return self.candidates.policy

    def trained_on(self, observed_range: Array) -> "LearnerState":
        memory = self.memory.limited_to(observed_range)
        return replace(self, memory=memory, observed_range=observed_range)

    def remembering(self, memory: TapMemory) -> "LearnerState":
        """The same policies, on the states of a memory that has gained taps. The model is lost."""
        extra = memory.size - self.memory.size
        return replace(
            self,
            memory=memory,
            explorer=self.explorer.widened(extra),
            refined=self.refined.widened(extra),
            candidates=self.candidates.widened(extra),
            model=None,
            novelty=None,
        )
