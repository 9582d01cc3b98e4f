"""The settings of a library of models."""

from dataclasses import dataclass, field
from typing import Literal

from klrl._checks import as_choice
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class LifelongDynaSettings(Settings, saved_as="LifelongDynaSettings"):
    agent: GPDynaSettings = field(default_factory=GPDynaSettings)  # They train each task.

    n_atoms: int = setting(10, least=1, most=30)  # K does not count the mean model.
    max_size: int = setting(200, least=8, most=500)  # Each pool has at most this many points.
    task_states: int = setting(400, least=20)  # At most this many steps are stored for a task.
    pruning_loss: float = setting(0.02)  # Pruning may change simulated returns by this share.

    # A new task's model has its own code, or as a control the nearest task's.
    start: Literal["code", "nearest"] = "code"

    rehearsals: int = setting(1)  # This many old tasks are rehearsed before each turn.
    # A task whose coded model has this standardised error explores as much as a lone agent does,
    # and its policy is neither rehearsed nor pruned.
    trusted_error: float = setting(0.2, above=True)
    rehearsal_gain: float = setting(0.03)  # A rehearsed policy must gain this share of the return.

    def __post_init__(self) -> None:
        super().__post_init__()
        GPDynaSettings.of(self.agent, {})
        as_choice(self.start, "start", ("code", "nearest"))
