"""A cart-pole that starts hanging down, with a continuous force."""

import numpy as np
from gymnasium.spaces import Box

from klrl import _core
from klrl._checks import as_real
from klrl.envs.native import NativeEnv


class CartPoleSwingUpEnv(NativeEnv):
    """Observation (x, ẋ, cos θ, sin θ, θ̇); reward cos θ − 1 − 0.05x² − 0.001F²."""

    def __init__(
        self,
        *,
        cart_mass: float = 1.0,
        pole_mass: float = 0.1,
        length: float = 1.0,
        g: float = 9.8,
        render_mode: None = None,
    ) -> None:
        params = {
            "cart_mass": as_real(cart_mass, "cart_mass", positive=True),
            "pole_mass": as_real(pole_mass, "pole_mass", positive=True),
            "length": as_real(length, "length", positive=True),
            "g": as_real(g, "g"),
        }
        high = np.array([3.0, 10.0, 1.0, 1.0, 15.0])
        super().__init__(
            _core.CartPoleSwingUp(**params), Box(-high, high, dtype=np.float64), params, render_mode
        )
