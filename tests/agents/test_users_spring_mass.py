"""Default settings on spring-mass tasks that a user has written in plain Python."""

import gymnasium
import numpy as np
import pytest
from scipy.linalg import expm

import klrl
import oracles

pytestmark = pytest.mark.portable


class SpringMass(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-100, 100, (1,))

    def __init__(self, rng):
        mass, stiffness, damping = rng.uniform([0.5, 1, 0.01], [5, 10, 0.2])
        rates = [[0, 1, 0], [-stiffness / mass, -damping / mass, 1 / mass], [0, 0, 0]]
        self.transition = expm(0.5 * np.array(rates))[:2]
        self.params = {"start": rng.uniform(6, 10), "target": rng.uniform(1, 4)}

    def reset(self, *, seed=None, options=None):
        self.state, self.steps = np.array([self.params["start"], 0.0]), 0
        return self.state, {}

    def step(self, action):
        self.state, self.steps = self.transition @ [*self.state, action[0]], self.steps + 1
        reward = -np.hypot(self.state[0] - self.params["target"], self.state[1])
        return self.state, reward, False, self.steps == 50, {}


def cost_ratio(seed):
    env = SpringMass(np.random.default_rng(seed))
    agent = klrl.KernelPG(env, rng=seed).learn(55_000)
    return klrl.evaluate(agent, env, 1).mean / 50 / oracles.spring_mass_optimum(env)


def test_defaults_come_within_15_percent_of_the_optimum():
    assert 1 <= np.mean([cost_ratio(seed) for seed in range(4)]) < 1.15
