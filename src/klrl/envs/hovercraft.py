"""A craft with two thrusters in a vortex."""

from klrl import _core
from klrl._checks import as_real
from klrl.envs.native import NativeEnv, unbounded_box


class HovercraftEnv(NativeEnv):
    """Observation (x, y, ẋ, ẏ); reward −|position|² − 0.05·|thrust|²."""

    def __init__(
        self,
        *,
        mass: float = 1.0,
        drag: float = 0.5,
        swirl: float = 1.0,
        thrust_angle: float = 0.0,
        render_mode: None = None,
    ) -> None:
        params = {
            "mass": as_real(mass, "mass", positive=True),
            "drag": as_real(drag, "drag", minimum=0),
            "swirl": as_real(swirl, "swirl"),
            "thrust_angle": as_real(thrust_angle, "thrust_angle"),
        }
        super().__init__(_core.Hovercraft(**params), unbounded_box(4), params, render_mode)
