"""A process plant in physical units, with a delay, a hidden load and a noisy sensor."""

import math
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from klrl._checks import Array, as_count, as_real

_SETPOINT_STEPS = 100


class Tank(gymnasium.Env[Array, Array]):
    """area·ḣ = inflow − leak − valve·√h, in steps of 5 s. The reward is −|setpoint − h| in metres.

    The action is the pump's flow, 0 to 20 L/s, which arrives `delay` steps later. The setpoint and
    an unmeasured leak move every 100 steps. The observation is the level, with 5 mm of noise, and
    the setpoint; with `integral`, also the error and its clamped sum, as a PI controller has.
    """

    action_space = Box(0.0, 20.0, (1,), np.float64)

    def __init__(
        self, area: float = 0.5, valve: float = 0.008, delay: int = 3, integral: bool = False
    ) -> None:
        self.area = as_real(area, "area", positive=True)
        self.valve = as_real(valve, "valve", minimum=0)
        self.delay, self.integral = as_count(delay, "delay", minimum=0, maximum=10_000), integral
        self.observation_space = Box(-np.inf, np.inf, (4 if integral else 2,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.level, self.steps, self.error_sum = self.np_random.uniform(0.5, 1.5), 0, 0.0
        # The pipe holds the flows that have not yet arrived, in m³/s.
        self.pipe = deque([self._outflow()] * self.delay)
        self._move_setpoint()
        return self._measure(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self.pipe.append(min(max(float(action[0]), 0), 20) / 1000)
        rise = 5 * (self.pipe.popleft() - self.leak - self._outflow()) / self.area
        self.level, self.steps = min(max(self.level + rise, 0.0), 3.0), self.steps + 1
        reward = -abs(self.setpoint - self.level)
        if self.steps % _SETPOINT_STEPS == 0:
            self._move_setpoint()
        return self._measure(), reward, False, False, {}

    def _outflow(self) -> float:
        return self.valve * math.sqrt(self.level)

    def _move_setpoint(self) -> None:
        self.setpoint = self.np_random.uniform(0.5, 1.5)
        self.leak = self.np_random.uniform(0, 0.002)

    def _measure(self) -> Array:
        level = self.np_random.normal(self.level, 0.005)
        error = self.setpoint - level
        self.error_sum = min(max(self.error_sum + min(max(error, -0.05), 0.05), -3), 3)
        return np.array([level, self.setpoint, error, self.error_sum][: 4 if self.integral else 2])
