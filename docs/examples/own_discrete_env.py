"""Train on your own environment with discrete actions: here, a thermostat."""

import gymnasium
import numpy as np
from gymnasium import spaces

import klrl


class Room(gymnasium.Env):
    """Keep a room at 21 °C with a slow radiator. The actions are off, half and full power."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.air = self.radiator = self.np_random.uniform(15, 25)
        self.outside = self.np_random.uniform(-5, 15)
        return self.observe(), {}

    def step(self, action):
        self.radiator += 0.2 * (self.air - self.radiator) + 4.0 * action
        self.air += 0.04 * (self.radiator - self.air) + 0.04 * (self.outside - self.air)
        self.air += self.np_random.normal(0, 0.05)
        return self.observe(), -abs(self.air - 21), False, False, {}

    def observe(self):
        return np.array([self.air, self.radiator, self.outside])


env = gymnasium.wrappers.TimeLimit(Room(), max_episode_steps=50)
agent = klrl.GPFittedQ(env, rng=0)
print("untrained:", klrl.evaluate(agent, env, episodes=50, rng=1))
agent.learn(total_timesteps=5_000)
print("trained:  ", klrl.evaluate(agent, env, episodes=50, rng=1))

agent.save("thermostat.klrl")
action, _ = klrl.load("thermostat.klrl").predict([18.0, 20.0, 0.0], deterministic=True)
print("in a cold room it takes action", action)
