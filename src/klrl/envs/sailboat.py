"""Sailboat Steering."""

import math
from itertools import product

import numpy as np
from gymnasium.spaces import Box

from klrl import _core
from klrl._checks import Array, as_real
from klrl.envs.native import NativeEnv


class SailboatEnv(NativeEnv):
    """Make way upwind with 61 rudder angles × 7 thrusts.

    The observation is (heading to the wind, turn rate, speed). The sail gives no drive within
    `no_go_angle` radians of the wind, `gust` is the standard deviation of the turn rate's noise,
    and the reward is the speed upwind less `thrust_cost`·thrust².
    """

    def __init__(
        self,
        *,
        no_go_angle: float = math.pi / 6,
        gust: float = 0.01,
        thrust_cost: float = 0.05,
        render_mode: None = None,
    ) -> None:
        params = {
            "no_go_angle": as_real(no_go_angle, "no_go_angle", minimum=0, maximum=math.pi),
            "gust": as_real(gust, "gust", minimum=0, maximum=1),
            "thrust_cost": as_real(thrust_cost, "thrust_cost", minimum=0),
        }
        # The core's normal draws stay within ±9.
        fastest_turn = (0.11 + 9 * params["gust"]) / 0.2
        low, high = np.array([[-math.pi, -fastest_turn, -0.11], [math.pi, fastest_turn, 2]])
        super().__init__(
            _core.Sailboat(**params), Box(low, high, dtype=np.float64), params, render_mode
        )

    @property
    def action_features(self) -> Array:
        """Each action's rudder angle in degrees, and its thrust."""
        return np.array(list(product(np.linspace(-90, 90, 61), np.linspace(-1, 2, 7))))
