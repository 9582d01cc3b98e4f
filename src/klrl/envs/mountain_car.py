"""Mountain Car with random starts."""

import numpy as np
from gymnasium.spaces import Box

from klrl import _core
from klrl._checks import Array, as_real
from klrl.envs.native import NativeEnv


class MountainCarEnv(NativeEnv):
    """`MountainCar-v0`'s dynamics, from x ~ U[−1.2, 0.5) and v ~ U[−0.07, 0.07)."""

    def __init__(
        self,
        *,
        force: float = 0.001,
        gravity: float = 0.0025,
        render_mode: None = None,
    ) -> None:
        params = {
            "force": as_real(force, "force", positive=True),
            "gravity": as_real(gravity, "gravity"),
        }
        low, high = np.array([[-1.2, -0.07], [0.6, 0.07]], dtype=np.float32)
        super().__init__(_core.MountainCar(**params), Box(low, high), params, render_mode)

    @property
    def action_features(self) -> Array:
        """Each action's push."""
        return np.array([[-1.0], [0.0], [1.0]])
