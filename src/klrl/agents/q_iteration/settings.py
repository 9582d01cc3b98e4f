"""GPFittedQ's hyperparameters."""

from dataclasses import dataclass

from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class GPFittedQSettings(Settings, saved_as="GPFittedQSettings"):
    """The hyperparameters of the Bellman targets, the priors, the regression and the schedule."""

    gamma: float = setting(0.99, most=1, below=True)  # This is the discount factor.
    trace_decay: float = setting(0.7, most=1)  # This is λ along greedy actions.
    gap_widening: float = setting(0.5, most=1, below=True)  # This is α of advantage learning.
    iterations: int = setting(14, least=1)  # Each fit makes this many Bellman backups.

    # The prior means are the best return seen, plus or minus these times the range of the returns.
    optimism: float = setting(0.2)  # The explorer's prior lies above the best return.
    pessimism: float = setting(0.8)  # The policy's prior lies below it.

    length_scale: float = setting(1.2, above=True)  # The default kernel has this length scale.
    label_gap: float = setting(4.0, above=True)  # One-hot states are scaled to be this far apart.
    # A column's weight follows this power of Q's sensitivity to it. With 0, all weigh the same.
    relevance_power: float = setting(0.3, most=1)
    max_size: int = setting(512, least=1)  # The GP has at most this many points.
    buffer_size: int = setting(50_000, least=1)  # The replay buffer keeps this many transitions.

    epsilon: float = setting(0.06, most=1)  # A run of one random action starts with this chance.
    fit_growth: float = setting(0.15)  # Fits are this many steps apart for each distinct state.
    check_share: float = setting(0.3, most=1, below=True)  # This fraction of steps is evaluation.
