"""Gymnasium's pendulum in C++, with the parameters that its task families vary."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from klrl import _core
from klrl._checks import as_real
from klrl.envs.native import NativeEnv


class PendulumEnv(NativeEnv):
    """With the defaults it equals `Pendulum-v1` step for step, seeds included.

    `torque_sign=-1` reverses the motor. `angle_offset` is added to the observed angle, so the
    upright goal is seen at that angle. `reset` takes the options `x_init` and `y_init`, which bound
    the starting angle and speed.
    """

    native: _core.Pendulum

    def __init__(
        self,
        *,
        mass: float = 1.0,
        length: float = 1.0,
        g: float = 10.0,
        torque_sign: float = 1.0,
        angle_offset: float = 0.0,
        render_mode: None = None,
    ) -> None:
        if torque_sign not in (1, -1):
            raise ValueError(f"torque_sign must be 1 or -1, got {torque_sign!r}")
        params = {
            "mass": as_real(mass, "mass", positive=True),
            "length": as_real(length, "length", positive=True),
            "g": as_real(g, "g"),
            "torque_sign": float(torque_sign),
            "angle_offset": as_real(angle_offset, "angle_offset"),
        }
        high = np.array([1, 1, 8], dtype=np.float32)
        super().__init__(_core.Pendulum(**params), Box(-high, high), params, render_mode)

    def _reset_native(self, seed: int | None, options: dict[str, Any]) -> None:
        bounds = {"x_init": np.pi, "y_init": 1.0} | options
        high = np.array([as_real(float(bounds[name]), name) for name in ("x_init", "y_init")])
        self.native.reset(0)
        self.native.place(*self.np_random.uniform(-high, high))
