"""The statistics of normalising wrappers belong to the policy that was trained under them."""

import copy

import gymnasium
import joblib
import numpy as np
import pytest
from gymnasium import wrappers
from numpy.testing import assert_array_equal, assert_equal

import klrl
from helpers import assert_same_state
from klrl.envs.statistics import is_adapting, statistics_of

pytestmark = pytest.mark.portable


def make():
    env = gymnasium.make("klrl.envs:klrl/Pendulum-v0", max_episode_steps=50)
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


def returns(policy, env, **options):
    return klrl.evaluate(policy, env, 3, rng=0, **options).returns


@pytest.fixture(scope="module")
def agent():
    return klrl.KernelPG(make(), rng=0).learn(1000)


def test_a_loaded_agent_restores_a_fresh_wrapper_and_trains_on_alike(agent, tmp_path):
    agent.save(tmp_path / "agent")
    fresh = make()
    loaded = klrl.load(tmp_path / "agent", env=fresh)
    assert_array_equal(fresh.env.obs_rms.var, agent.env.env.obs_rms.var)
    assert_same_state(loaded.learn(300), copy.deepcopy(agent).learn(300))


def test_training_keeps_a_wrappers_own_data(agent):
    used = make()
    used.reset(seed=0)
    copy.deepcopy(agent).set_env(used)
    assert used.env.obs_rms.count == pytest.approx(1, abs=0.01)


def test_scores_depend_on_neither_the_wrapper_nor_the_workers(agent, tmp_path):
    agent.policy.save(tmp_path / "policy")
    used, before = make(), statistics_of(agent.env)
    used.reset(seed=0)
    expected = returns(agent, agent.env)
    for env in (make(), used):
        assert_array_equal(returns(klrl.load(tmp_path / "policy"), env), expected)
    with joblib.parallel_config(backend="threading"):
        assert_array_equal(returns(agent, make(), n_jobs=2), expected)
        for n_jobs in (1, 2):
            foreign = returns(agent.predict, agent.env, n_jobs=n_jobs)
            np.testing.assert_allclose(foreign, expected, rtol=1e-4)
    assert_equal(statistics_of(agent.env), before)
    assert is_adapting(agent.env)


def test_a_snapshot_keeps_the_statistics_of_its_time(agent):
    learner = copy.deepcopy(agent)
    snapshot = learner.policy
    assert_array_equal(returns(snapshot, learner.learn(200).env), returns(agent, make()))


def test_statistics_that_the_user_froze_are_used(agent):
    env = copy.deepcopy(agent.env)
    env.env.obs_rms.mean += 1
    env.env.update_running_mean = False
    assert not np.allclose(returns(agent, env), returns(agent, make()))
    assert not env.env.update_running_mean


def test_a_missing_or_extra_wrapper_is_refused(agent):
    with pytest.raises(ValueError, match=r"env has 0 NormalizeObservation.*trained under 1"):
        returns(agent, "Pendulum-v1")
    with pytest.raises(ValueError, match=r"env has 1 NormalizeObservation.*trained under 0"):
        klrl.KernelPG("Pendulum-v1").set_env(make())
