"""GPMPC's settings."""

from dataclasses import dataclass

from klrl.agents.supervision.settings import SupervisorSettings
from klrl.models.identification.identify import MAX_DELAY
from klrl.models.identification.record import MIN_STEPS
from klrl.parts.settings import setting


@dataclass(frozen=True, kw_only=True)
class GPMPCSettings(SupervisorSettings, saved_as="GPMPCSettings"):
    """GPMPC's hyperparameters. Those of its supervisor apply only beside a baseline."""

    horizon: int | None = setting(None, least=1, most=1000, whole=True)  # None finds one.
    max_delay: int = setting(50, most=MAX_DELAY)  # Dead times are sought up to this many steps.
    first_update: int = setting(250, least=MIN_STEPS)  # Later updates are 1 to 4 times this apart.
    # The agent keeps this many of its latest steps, and the model is fitted to those.
    buffer_size: int = setting(10_000, least=MIN_STEPS, most=100_000)
