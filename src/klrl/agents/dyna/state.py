"""What an update leaves. It never changes, so one thread can act on it while another learns."""

from dataclasses import dataclass, replace

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.dyna.guard import Guard
from klrl.agents.dyna.planner import Plan
from klrl.models.dynamics import Model
from klrl.models.memory import TapMemory


@dataclass(frozen=True)
class LearnerState(Stateful, saved_as="DynaKnowledge"):
    _saved = entries(
        "memory",
        "explorer",
        "refined",
        "guard",
        "observed_range",
        "model",
        "is_rewarded",
        "updated_at",
        "searched_at",
        suspects="has_unconfirmed_taps",
    )

    memory: TapMemory  # every function below takes its states
    explorer: Plan  # takes the exploring steps
    refined: Plan  # is improved without the bonus, and challenges the guard's champion
    guard: Guard
    observed_range: Array | None = None  # the least and greatest values that it is trained for
    model: Model | None = None
    is_rewarded: bool = False  # whether any step has been better than another
    updated_at: int = 0  # in steps
    searched_at: int = 0  # for memory, in explored steps
    has_unconfirmed_taps: bool = False  # from that search; the next must find some too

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
            guard=self.guard.widened(extra),
            model=None,
        )
