"""Policies of random numbers, for any spaces, kernel and memory."""

import gymnasium
import numpy as np
from gymnasium import spaces

import klrl
from klrl import _core
from klrl.envs.adapter import Interface
from klrl.models.memory import TapMemory

BOX = spaces.Box(-1, 1, (3,), float)


class Sampled(gymnasium.Env):
    """Observes 30 samples of a space."""

    def __init__(self, observations=BOX, actions=None):
        self.observation_space = observations
        self.action_space = spaces.Box(-5, 5, (2,), float) if actions is None else actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps, self.observation = 0, self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        self.steps, self.observation = self.steps + 1, self.observation_space.sample()
        return self.observation, 0.0, False, self.steps == 30, {}


def random_policy(env, kernel=None, size=12, taps=None, slopes=False, full_metric=False, seed=0):
    rng, interface = np.random.default_rng(seed), Interface(env)
    outputs = interface.actions.count or len(interface.actions.low)
    observed = interface.observations.size
    memory = None if taps is None else TapMemory(observed, rng.uniform(0, 0.2, outputs), taps)
    width = observed + len(taps or ())
    metric = rng.normal(0, 0.4, (width, width)) if full_metric else rng.uniform(0.5, 2, (1, width))
    scaler = _core.Scaler(rng.normal(0, 0.2, width), metric)
    seen = [spaces.flatten(env.observation_space, env.reset(seed=n)[0]) for n in range(size)]
    inputs = np.pad(np.reshape(seen, (size, observed)), [(0, 0), (0, width - observed)])
    function = _core.KernelFunction(
        (kernel or klrl.Matern(2.0)).native,
        scaler,
        scaler(inputs.astype(float)),
        rng.normal(0, 0.5, (size, outputs)),
        rng.normal(0, 0.05, outputs),
        *([rng.normal(0, 0.2, (width, outputs))] if slopes else []),
    )
    return klrl.KernelPolicy(function, interface, np.zeros(outputs), 0, memory)
