"""The settings of a dynamics model."""

from dataclasses import dataclass

from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings, saved_as="ModelSettings"):
    """The settings of every agent that learns a model include these."""

    # Each output has this many points. With more than five outputs, they share that many's.
    # More than twelve are predicted together, on twice this many.
    model_size: int = setting(256, least=8)
    model_rows: int = setting(6000, least=20)  # One fit reads at most this many steps.
    # A row's weight halves when its error is this many times the upper quartile of the errors.
    outlier_error: float = setting(5.0, above=True)
    # Rows are held out in runs of this fraction of the data, and of at least 4 rows.
    held_out_run: float = setting(0.0, most=0.1)
    ridge_tolerance: float = setting(0.0)  # A smoother fit may add this fraction of held-out error.
    residual_reach: float = setting(0.5, above=True)  # Real residuals fade over this distance.
    memory_gain: float = setting(1.3, least=1, above=True)  # New taps must divide an error by this.
    # The search finds dead times of up to this many steps. None is 50, or 10 beside a controller.
    max_delay: int | None = setting(None, whole=True)

    @property
    def longest_delay(self) -> int:
        return 50 if self.max_delay is None else self.max_delay


# A controller's steps lie in a narrow band. A model that is tested on near neighbours would learn
# each setpoint's disturbance by heart, and be wrong outside the band. Nor do those steps pin down
# the weights of a long line of past actions.
UNDER_FEEDBACK = ModelSettings(held_out_run=0.04, ridge_tolerance=0.02, max_delay=10)
