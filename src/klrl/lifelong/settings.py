"""Every number of lifelong policy gradient."""

from dataclasses import dataclass, field
from typing import Literal

from klrl._checks import as_choice, as_real
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class LifelongPGSettings(Settings, saved_as="LifelongPGSettings"):
    agent: KernelPGSettings = field(default_factory=KernelPGSettings)  # for each task's training

    # The library.
    n_atoms: int = setting(10, least=1, most=1000)  # K, the number of functions in L
    # Refit L to remembered tasks; take the paper's step; or leave the atoms as they began.
    update: Literal["closed-form", "sgd", "frozen"] = "closed-form"
    init: Literal["tasks", "random"] = "tasks"  # the first K policies are the first atoms, or draws
    sparsity: float = setting(1e-5)  # μ of the paper's equation 8, for actions of unit size
    regularization: float = setting(1e-7, above=True)  # λ, likewise
    ridge: float = setting(1e-5, above=True)  # ρ: holds a policy in place where states were few
    refit_tasks: int = setting(32, least=1)  # bounds the time per task however long the stream is
    task_states: int = setting(400, least=1)  # the most that are remembered of a task

    # KOMP keeps the pool within `max_size` points, and prunes further while that changes the
    # library by less than `pool_tolerance` of its norm.
    max_size: int = setting(128, least=1, most=10_000)
    pool_tolerance: float = setting(1e-3, most=1)
    # How far a task's policy may lie from the one it learned, in root mean square and as a share of
    # its exploration noise. None keeps no residuals, as in the paper, so later tasks can ruin it.
    residual_tolerance: float | None = 0.25
    residual_ridge: float = setting(4e-4, above=True)  # the weight of errors away from its states

    # Recognising a new task.
    probe_steps: int = setting(50, least=1)  # of random actions
    model_size: int = setting(96, least=1)  # points in a task's model of its dynamics and rewards
    neighbours: int = setting(4, least=1)  # whose policies are mixed
    mirrors: bool = True  # whether a task also competes with its actions negated
    # A task is refused if its observations spread this many times more, or less, than any other's.
    scale_limit: float = setting(30.0, least=1)

    # Training it. A start's shortfall is 0 at the expected return and 1 at a random policy's.
    trial_episodes: int = setting(3, least=1)  # on which a start is scored
    close_shortfall: float = setting(0.2)  # below it, the start is only refined
    failing_shortfall: float = setting(0.9)  # above it, the task is learned from zero
    stage_steps: int = setting(6000)  # of training for the start, and then its rival; 0 for none
    boldness: float = setting(1.7, above=True)  # times the usual first noise and step size
    open_tasks: int = setting(32)  # whose training is kept whole, after a turn under `stage_steps`

    def __post_init__(self) -> None:
        super().__post_init__()
        KernelPGSettings.of(self.agent, {})
        as_choice(self.update, "update", ("closed-form", "sgd", "frozen"))
        as_choice(self.init, "init", ("tasks", "random"))
        if self.residual_tolerance is not None:
            tolerance = as_real(self.residual_tolerance, "residual_tolerance", positive=True)
            object.__setattr__(self, "residual_tolerance", tolerance)
