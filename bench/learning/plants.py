"""Two process plants in physical units. Importing this registers `Tank-v0` and `CSTR-v0`.

Both must follow a setpoint that moves every 100 steps, from noisy sensors.
"""

import math
from collections import deque

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SETPOINT_STEPS = 100


class Tank(gymnasium.Env):
    """area·ḣ = inflow − leak − valve·√h, in steps of 5 s. The reward is −|setpoint − h| in metres.

    The action is the pump's flow, 0 to 20 L/s, which arrives `delay` steps later. The leak is not
    measured. The observation is the level and the setpoint; with `integral`, also the error and its
    clamped sum, which are what a PI controller sees.
    """

    action_space = Box(0.0, 20.0, (1,), np.float64)

    def __init__(self, area=0.5, valve=0.008, delay=3, integral=False):
        self.area, self.valve, self.delay, self.integral = area, valve, delay, integral
        self.observation_space = Box(-np.inf, np.inf, (4 if integral else 2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps, self.error_sum = self.np_random.uniform(0.5, 1.5), 0, 0.0
        self.pipe = deque([self._outflow()] * self.delay)
        self._move_setpoint()
        return self._measure(), {}

    def step(self, action):
        self.pipe.append(float(action[0]) / 1000)
        rise = 5 * (self.pipe.popleft() - self.leak - self._outflow()) / self.area
        self.level, self.steps = min(max(self.level + rise, 0.0), 3.0), self.steps + 1
        reward = -abs(self.setpoint - self.level)
        if self.steps % SETPOINT_STEPS == 0:
            self._move_setpoint()
        return self._measure(), reward, False, False, {}

    def _outflow(self):
        return self.valve * math.sqrt(self.level)

    def _move_setpoint(self):
        self.setpoint = self.np_random.uniform(0.5, 1.5)
        self.leak = self.np_random.uniform(0, 0.002)

    def _measure(self):
        level = self.np_random.normal(self.level, 0.005)
        error = self.setpoint - level
        self.error_sum = min(max(self.error_sum + min(max(error, -0.05), 0.05), -3), 3)
        return np.array([level, self.setpoint, error, self.error_sum][: 4 if self.integral else 2])


class Reactor(gymnasium.Env):
    """An exothermic stirred tank near its unstable steady state, in steps of 3 s. In minutes,

        ċ = 1 − c − kc        Ṫ = 350 − T + 209.2·kc + 2.092·(jacket − T)
        k = 7.2e10·e^(−8750/T)

    The action is the jacket's temperature. The observation is c (mol/L), T and its setpoint (K),
    and the reward is −|setpoint − T|.
    """

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(280.0, 320.0, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = self.np_random.uniform([0.45, 347, 340], [0.55, 353, 360])
        self.concentration, self.temperature, self.setpoint = start.tolist()
        self.steps = 0
        return self._measure(), {}

    def step(self, action):
        dt, jacket = 0.01, float(action[0])
        for _ in range(5):
            rate = 7.2e10 * math.exp(-8750 / self.temperature)
            self.concentration = (self.concentration + dt) / (1 + dt * (1 + rate))  # implicit
            heating = 209.2 * rate * self.concentration + 2.092 * (jacket - self.temperature)
            self.temperature += dt * (350 - self.temperature + heating)
        reward, self.steps = -abs(self.setpoint - self.temperature), self.steps + 1
        if self.steps % SETPOINT_STEPS == 0:
            self.setpoint = self.np_random.uniform(340, 360)
        return self._measure(), reward, False, False, {}

    def _measure(self):
        truth = np.array([self.concentration, self.temperature, self.setpoint])
        return truth + self.np_random.standard_normal(3) * (0.005, 0.1, 0)


class PI:
    """action = bias + kp·e + ki·Σe, for e = setpoint − measured. Σe stops at the bounds."""

    def __init__(self, kp, ki, bias, space, measured=0, setpoint=1):
        self.kp, self.ki, self.bias, self.space = kp, ki, bias, space
        self.measured, self.setpoint = measured, setpoint
        self.reset()

    def reset(self):
        self.error_sum = 0.0

    def __call__(self, observation):
        error = observation[self.setpoint] - observation[self.measured]
        wanted = self.bias + self.kp * error + self.ki * (self.error_sum + error)
        action = np.clip(wanted, self.space.low, self.space.high)
        self.error_sum = self.error_sum + error * (action == wanted)
        return action


gymnasium.register("Tank-v0", Tank, max_episode_steps=200)
gymnasium.register("CSTR-v0", Reactor, max_episode_steps=200)
