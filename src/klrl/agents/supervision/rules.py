"""What a learner may know of its task beforehand, and so ask the supervisor to respect."""

from typing import Protocol

import numpy as np

from klrl._checks import Array, Mask
from klrl.agents.recorder import Outcome
from klrl.models.replay import Replay


class Rules(Protocol):
    """These defaults are for a learner that knows nothing but the rewards that it is given."""

    @property
    def may_retune_baseline(self) -> bool:
        """Whether the baseline with higher gains may be tried, beside the learner's policies."""
        return True

    def feasible(self, action: Array) -> Array:
        """The nearest action that may follow the running episode's last one."""
        return action

    def priced(self, outcome: Outcome) -> Outcome:
        """The pending action's outcome, with the reward that controllers are judged by."""
        return outcome

    def demands(self, earlier: Array, observations: Array, follows: Mask | bool) -> Array:
        """How much new work each observation brings, such as a setpoint's squared step.

        It must not depend on who acts. `earlier` came just before, unless an episode starts.
        """
        return np.zeros(observations.shape[:-1])

    def reaches_limits(self, replay: Replay) -> Mask:
        """Whether each step led to a limit that the learner's policies are made to keep."""
        return np.zeros(len(replay), bool)

    def is_near_limits(self, observation: Array) -> bool:
        """Whether dither might take the plant to such a limit."""
        return False
