"""Gymnasium's pendulum in C++, with the parameters that its task families vary."""

import numpy as np
from gymnasium.spaces import Box

from klrl import _core
from klrl._checks import as_real
from klrl.envs.native import NativeEnv


class PendulumEnv(NativeEnv):
    """With the defaults it equals `Pendulum-v1` step for step, seeds included.

    `torque_sign=-1` reverses the motor. `angle_offset` is added to the observed angle, so the
    upright goal is seen at that angle.
    """

    def __init__(
        self,
        *,
        mass: float = 1.0,
        length: float = 1.0,
        g: float = 10.0,
        torque_sign: float = 1.0,
        angle_offset: float = 0.0,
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
        super().__init__(_core.Pendulum(**params), Box(-high, high), params)
