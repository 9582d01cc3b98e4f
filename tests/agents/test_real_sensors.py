"""Bad readings, clocks, long episodes and many actions leave the agents learning as usual."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import klrl
from plants import Tank
from problems import Mixer
from sensors import Faulty, Timestamped, faults, with_cauchy_rewards

pytestmark = pytest.mark.portable

PENDULUM = "klrl.envs:klrl/Pendulum-v0"
FAULTS = faults(late_reading_at=3000, reward_at=1500)


def median_return(kind, make_env, judge, steps, episodes):
    agents = [kind(make_env(), rng=seed).learn(steps) for seed in range(3)]
    return np.median([klrl.evaluate(agent, judge, episodes, rng=1).mean for agent in agents])


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("kind", "env_id", "steps", "episodes", "least"),
    [(klrl.KernelPG, PENDULUM, 20_000, 50, -220), (klrl.GPFittedQ, "CartPole-v1", 10_000, 5, 400)],
    ids=["KernelPG", "GPFittedQ"],
)
def test_a_fault_does_not_stop_learning(kind, env_id, steps, episodes, least, fault):
    judge = gymnasium.make(env_id)
    judge = Timestamped(judge, now=2e9) if fault == "timestamp" else judge
    score = median_return(
        kind, lambda: FAULTS[fault](gymnasium.make(env_id)), judge, steps, episodes
    )
    assert score > least


def test_one_reading_does_not_widen_gp_sarsas_kernel():
    car = "klrl.envs:klrl/MountainCar-v0"
    agent = klrl.GPSARSA(Faulty(gymnasium.make(car), 300, reading=9999), rng=0).learn(5000)
    assert agent.kernel.length_scale[0] < 1.8  # the length of the track


class Shortcut(gymnasium.Env):
    """A positive action pays double, but 1 time in 25 it costs about 100."""

    observation_space = Box(0, 1, (1,), np.float64)

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1), {}

    def step(self, action):
        crashes = action > 0 and self.np_random.random() < 0.04
        reward = -self.np_random.uniform(80, 120) if crashes else 1.0 + (action > 0)
        return self.np_random.random(1), reward, False, False, {}


@pytest.mark.parametrize("spoil", [lambda env: env, with_cauchy_rewards], ids=["clean", "Cauchy"])
@pytest.mark.parametrize(
    ("kind", "actions"),
    [
        (klrl.GPFittedQ, Discrete(2)),
        (klrl.KernelPG, Box(-1, 1, ())),
        (partial(klrl.GPDyna, model_size=30, max_size=30), Discrete(2)),
    ],
)
@pytest.mark.slow
def test_a_rare_penalty_that_recurs_is_avoided(kind, actions, spoil):
    env = spoil(gymnasium.wrappers.TimeLimit(Shortcut(actions), 50))
    agents = [kind(env, gamma=0.5, rng=seed).learn(10_000) for seed in range(3)]
    states = np.linspace(0, 1, 50)[:, None]
    assert np.mean([agent.predict(states, deterministic=True)[0] > 0 for agent in agents]) < 0.25


def test_the_tank_is_learned_as_well_from_long_episodes():
    def tank(length):
        return gymnasium.wrappers.TimeLimit(Tank(integral=True), length)

    short, long = (
        [klrl.KernelPG(tank(length), rng=seed).learn(40_000) for seed in range(5)]
        for length in (200, 4000)
    )
    usual, found = (
        np.median([klrl.evaluate(agent, tank(200), 20, rng=1).mean for agent in agents])
        for agents in (short, long)
    )
    assert found > 1.5 * usual and found > -17  # the pump held at its middle scores about -80
    assert max(agent.noise[0] for agent in long) < 2.5  # of a range of 20


@pytest.mark.parametrize("size", [50, 100])
def test_many_actions(size):
    agent = klrl.KernelPG(Mixer(size), rng=0)
    untrained = klrl.evaluate(agent, Mixer(size), 5, rng=1).mean
    assert klrl.evaluate(agent.learn(100_000), Mixer(size), 5, rng=1).mean > 0.02 * untrained


def test_training_that_goes_wrong_does_not_replace_a_good_policy():
    def costs_over_the_good_policys(seed):
        agent = klrl.KernelPG(PENDULUM, rng=seed).learn(15_000)
        good = klrl.evaluate(agent, PENDULUM, 100, rng=1).mean
        agent.learner.settings = klrl.KernelPG.Settings(step_size=10, greatest_move=100)
        latest = agent.learn(10_000).history.returns[-5:].mean()
        return latest / good, klrl.evaluate(agent, PENDULUM, 100, rng=1).mean / good

    latest, kept = np.median([costs_over_the_good_policys(seed) for seed in range(5)], axis=0)
    assert latest > 2  # the learner itself is ruined
    assert kept < 1.3
