"""The supervisor's settings."""

from dataclasses import dataclass

from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class SupervisorSettings(Settings, saved_as="SupervisorSettings"):
    """What applies beside a baseline. Every supervised agent's settings include these."""

    budget: float = setting(0.25)  # what dither and trials may add, as a share of its cost
    dither: float = setting(0.1, most=1)  # the greatest σ in halves of the range, or greatest ε
    trial_steps: int = setting(750, least=1)  # the shortest trial; the longest is twice this
    margin: float = setting(0.05, most=1, below=True)  # the share of its cost that a winner saves
    risk: float = setting(0.05, above=True, most=0.5)  # the chance that a winner misses the margin
    require_approval: bool = False  # whether a winner waits for `agent.approve()`
    allow_trips: bool = False  # whether to experiment on a plant that has tripped

    @property
    def promise_needed(self) -> float:
        """The greatest cost ratio in the model at which a candidate is worth a trial."""
        return 1 - 2 * self.margin
