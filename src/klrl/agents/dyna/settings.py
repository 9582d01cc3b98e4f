"""GPDyna's settings."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from klrl import _core
from klrl._checks import as_count
from klrl.agents.supervision.settings import SupervisorSettings
from klrl.models.settings import UNDER_FEEDBACK, ModelSettings
from klrl.parts.settings import setting

# Beside a baseline, the step size is in units of this many σ of its actions, up to half the range.
_STEP_SPREADS = 8.0
_UPDATE_GAP = 250
# Bold paths make up for a thin replay. Past this many steps they only add the model's errors.
_AMPLE_STEPS = 2000
_NEAR_THE_REPLAY = {
    "model_tolerance": 0.05,
    "restart_chance": 0.04,
    "crossover_share": 0.0,
    "path_noise": 0.33,
    "pessimism": 0.5,
}


@dataclass(frozen=True, kw_only=True)
class GPDynaSettings(SupervisorSettings, ModelSettings, saved_as="GPDynaSettings"):
    """GPDyna's hyperparameters. It inherits those of its model and of its supervisor.

    Actions are measured in halves of their range. A distance between states is the root mean square
    over the observed values, each divided by its spread.
    """

    buffer_size: int = setting(100_000, least=20)  # The replay buffer keeps this many transitions.
    ignored: tuple[int, ...] = ()  # These columns of the flattened observation are not used.
    finds_irrelevant: bool = True  # The policy leaves out columns that nothing of interest needs.
    # The policy sees this many past steps. With None, it searches for the ones that help.
    memory: int | None = setting(None, most=32, whole=True)

    model_tolerance: float = setting(0.15)  # A path rejoins the replay at this accumulated error.
    path_length: int = setting(16, least=1)  # Each sweep extends a path by this many steps.
    restart_chance: float = setting(0.02, most=1)  # A path restarts with this chance at each step.
    steps_per_point: int = setting(10, least=1)  # A sweep imagines this many for each point of V.
    crossover_share: float = setting(0.3, most=1)  # These starts are mixes of two real states.
    path_noise: float = setting(0.8)  # Paths explore with σ or ε of this many step sizes.

    gamma: float = setting(0.985, most=1, below=True)  # This is the discount factor.
    trace_decay: float = setting(0.9, most=1)  # This is λ of the λ-returns.
    trace_reach: float = setting(0.4, above=True)  # Rejoining from this far away divides λ by √e.
    slope_decay: float = setting(0.8, most=1)  # This is λ of the value gradients.
    backups: int = setting(4, least=1)  # Each sweep refits V this many times.
    pessimism: float = setting(1.0)  # Far from the paths, V is this many σ below their mean return.

    # The value function and the policy share one kernel ridge regression.
    ridge: float = setting(6e-6, above=True)  # The penalty is this times the number of rows.
    length_scale: float = setting(1.0, above=True)  # It applies to states of total variance 1.
    policy_metric_floor: float = setting(0.2, above=True)  # The metric is M + this·I/d.
    min_size: int = setting(400, least=1)  # There is a point for every 20 steps, within these two.
    max_size: int = setting(800, least=1)

    step_size: float = setting(0.4, above=True)  # A sweep moves an action by at most this much.
    least_step_size: float = setting(0.05, above=True)  # The step size adapts down to this.
    averaging: float = setting(0.2, above=True, most=1)  # This is a sweep's weight in the mean.

    # The planner tries this many sequences of this many steps. With a horizon of 0 it is off.
    planner_sequences: int = setting(32, least=2, most=10_000)
    planner_horizon: int = setting(16, most=1000)

    bonus: float = setting(0.5)  # An unseen state earns this many σ of the reward.
    search_boost: float = setting(50.0)  # It multiplies the bonus while only actions affect reward.
    visit_radius: float = setting(0.05, above=True)  # A visit counts over this part of each range.
    noise: float = setting(1.6)  # Real actions explore with σ of up to this many step sizes.
    noise_correlation: float = setting(0.7, most=1)  # This is the noise's lag-1 autocorrelation.
    epsilon: float = setting(0.04, most=1)  # A run of one random action starts with this chance.
    # Beside a baseline or a log there is no bonus. An unseen state costs this many σ of the reward.
    caution: float = setting(0.5)

    # The first update comes after this many steps, and later gaps are up to four times as long.
    # With None that is 250, and an agent that starts from nothing has earlier updates too.
    first_update: int | None = setting(None, least=10, whole=True)
    sweeps: int = setting(8, least=1)  # The explorer gets this many in each update.
    refining_sweeps: int = setting(5)  # The plan without a bonus gets this many.
    check_share: float = setting(0.2, most=1, below=True)  # This fraction of steps is evaluation.

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = (as_count(column, "ignored", minimum=0) for column in np.ravel(self.ignored))
        object.__setattr__(self, "ignored", tuple(sorted(set(columns))))
        # Even the first sweep holds a kernel value for each point and each imagined step.
        points = min(self.min_size, self.max_size)
        _core.require_memory(
            8.0 * self.steps_per_point * points**2,
            f"planning with min_size={self.min_size} and steps_per_point={self.steps_per_point}",
        )

    @property
    def update_gap(self) -> int:
        """The steps between updates, after any early ones and before the gap doubles."""
        return self.first_update or _UPDATE_GAP

    def without_early_updates(self) -> Self:
        return replace(self, first_update=self.update_gap)

    def after(self, steps: int) -> Self:
        """Other defaults for an ample replay. A value that the user has changed is kept."""
        return self._with_defaults(_NEAR_THE_REPLAY) if steps > _AMPLE_STEPS else self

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
            "max_delay": UNDER_FEEDBACK.max_delay,
            "crossover_share": 0.0,
            "step_size": step_size,
            "least_step_size": step_size / 2,
        }
        return self._with_defaults(wanted)

    def _with_defaults(self, wanted: dict[str, Any]) -> Self:
        changes = {
            name: value
            for name, value in wanted.items()
            if getattr(self, name) == getattr(GPDynaSettings, name)
        }
        return replace(self, **changes)
