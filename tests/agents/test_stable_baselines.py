"""Stable-Baselines3's own tools accept our agents."""

import gymnasium
import numpy as np
import pytest

import klrl

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(
    ("name", "env_id"),
    [("KernelPG", "Pendulum-v1"), ("GPFittedQ", "CartPole-v1"), ("GPSARSA", "CartPole-v1")],
)
def test_evaluate_policy_sees_the_returns_of_predict(name, env_id):
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    agent = getattr(klrl, name)(env_id, rng=0).learn(800)
    returns, _ = evaluate_policy(
        agent, make_vec_env(env_id, 2, seed=5), n_eval_episodes=2, return_episode_rewards=True
    )

    env, expected = gymnasium.make(env_id), []
    for seed in (5, 6):
        (observation, _), total, ended = env.reset(seed=seed), 0.0, [False]
        while not any(ended):
            action, _ = agent.predict(observation, deterministic=True)
            observation, reward, *ended, _ = env.step(action)
            total += reward
        expected.append(total)
    np.testing.assert_allclose(sorted(returns), sorted(expected), rtol=1e-3)
