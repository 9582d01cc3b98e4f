"""Why a supervised agent defers, and how near it is to taking over."""

from dataclasses import dataclass
from typing import Literal, Self

from klrl.agents.supervision.supervisor import Supervisor


@dataclass(frozen=True)
class Status:
    """Print it for a few sentences. A ratio is a cost over the baseline's, or NaN if unknown."""

    phase: Literal["baseline", "trial", "approval", "policy"]
    """What the agent is doing: acting as its baseline, trying a candidate, waiting for
    `approve`, or running a policy that has won."""
    reason: str
    """What it is waiting for."""
    last_event: str
    """How the latest trial ended, or why control went back."""
    trials: int
    """The number of trials begun."""
    predicted_ratio: float
    """The latest candidate's in the model, against the controller in charge."""
    steps: int
    """The real steps that the next three figures rest on, as of the last update."""
    ratio: float
    """Of the candidate on trial, or else of the policy that has won, on the same disturbances."""
    upper_bound: float
    """Of that ratio. It is passed with the chance `risk`."""
    unpaired_ratio: float
    """The same real cost, over the baseline's on its own real steps."""
    budget_left: float
    """What dither and trials may still add, in steps of the baseline's usual cost."""

    @classmethod
    def of(cls, supervisor: Supervisor) -> Self:
        score, settings = supervisor.score, supervisor.settings
        phase: Literal["baseline", "trial", "approval", "policy"]
        if supervisor.challenger:
            phase = "trial"
            reason = (
                f"To win it needs {settings.trial_steps} steps, an upper bound of at most "
                f"{1 - settings.margin:.2f}, and an unpaired ratio clearly below 1."
            )
        elif supervisor.winner:
            phase, reason = "approval", "agent.approve() gives it control."
        else:
            phase = "policy" if supervisor.incumbent else "baseline"
            reason = supervisor.why_no_trial() or "A trial may begin at the next update."
        return cls(
            phase,
            reason,
            supervisor.last_event,
            supervisor.trials,
            supervisor.predicted,
            score.steps,
            score.paired,
            score.upper_bound,
            score.unpaired,
            supervisor.credit,
        )

    def __str__(self) -> str:
        opening = {
            "baseline": "The baseline is in control.",
            "trial": f"A candidate is in trial {self.trials}.",
            "approval": "A policy has won its trial, and waits for approval.",
            "policy": "A policy that won its trial is in control.",
        }[self.phase]
        figures = (
            f"Over {self.steps} steps it has cost {self.ratio:.2f} times the baseline (upper bound "
            f"{self.upper_bound:.2f}, unpaired {self.unpaired_ratio:.2f})."
        )
        lines = opening, figures if self.steps else "", self.reason, self.last_event
        return "\n".join(filter(None, lines))
