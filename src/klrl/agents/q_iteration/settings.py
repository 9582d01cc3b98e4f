"""Every number of fitted Q-iteration."""

from dataclasses import dataclass

from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class GPFittedQSettings(Settings, saved_as="GPFittedQSettings"):
    """The numbers of the targets, the priors, the regression and the schedule."""

    # The Bellman targets.
    gamma: float = setting(0.99, most=1, below=True)  # the discount
    trace_decay: float = setting(0.7, most=1)  # λ, along greedy actions
    gap_widening: float = setting(0.5, most=1, below=True)  # α of advantage learning
    iterations: int = setting(14, least=1)  # of each function, in each fit

    # The priors, in spreads of the observed returns from the best of them.
    optimism: float = setting(0.2)  # above, for the explorer
    pessimism: float = setting(0.8)  # below, for the policy

    # The regression.
    length_scale: float = setting(1.2, above=True)  # of the default kernel, on scaled observations
    label_gap: float = setting(4.0, above=True)  # between one-hot states, which share nothing
    relevance_power: float = setting(0.3, most=1)  # of a column's sensitivity; 0 learns no metric
    action_variance: float = setting(0.12, above=True, most=1, below=True)  # each action's share
    noise_inflation: float = setting(30.0, above=True)  # the targets look cleaner than they are
    max_size: int = setting(512, least=1)  # points in the GP
    points_per_root_step: float = setting(3.0, above=True)
    buffer_size: int = setting(50_000, least=1)  # transitions; the oldest go first

    # The schedule.
    epsilon: float = setting(0.06, most=1)  # the chance of starting a run of one random action
    first_fit: int = setting(50, least=1)  # steps before it, and the fewest between two fits
    fit_growth: float = setting(0.15)  # steps between fits, for each distinct state
    check_share: float = setting(0.3, most=1, below=True)  # of the steps, which test policies
