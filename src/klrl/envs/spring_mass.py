"""The spring-mass-damper of the lifelong paper."""

from klrl import _core
from klrl._checks import as_real
from klrl.envs.native import NativeEnv, unbounded_box


class SpringMassEnv(NativeEnv):
    """mass·ẍ = F − stiffness·x − damping·ẋ, with the force F held for `dt` at each step.

    The observation (x, ẋ) starts at (start, 0) and leaves out the target. The reward is
    −|(x − target, ẋ)| on the next state.
    """

    def __init__(
        self,
        *,
        mass: float = 2.0,
        stiffness: float = 5.0,
        damping: float = 0.1,
        start: float = 7.0,
        target: float = 3.0,
        dt: float = 0.5,
        max_force: float = 100.0,
        render_mode: None = None,
    ) -> None:
        params = {
            "mass": as_real(mass, "mass", positive=True),
            "stiffness": as_real(stiffness, "stiffness", minimum=0),
            "damping": as_real(damping, "damping", minimum=0),
            "start": as_real(start, "start"),
            "target": as_real(target, "target"),
            "dt": as_real(dt, "dt", positive=True),
            "max_force": as_real(max_force, "max_force", positive=True),
        }
        super().__init__(_core.SpringMass(**params), unbounded_box(2), params, render_mode)
