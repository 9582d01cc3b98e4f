"""KernelPG's hyperparameters."""

from dataclasses import dataclass

from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class KernelPGSettings(Settings, saved_as="KernelPGSettings"):
    """Training is annealed by fade = max(1/(1 + steps/`halving_steps`), `least_fade`).

    Only steps with informative rewards count. The step size and the ceiling on σ are proportional
    to fade, and the batch size to its inverse.
    """

    # With None, the discount factor follows from the episodes' time limit.
    gamma: float | None = setting(None, above=True, most=1, below=True)
    trace_decay: float = setting(0.8, most=1)  # This is λ, for both LSTD and the advantages.
    anchor: float = setting(0.5)  # This weight ties V at a time limit to the last rewards.

    step_size: float = setting(0.3, above=True, most=10)  # An update moves the mean this many σ.
    # At no point does it move the mean action by more than this times √(σ·half the action range).
    greatest_move: float = setting(0.8, above=True)

    entropy_bonus: float = setting(0.12)  # This times fade is added to the gradient of log σ.
    noise_floor: float = setting(0.5)  # σ is at least this·fade² times the mean actions' spread.
    # When σ should fall, its learning rate rises by this times σ/(half the action range).
    wide_noise_rate: float = setting(11.0)
    # While rewards are sparse, all but one in this many batches explore with wide noise.
    search_cycle: int = setting(4, least=1)

    batch_size: int = setting(200, least=4)  # A batch has about this many steps at first.
    halving_steps: float = setting(20_000.0, above=True)
    least_fade: float = setting(0.1, above=True, most=1)

    max_size: int = setting(200, least=1, most=1000)  # The policy has at most this many points.
    # A column's length scale is this times its spread, times the number of columns that vary.
    length_scale: float = setting(0.6, above=True)
    trend_length: float = setting(3.0, above=True)  # The RBF term is this many times as wide.
    narrows_kernel: bool = True  # False keeps the policy's kernel wide enough for other tasks.
    # A new dictionary is rejected if refitting would change the policy by more than this many σ.
    refit_tolerance: float = setting(0.3)
