"""The tools of Stable-Baselines3 and sb3-contrib accept our agents, and ours accept theirs."""

import gymnasium
import joblib
import numpy as np
import pytest
from gymnasium import spaces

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


def test_a_built_in_environment_can_be_vectorised():
    make_vec_env = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env
    with pytest.warns(UserWarning, match="render_mode"):
        assert make_vec_env("klrl.envs:klrl/Pendulum-v0", 2).reset().shape == (2, 3)


class Strict(gymnasium.Env):
    """Pays 1 for each step whose action its own mask, in sb3-contrib's layout, allows."""

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, action_space):
        self.action_space = action_space
        self.sizes = np.ravel(getattr(action_space, "nvec", getattr(action_space, "n", 0)))
        if isinstance(action_space, spaces.MultiBinary):
            self.sizes = [2] * action_space.n

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        chosen = zip(self.blocks, np.ravel(action).astype(int), strict=True)
        reward = float(all(block[index] for block, index in chosen))
        self.steps += 1
        return self._observe(), reward, self.steps == 10, False, {}

    def action_masks(self):
        return np.concatenate(self.blocks)

    def _observe(self):
        self.blocks = [np.arange(size) != self.np_random.integers(size) for size in self.sizes]
        return self.np_random.random(2, np.float32)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3),
        spaces.MultiDiscrete([2, 2]),
        spaces.MultiDiscrete([3, 4]),
        spaces.MultiBinary(2),
        spaces.MultiBinary(3),
    ],
    ids=str,
)
def test_masks_pass_both_ways_between_us_and_sb3_contrib(space):
    contrib = pytest.importorskip("sb3_contrib")
    from sb3_contrib.common.maskable.evaluation import evaluate_policy
    from stable_baselines3.common.env_util import make_vec_env

    theirs = contrib.MaskablePPO("MlpPolicy", Strict(space), seed=0)
    assert klrl.evaluate(theirs, Strict(space), 3, rng=0).mean == 10
    for kind in (klrl.GPFittedQ, klrl.GPSARSA):
        ours = kind(Strict(space), rng=0).learn(100)
        assert set(ours.history.returns) == {10}
        for copies in (1, 2, 4):
            envs = make_vec_env(lambda: Strict(space), copies, seed=0)
            assert evaluate_policy(ours, envs, 4, deterministic=False) == (10, 0)


@pytest.mark.parametrize(
    ("kind", "policy", "env_id"),
    [("RecurrentPPO", "MlpLstmPolicy", "Pendulum-v1"), ("TRPO", "MlpPolicy", "FrozenLake-v1")],
)
def test_evaluate_scores_their_policies_as_they_do(kind, policy, env_id):
    contrib = pytest.importorskip("sb3_contrib")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    class SameStart(gymnasium.Wrapper):
        def reset(self, **options):
            return self.env.reset(seed=3)

    def make():
        return SameStart(gymnasium.make(env_id, max_episode_steps=20))

    model = getattr(contrib, kind)(policy, make(), seed=0)
    model.policy.action_net.weight.data *= 300  # so that the actions depend on the memory
    expected, _ = evaluate_policy(model, make_vec_env(make), 2, return_episode_rewards=True)
    np.testing.assert_allclose(klrl.evaluate(model, make(), 2).returns, expected, rtol=1e-5)
    with joblib.parallel_config(backend="threading"):
        shared = klrl.evaluate(model, make(), 2, n_jobs=2)
    np.testing.assert_allclose(shared.returns, expected, rtol=1e-5)
