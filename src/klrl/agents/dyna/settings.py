"""GPDyna's settings."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from klrl._checks import as_count
from klrl.agents.supervision.settings import SupervisorSettings
from klrl.models.settings import UNDER_FEEDBACK, ModelSettings
from klrl.parts.settings import setting

_STEP_SPREADS = 8.0  # of a baseline's actions, that count as half their range if that is less


@dataclass(frozen=True, kw_only=True)
class GPDynaSettings(SupervisorSettings, ModelSettings, saved_as="GPDynaSettings"):
    """Every number of GPDyna. Actions are measured in halves of their range."""

    # The steps that it learns from. `ModelSettings` has those of the model.
    buffer_size: int = setting(100_000, least=20)  # transitions; the oldest go first

    ignored: tuple[int, ...] = ()  # columns of the flattened observation that it does not use

    # Memory.
    memory: int | None = setting(None, most=32, whole=True)  # past steps; None finds what helps

    # The paths. Distances are root mean squares over the observed values, each in its spread.
    model_tolerance: float = setting(0.05)  # the error at which a path rejoins the replay
    path_length: int = setting(16, least=1)  # in one sweep; the next sweep goes on from there
    restart_chance: float = setting(0.04, most=1)  # of a path, at each step
    steps_per_point: int = setting(10, least=1)  # imagined in a sweep, for each point of V
    path_noise: float = setting(0.33)  # in step sizes; for discrete actions, that is a chance

    # The value function.
    gamma: float = setting(0.985, most=1, below=True)  # the discount
    trace_decay: float = setting(0.9, most=1)  # λ
    trace_reach: float = setting(0.4, above=True)  # a jump to the replay that cuts λ by √e
    slope_decay: float = setting(0.8, most=1)  # λ of the value gradients
    backups: int = setting(4, least=1)  # in each sweep
    pessimism: float = setting(0.5)  # far from the paths, in deviations of their returns

    # The regression that the value function and the policy share.
    ridge: float = setting(6e-6, above=True)  # for each row
    length_scale: float = setting(1.0, above=True)  # on states of total variance 1
    policy_metric_floor: float = setting(0.2, above=True)
    min_size: int = setting(400, least=1)  # points; there is one for every 20 steps
    max_size: int = setting(800, least=1)

    # The policy.
    step_size: float = setting(0.4, above=True)  # the longest move of an action in one sweep
    least_step_size: float = setting(0.05, above=True)
    averaging: float = setting(0.2, above=True, most=1)  # a sweep's share of the mean policy

    # Exploration.
    bonus: float = setting(0.5)  # for a state never seen, in deviations of the reward
    search_boost: float = setting(50.0)  # of the bonus, while rewards depend on actions alone
    visit_radius: float = setting(0.05, above=True)  # in ranges of the observations
    noise: float = setting(1.6)  # the greatest σ of real actions, in step sizes
    noise_correlation: float = setting(0.7, most=1)  # from one step to the next
    epsilon: float = setting(0.04, most=1)  # the chance of starting a run of one random action

    # Beside a baseline, or the controller that made a log. See also `SupervisorSettings`.
    caution: float = setting(0.5)  # in place of the bonus, the cost of a state never seen

    # The schedule.
    first_update: int = setting(250, least=10)  # steps before it; later gaps are up to 4 times it
    sweeps: int = setting(6, least=1)  # of the explorer, in each update
    refining_sweeps: int = setting(2)  # of the plan without a bonus, which the user gets
    check_share: float = setting(0.2, most=1, below=True)  # of the steps, which test policies

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = (as_count(column, "ignored", minimum=0) for column in np.ravel(self.ignored))
        object.__setattr__(self, "ignored", tuple(sorted(set(columns))))

    def cautious(self, spread: float) -> Self:
        """Other defaults for steps beside a controller, whose actions have this σ in half ranges.

        Its steps lie in a narrow band, which a better policy will leave. Policy steps must be long
        enough to get there, yet not carry every path out of the data. A value that the user has
        changed is kept.
        """
        step_size = self.step_size * (min(_STEP_SPREADS * spread, 1) if spread > 1e-6 else 1)
        wanted = {
            "held_out_run": UNDER_FEEDBACK.held_out_run,
            "ridge_tolerance": UNDER_FEEDBACK.ridge_tolerance,
            "step_size": step_size,
            "least_step_size": step_size / 2,
        }
        changes: dict[str, Any] = {
            name: value
            for name, value in wanted.items()
            if getattr(self, name) == getattr(GPDynaSettings, name)
        }
        return replace(self, **changes)
