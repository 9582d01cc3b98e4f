"""A craft with two rotors, in a vertical plane."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from klrl._checks import Array, as_real

_GRAVITY, _STEP = 9.8, 0.05
_LEVER, _SPIN_DAMPING = 0.1, 6.0


class Drone(gymnasium.Env[Array, Array]):
    """It must fly to the origin and hover there, in a steady wind.

    The observation is (x, z, tilt) and their speeds. An action of −1 stops a rotor, and at 0 the
    two carry a mass of 1. The reward is −log(1 + x² + z² + 0.3·tilt²) − 0.02·|action|².
    """

    observation_space = Box(-np.inf, np.inf, (6,), np.float64)
    action_space = Box(-1.0, 1.0, (2,), np.float64)

    def __init__(
        self,
        *,
        mass: float = 1.0,
        inertia: float = 0.05,
        left_gain: float = 1.0,
        right_gain: float = 1.0,
        drag: float = 1.5,
        wind: float = 0.0,
    ) -> None:
        self.mass = as_real(mass, "mass", positive=True)
        self.inertia = as_real(inertia, "inertia", positive=True)
        self.gains = np.array([as_real(left_gain, "left_gain"), as_real(right_gain, "right_gain")])
        self.drag, self.wind = as_real(drag, "drag", minimum=0), as_real(wind, "wind")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.pose, self.speeds = self.np_random.uniform(-1, 1, 3) * [2, 2, 0.3], np.zeros(3)
        return np.concatenate([self.pose, self.speeds]), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        action = np.clip(action, -1, 1)
        left, right = self.gains * (1 + action) * _GRAVITY / 2
        tilt, (across, up, spin) = self.pose[2], self.speeds
        accelerations = [
            (-(left + right) * math.sin(tilt) - self.drag * (across - self.wind)) / self.mass,
            ((left + right) * math.cos(tilt) - self.drag * up) / self.mass - _GRAVITY,
            _LEVER * (right - left) / self.inertia - _SPIN_DAMPING * spin,
        ]
        self.speeds = self.speeds + _STEP * np.array(accelerations)
        self.pose = self.pose + _STEP * self.speeds
        reward = -math.log1p(self.pose**2 @ [1, 1, 0.3]) - 0.02 * float(action @ action)
        return np.concatenate([self.pose, self.speeds]), reward, False, False, {}
