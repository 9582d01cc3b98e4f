import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import klrl
import oracles
from helpers import assert_same_state, copies_of, ctrl_c

CAR, GO = "klrl.envs:klrl/MountainCar-v0", "klrl.envs:klrl/CaptureGo-v0"


class Drift(gymnasium.Env):
    """Random episodes with actions −1, 0 and 1, which it records. One action may be illegal."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, truncates=False):
        self.truncates, self.episodes = truncates, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes.append([])
        return self._move()

    def step(self, action):
        assert self.mask[action + 1]
        reward = self.state[0] * action + self.np_random.normal()
        self.episodes[-1].append([*self.state, action, reward])
        done = self.np_random.random() < 0.15
        state, info = self._move()
        return state, reward, done and not self.truncates, done and self.truncates, info

    def _move(self):
        self.state = self.np_random.normal(size=2)
        self.mask = np.arange(3) != self.np_random.integers(5)
        return self.state, {"action_mask": self.mask}


class DriftWithAfterstates(Drift):
    def afterstates(self, observation):
        return [observation + 0.5 * action for action in (-1, 0, 1)], np.ones(3, dtype=bool)


def discounting(length, gamma):
    """The matrix that turns an episode's rewards into its returns."""
    return np.triu(gamma ** abs(np.arange(length) - np.arange(length)[:, None]))


def regression(env, gamma, noise, covariance, queries):
    """Dense GP regression on returns: mean, standard deviation and mean log likelihood."""
    episodes = [np.array(episode) for episode in env.episodes]
    X = np.vstack(episodes)[:, :3]
    y = np.concatenate([discounting(len(e), gamma) @ e[:, 3] for e in episodes])
    K, cross = covariance(X, X) + noise * np.eye(len(X)), covariance(queries, X)
    variance = np.diag(covariance(queries, queries) - cross @ np.linalg.solve(K, cross.T))
    return (
        cross @ np.linalg.solve(K, y),
        variance**0.5,
        multivariate_normal(cov=K).logpdf(y) / len(y),
    )


def pairs(states):
    return np.array([[*state, action] for state in states for action in (-1, 0, 1)])


@pytest.mark.parametrize(
    ("gamma", "truncates"), [(1.0, False), (1.0, True), (0.8, False), (0.0, False)]
)
@pytest.mark.parametrize("afterstates", [False, True])
@pytest.mark.parametrize("exploration", ["epsilon", "posterior"])
def test_it_equals_gp_regression_on_returns(rng, gamma, truncates, afterstates, exploration):
    kernel, action_kernel = klrl.Matern([0.7, 1.2], 1.5, 2.0) + klrl.Linear(dims=1), klrl.RBF(0.8)
    env = (DriftWithAfterstates if afterstates else Drift)(truncates)
    agent = klrl.GPSARSA(
        env,
        kernel=kernel,
        action_kernel=None if afterstates else action_kernel,
        gamma=gamma,
        noise=0.3,
        novelty=0,
        epsilon=0.2,
        exploration=exploration,
        rng=1,
    ).learn(60)

    def covariance(a, b):
        if afterstates:
            return oracles.gram(kernel, a[:, :2] + 0.5 * a[:, 2:], b[:, :2] + 0.5 * b[:, 2:])
        return oracles.gram(kernel, a[:, :2], b[:, :2]) * oracles.gram(
            action_kernel, a[:, 2], b[:, 2]
        )

    states = rng.normal(size=(7, 2))
    mean, std, likelihood = regression(env, gamma, 0.3, covariance, pairs(states))
    assert_allclose(
        np.reshape(agent.values(states, return_std=True), (2, -1)), [mean, std], atol=1e-7
    )
    assert agent.learner.log_likelihood == pytest.approx(likelihood)
    assert agent.num_timesteps == agent.size == sum(map(len, env.episodes))


