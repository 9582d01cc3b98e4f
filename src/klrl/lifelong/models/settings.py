"""Every number of lifelong learning with models."""

from dataclasses import dataclass, field
from typing import Literal

from klrl._checks import as_choice
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class LifelongDynaSettings(Settings, saved_as="LifelongDynaSettings"):
    agent: GPDynaSettings = field(default_factory=GPDynaSettings)  # for each task's training

    # The library.
    n_atoms: int = setting(10, least=1, most=30)  # K, beside the mean model
    max_size: int = setting(200, least=8, most=500)  # points in the pool
    refit_tasks: int = setting(48, least=2)  # bounds the time per task however long the stream is
    task_states: int = setting(400, least=20)  # the most steps that are remembered of a task
    pruning_loss: float = setting(0.02)  # of a policy's imagined returns, that pruning may change

    # A new task. Its model starts as its code, or as the nearest task's, which is a control.
    start: Literal["code", "nearest"] = "code"
    probe_steps: int = setting(50, least=20)  # random ones, before it is first coded
    neighbours: int = setting(16, least=1)  # whose policies are tried in its model
    dreamed_steps: int = setting(2000)  # that join its real ones, less one for each of those
    error_limit: float = setting(0.6)  # of its coded model, in spreads, past which it is alone

    # Old tasks.
    rehearsals: int = setting(1)  # after each task: of those rehearsed longest ago
    trusted_error: float = setting(0.2)  # past which its policy is neither rehearsed nor pruned
    rehearsal_gain: float = setting(0.03)  # of the imagined return, for a policy to be replaced

    def __post_init__(self) -> None:
        super().__post_init__()
        GPDynaSettings.of(self.agent, {})
        as_choice(self.start, "start", ("code", "nearest"))
