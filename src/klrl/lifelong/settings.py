"""The settings of a library of policies."""

from dataclasses import dataclass, field
from typing import Literal

from klrl._checks import as_choice, as_real
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class LifelongPGSettings(Settings, saved_as="LifelongPGSettings"):
    agent: KernelPGSettings = field(default_factory=KernelPGSettings)  # They train each task.

    n_atoms: int = setting(10, least=1, most=1000)  # K is the number of functions in L.
    # L is refitted to the stored tasks, takes the paper's gradient step, or stays as it began.
    update: Literal["closed-form", "sgd", "frozen"] = "closed-form"
    # The atoms begin as the first K tasks' policies, or as random functions.
    init: Literal["tasks", "random"] = "tasks"
    # These are μ and λ of the paper's equation 8, for actions of unit size.
    sparsity: float = setting(1e-5)
    regularization: float = setting(1e-7, above=True)
    task_states: int = setting(400, least=1)  # At most this many states are stored for a task.

    # KOMP keeps the pool within `max_size` points, and prunes further while that changes the
    # library by less than `pool_tolerance` of its norm.
    max_size: int = setting(128, least=1, most=10_000)
    pool_tolerance: float = setting(1e-3, most=1)
    # A residual keeps a policy's root mean square error within this share of its exploration noise.
    # None keeps no residuals, as in the paper, so later tasks can ruin an earlier one's policy.
    residual_tolerance: float | None = 0.25

    # A new task starts from the tasks that it most resembles, or as a control from the latest one.
    start: Literal["similar", "latest"] = "similar"
    probe_steps: int = setting(50, least=1)  # A new task begins with this many random actions.
    # A task is refused if its observations spread this many times more, or less, than any other's.
    scale_limit: float = setting(30.0, least=1)
    # Up to this many tasks keep their whole agent after a turn shorter than `stage_steps`.
    open_tasks: int = setting(32)

    # A starting policy's shortfall is 0 at the expected return and 1 at a random policy's.
    trial_episodes: int = setting(3, least=1)  # They measure the shortfall.
    close_shortfall: float = setting(0.2)  # Below it, the policy is only fine-tuned.
    failing_shortfall: float = setting(0.9)  # Above it, the task is learned from scratch.
    stage_steps: int = setting(6000)  # The start and its rival each get these. 0 means no rival.
    # A poor start, or a rival, trains with this many times the usual initial noise and step size.
    exploration_scale: float = setting(1.7, above=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        KernelPGSettings.of(self.agent, {})
        as_choice(self.update, "update", ("closed-form", "sgd", "frozen"))
        as_choice(self.init, "init", ("tasks", "random"))
        as_choice(self.start, "start", ("similar", "latest"))
        if self.residual_tolerance is not None:
            tolerance = as_real(self.residual_tolerance, "residual_tolerance", positive=True)
            object.__setattr__(self, "residual_tolerance", tolerance)