class Endless(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


@pytest.mark.parametrize(("gamma", "value"), [(0.5, 2.0), (1.0, 3.0)])
def test_a_time_limit_bootstraps_if_discounted_and_else_ends_the_return(gamma, value):
    agent = klrl.GPSARSA(wrappers.TimeLimit(Endless(), 5), gamma=gamma, rng=0).learn(1000)
    assert agent.values(0) == pytest.approx([value], rel=0.01)


def test_a_child_keeps_the_values_and_forgets_their_certainty():
    parent = klrl.GPSARSA(Drift(), kernel=klrl.RBF(1.0), noise=1, rng=0).learn(80)
    child = parent.variant(klrl.RBF(0.8), parent.action_kernel, parent, gamma=0.9)
    points = child.learner.state()["dictionary"]["points"]
    chosen = np.arange(len(points)), points[:, 2].astype(int) + 1
    mean, std = child.values(points[:, :2], return_std=True)
    assert len(points) > 20
    assert_allclose(mean[chosen], parent.values(points[:, :2])[chosen], atol=1e-8)
    assert_allclose(std, 1)


@pytest.mark.parametrize("name", [CAR, GO])
@pytest.mark.parametrize("exploration", ["epsilon", "posterior"])
def test_copies_resume_exactly(tmp_path, name, exploration):
    def new():
        env = gymnasium.make(name, max_episode_steps=40)
        return klrl.GPSARSA(env, exploration=exploration, max_size=30, rng=np.int64(3))

    paused = new().learn(150, callback=lambda agent: None)
    whole = new().learn(paused.num_timesteps + 150)
    for copy in copies_of(paused, tmp_path, env=paused.env):
        assert_same_state(copy.learn(150), whole)


@pytest.mark.portable
def test_the_native_loop_equals_the_one_through_python():
    native, wrapped = gymnasium.make(GO), gymnasium.Wrapper(gymnasium.make(GO))
    assert_same_state(*(klrl.GPSARSA(env, rng=0).learn(100) for env in (native, wrapped)))


@pytest.mark.portable
def test_units_of_observations_and_rewards_do_not_matter():
    def run(scale, shift, reward_scale):
        space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        env = wrappers.TransformObservation(
            Drift(), lambda x: np.append(x * scale, 0) + shift, space
        )
        env = wrappers.TransformReward(env, lambda reward: reward * reward_scale)
        agent = klrl.GPSARSA(env, gamma=0.5, rng=0).learn(300)
        return np.array(agent.values(np.append(scale, 0) + shift, return_std=True)) / reward_scale

    plain = run(np.ones(2), 0, 1)
    assert_allclose(run(np.array([1e-3, 1e3]), 50, 1e4), plain, rtol=1e-5)
    assert plain[0].argmax() == 2


@pytest.mark.portable
def test_it_learns_capture_go_and_acts_without_an_env(tmp_path):
    klrl.GPSARSA(GO, max_size=100, rng=0).learn(6000).save(tmp_path / "go.klrl")
    loaded = klrl.load(tmp_path / "go.klrl")
    assert klrl.evaluate(loaded, GO, 300, rng=0).mean > 0.6
    board = np.r_[1, -1, np.zeros(23)]
    assert_array_equal(np.isnan(loaded.values(board)), np.arange(26) < 2)
    assert loaded.predict(board, deterministic=True)[0] == np.nanargmax(loaded.values(board))


@pytest.mark.parametrize("exploration", ["epsilon", "posterior"])
def test_predict_obeys_masks_and_explores(exploration):
    epsilon = 0.5 * (exploration == "epsilon")
    agent = klrl.GPSARSA(Drift(), exploration=exploration, epsilon=epsilon, rng=0).learn(30)
    states, masks = np.full((200, 2), 9.0), [True, False, True]
    assert set(agent.predict(states, action_masks=masks)[0]) == {-1, 1}
    assert len(set(agent.predict(states, deterministic=True)[0])) == 1


@pytest.mark.portable
def test_ctrl_c_leaves_an_agent_that_goes_on():
    agent = klrl.GPSARSA(CAR, rng=0)
    with ctrl_c(0.1):
        agent.learn(10**12)
    assert np.isfinite(agent.learn(10).values([0, 0], return_std=True)).all()


@pytest.mark.portable
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": klrl.RBF([1, 1, 1])}, "kernel does not fit points of 2 values"),
        ({"action_kernel": klrl.RBF(dims=1)}, "action_kernel does not fit"),
        ({"action_features": [0, 1]}, "2 rows for 3 actions"),
        ({"afterstates": True}, "needs env to have a method afterstates"),
        ({"gamma": 1.1}, "gamma"),
        ({"noise": 0}, "noise"),
        ({"exploration": "greedy"}, "exploration"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        klrl.GPSARSA(CAR, **options)
