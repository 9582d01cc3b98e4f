"""The settings of a dynamics model."""

from dataclasses import dataclass

from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings, saved_as="ModelSettings"):
    """The settings of every agent that learns a model include these."""

    model_size: int = setting(400, least=8)  # points for the dynamics; the rewards get half
    model_rows: int = setting(6000, least=20)  # steps that one fit reads
    metric_floor: float = setting(0.01, above=True)  # the part of its metric that is not learned
    outlier_error: float = setting(10.0, above=True)  # halves a row's weight, in upper quartiles
    held_out_run: float = setting(0.0, most=0.1)  # of the rows; a run has at least 4
    ridge_tolerance: float = setting(0.0)  # of held-out error, that a smoother fit may add
    residual_reach: float = setting(0.5, above=True)  # over which real residuals fade
    memory_gain: float = setting(1.3, least=1, above=True)  # by which taps must divide an error
    max_delay: int = setting(10)  # of actions, that the search tries


# A controller's steps lie in a narrow band. A model that is tested on near neighbours would learn
# each setpoint's disturbance by heart, and be wrong outside the band.
UNDER_FEEDBACK = ModelSettings(held_out_run=0.04, ridge_tolerance=0.02)
