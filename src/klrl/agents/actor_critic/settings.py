"""Every number of the natural actor-critic."""

from dataclasses import dataclass

from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class KernelPGSettings(Settings, saved_as="KernelPGSettings"):
    """The schedule is fade = 1/(1 + steps/`halving_steps`), over steps with informative rewards.

    The step and the greatest σ shrink with it, and batches grow as its inverse.
    """

    # The critic.
    gamma: float | None = setting(None, above=True, most=1, below=True)  # the discount
    horizon: float = setting(2.5, above=True)  # without it, 1/(1 − γ) is this times √time limit
    trace_decay: float = setting(0.8, most=1)  # λ, of both LSTD and the advantages
    anchor: float = setting(0.5)  # the weight that ties a time limit's value to the last rewards
    critic_ridge: float = setting(3e-7, above=True)  # for each step

    # The actor.
    step_size: float = setting(0.3, above=True, most=10)  # the mean action's typical move, in σ
    greatest_move: float = setting(0.8, above=True)  # of the action anywhere, in √(σ·half range)
    actor_ridge: float = setting(1e-3, above=True)  # as a share of the Fisher matrix's trace

    # Exploration.
    first_noise: float = setting(0.6, above=True)  # σ, in halves of the action's range
    warm_noise: float = setting(0.4, above=True)  # for a given policy, in its actions' spread
    noise_floor: float = setting(0.5)  # times fade², of the mean actions' spread
    noise_rate: float = setting(0.5)  # of the gradient step on log σ
    wide_noise_rate: float = setting(11.0)  # times σ/half range, added to that rate for a cut
    entropy_bonus: float = setting(0.12)  # times fade, added to that gradient
    search_noise: float = setting(2.5, above=True)  # times the first σ, to find sparse rewards
    search_correlation: float = setting(0.9, most=1, below=True)
    search_cycle: int = setting(4, least=1)  # one batch in this many does not search

    # The schedule.
    batch_size: int = setting(200, least=4)  # steps, at first
    warm_up: int = setting(3, least=1)  # batches in the first; a given policy is held for as many
    memory: float = setting(0.75, most=1, below=True)  # the share of statistics that a batch keeps
    halving_steps: float = setting(20_000.0, above=True)
    least_fade: float = setting(0.1, above=True, most=1)

    # Kernels and dictionaries.
    length_scale: float = setting(0.6, above=True)  # in spreads, times the columns that vary
    trend_length: float = setting(3.0, above=True)  # of the RBF part, over the Matérn's
    narrows_kernel: bool = True  # False keeps the policy's kernel wide enough for other tasks
    max_size: int = setting(200, least=1, most=1000)  # points in the policy
    novelty: float = setting(0.004, most=1, below=True)  # share of k(x, x) that admits a point
    rebuild_growth: float = setting(1.3, least=1)  # of the steps and of a spread, for a rebuild
    refit_tolerance: float = setting(0.3)  # how far a rebuild may move the policy, in σ

    # The guard.
    race_batches: int = setting(8, least=2)  # whose returns score a policy
