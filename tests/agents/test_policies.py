"""Every agent's `policy` acts as the agent did, whatever that learns later."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from helpers import copies_of
from klrl import _core

CAR = "klrl.envs:klrl/MountainCar-v0"
SMALL = {"max_size": 30, "rng": 0}
AGENTS = {
    "fitted-q": lambda: klrl.GPFittedQ("CartPole-v1", **SMALL).learn(300),
    "gp-sarsa": lambda: klrl.GPSARSA("CartPole-v1", **SMALL).learn(300),
    "gp-sarsa, untrained": lambda: klrl.GPSARSA("CartPole-v1", **SMALL),
    "gp-sarsa, ordered actions": lambda: klrl.GPSARSA(CAR, **SMALL).learn(3000),
    "rkrl": lambda: klrl.RKRL("CartPole-v1", n_particles=2, **SMALL).learn(1500),
    "rkrl-fitted-q": lambda: klrl.RKRL(
        "CartPole-v1", agent=klrl.GPFittedQ, n_particles=2, **SMALL
    ).learn(300),
}


@pytest.mark.parametrize("name", AGENTS)
def test_a_policy_is_a_fixed_copy(name, rng, tmp_path):
    agent = AGENTS[name]()
    scorer = getattr(agent, "champion", agent)
    states = rng.normal(0, 0.05, (200, agent.interface.observations.size))
    policy, values = agent.policy, scorer.values(states)
    actions = agent.predict(states, deterministic=True)[0]
    agent.learn(600)
    assert_allclose(policy.function(states), values, rtol=1e-9, atol=1e-9)
    assert not np.allclose(agent.policy.function(states), values) or "rkrl" in name
    for each in [policy, *copies_of(policy, tmp_path)]:
        assert_array_equal(each.predict(states, deterministic=True)[0], actions)


def test_a_policy_that_values_afterstates_acts_but_is_not_exported(tmp_path):
    env = gymnasium.make("klrl.envs:klrl/CaptureGo-v0")
    agent = klrl.GPSARSA(env, **SMALL).learn(200)
    policy, returns = agent.policy, klrl.evaluate(agent, env, 10, rng=0).returns
    board = env.reset(seed=0)[0]
    values = agent.values(board)
    assert not np.allclose(agent.learn(200).values(board), values)
    for each in [policy, *copies_of(policy, tmp_path)]:
        assert_array_equal(each.values(board), values)
        assert_array_equal(klrl.evaluate(each, env, 10, rng=0).returns, returns)
    with pytest.raises(ValueError, match="afterstates"):
        policy.export(tmp_path / "policy.c")
    assert not (tmp_path / "policy.c").exists()


def test_kernel_pg_refuses_a_policy_that_it_would_misread():
    plain = klrl.KernelPG("Pendulum-v1").policy
    scaler = _core.Scaler(np.zeros(3), np.full((1, 3), 2.0))
    function = _core.KernelFunction(
        plain.function.kernel, scaler, np.ones((1, 3)), np.ones((1, 1)), np.zeros(1)
    )
    scaled = klrl.KernelPolicy(function, plain.interface, plain.noise, 0)
    with pytest.raises(ValueError, match="scaled inputs"):
        klrl.KernelPG("Pendulum-v1", initial_policy=scaled)
