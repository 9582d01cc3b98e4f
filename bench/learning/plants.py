"""Two process plants in physical units. Importing this registers `Tank-v0` and `CSTR-v0`.

Both must follow a setpoint that moves every 100 steps, from noisy sensors.
"""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from klrl.envs.tank import Tank

SETPOINT_STEPS = 100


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
