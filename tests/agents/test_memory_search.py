"""GPDyna finds the delays and the hidden state of a plant."""

from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import klrl
from klrl.models.memory import Tap

pytestmark = pytest.mark.portable

PENDULUM = "klrl.envs:klrl/Pendulum-v0"
SEEDS = range(3)
small = partial(klrl.GPDyna, model_size=100, min_size=150)
tank = partial(gymnasium.make, "plants:Tank-v0")


def score(policy, env, episodes=40):
    return klrl.evaluate(policy, env, episodes, rng=1).mean


@cache
def tank_agent(seed):
    return klrl.GPDyna(tank(), rng=seed).learn(4000)


def test_it_finds_the_tanks_delay_and_leak():
    wanted = {Tap("action", 0, 3), Tap("change", 0, 0, 8)}
    assert np.median([wanted <= set(tank_agent(seed).memory.taps) for seed in SEEDS])
    # On these episodes the slow PI scores −17.6, and a tuned one −6.8.
    assert np.median([score(tank_agent(seed), tank()) for seed in SEEDS]) > -9


def offset(agent):
    """How far a leak lowers the settled level, over three setpoints."""

    def level(setpoint, leak):
        env, state, seen = tank(), None, []
        observation, _ = env.reset(seed=0)
        env.unwrapped.leak, env.unwrapped.setpoint = leak, setpoint
        for _ in range(95):
            action, state = agent.predict(observation, state, deterministic=True)
            observation = env.step(action)[0]
            seen.append(observation[0])
        return np.mean(seen[50:])

    return abs(np.mean([level(each, 0.0) - level(each, 0.002) for each in (0.7, 1, 1.3)]))


def test_it_makes_up_for_a_steady_load():
    """Under a proportional gain of 25, which is near the best, the leak would cost 7 cm."""
    assert np.median([offset(tank_agent(seed)) for seed in SEEDS]) < 0.05


def test_it_finds_a_hidden_speed():
    space = Box(-1, 1, (2,))
    env = gymnasium.wrappers.TransformObservation(gymnasium.make(PENDULUM), lambda o: o[:2], space)
    agents = [small(env, rng=seed).learn(4000) for seed in SEEDS]
    wanted = {Tap("change", 0, 1), Tap("change", 1, 1)}
    assert np.median([wanted <= set(agent.memory.taps) for agent in agents])
    assert np.median([score(agent, env, 30) for agent in agents]) > -300


def test_a_whole_state_needs_no_memory():
    agent = small(PENDULUM, rng=0).learn(1000)
    assert agent.memory.size == 0 and agent.predict([1, 0, 0])[1] is None
