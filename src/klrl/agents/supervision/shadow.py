"""`predict` beside a baseline. It runs copies, so the live controller is left alone."""

from typing import Any

import numpy as np

from klrl._checks import Array
from klrl.agents.supervision.baseline import Baseline
from klrl.agents.supervision.supervisor import STAND_IN_STEPS
from klrl.control.fixed_policy import ControlLaw
from klrl.models.memory import Trail


class ShadowEpisode:
    """`predict`'s state for one row. The policy acts in its range, and the baseline elsewhere."""

    def __init__(self) -> None:
        self.trail = Trail()
        self._copy: Baseline | None = None  # while the baseline acts
        self._stand_in_steps = 0

    def outputs(
        self, observation: Array, policy: ControlLaw | None, baseline: Baseline | ControlLaw
    ) -> Array:
        is_outside = policy is None or policy.outside(observation)
        self._stand_in_steps = STAND_IN_STEPS if is_outside else max(self._stand_in_steps - 1, 0)
        controller = baseline if self._stand_in_steps or policy is None else policy
        if isinstance(controller, ControlLaw):
            self._copy = None
            return controller.output_at(self.trail.state_at(controller.memory, observation))
        if self._copy is None:
            self._copy = controller.copy()
            self._copy.reset(self.trail.steps[-1][1] if self.trail.steps else None)
        return self._copy(observation)


def shadow_episodes(state: Any, episode_start: Any, count: int) -> tuple[ShadowEpisode, ...]:
    """From `predict`'s arguments for `count` observations."""
    if np.size(episode_start) not in (1, count):
        raise ValueError(f"episode_start must hold a flag for each of {count} observations")
    starts = np.broadcast_to(state is None or np.ravel(episode_start).astype(bool), count)
    if not starts.all() and not (isinstance(state, tuple) and len(state) == count):
        raise ValueError(
            f"state must be None, or what predict last returned for these {count} observations"
        )
    return tuple(ShadowEpisode() if start else state[row] for row, start in enumerate(starts))
