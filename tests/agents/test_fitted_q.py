import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import klrl
from helpers import assert_same_state, copies_of, ctrl_c, threads

pytestmark = pytest.mark.portable

CAR = "klrl.envs:klrl/MountainCar-v0"
CLIFF = "CliffWalking-v1" if "CliffWalking-v1" in gymnasium.registry else "CliffWalking-v0"


class Slider(gymnasium.Env):
    """Move to the origin and stay there. It reuses its array, and only time ends an episode."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, length=20):
        self.length, self.x, self.steps, self.fault = length, np.zeros(2), 0, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x[:], self.time = (self.np_random.uniform(-1, 1), 5), 0
        return self.x, {}

    def step(self, action):
        assert action in (-1, 0, 1)
        self.time, self.steps = self.time + 1, self.steps + 1
        self.x[0] = np.clip(self.x[0] + 0.2 * action + self.np_random.normal(0, 0.02), -1, 1)
        reward = self.fault() if self.fault else 0.5 - abs(self.x[0])
        return self.x, reward, False, self.time == self.length, {}


class Doors(gymnasium.Env):
    """Higher doors pay more, but a random half is locked, which the observation does not show."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.lock()

    def lock(self):
        self.open = self.np_random.permutation(6) < 3
        return {"action_mask": self.open}

    def step(self, action):
        assert self.open[action]
        regret = action - np.flatnonzero(self.open).max()
        if self.np_random.random() < 0.3:
            return 0, regret, True, False, {"action_mask": np.zeros(6, bool)}
        return 0, regret, False, False, self.lock()


def score(env, steps, episodes=20, **options):
    agent = klrl.GPFittedQ(env, rng=0, **options).learn(steps)
    return klrl.evaluate(agent, env, episodes, rng=1).mean


@pytest.mark.parametrize(
    ("env", "steps", "episodes", "least"),
    [
        ("CartPole-v1", 10_000, 10, 400),
        ("MountainCar-v0", 8_000, 20, -120),
        (CLIFF, 8_000, 1, -17),
        ("FrozenLake-v1", 10_000, 200, 0.45),
    ],
)
def test_it_solves_gymnasiums_problems(env, steps, episodes, least):
    assert score(env, steps, episodes) >= least


@pytest.mark.parametrize(("scale", "shift", "unit"), [(1, 0, 1), (1e-3, 1e3, 1e6), (1e3, -9, 1e-6)])
def test_dense_rewards_of_both_signs_in_any_units(scale, shift, unit):
    env = wrappers.TransformObservation(Slider(), lambda x: scale * x + shift, None)
    assert score(wrappers.TransformReward(env, lambda r: unit * r), 1000) / unit > 7


def test_the_size_of_a_late_first_reward_does_not_matter():
    def history(unit):
        env = gymnasium.make(
            "FrozenLake-v1",
            is_slippery=False,
            desc=["SFFFFFF", *["FFHFFHF", "FFFFFFF"] * 2, "FFFFFFG"],
        )
        agent = klrl.GPFittedQ(wrappers.TransformReward(env, lambda r: unit * r), rng=0)
        return agent.learn(4000).history.returns / unit

    returns = history(2.0**-40)
    assert not returns[:3].any() and returns.any()
    np.testing.assert_array_equal(returns, history(2.0**40))


def test_a_time_limit_is_not_an_ending():
    agent = klrl.GPFittedQ(Slider(length=5), gamma=0.9, rng=0).learn(3000)
    assert agent.values([0.0, 5.0]).max() == pytest.approx(0.45 / (1 - 0.9), rel=0.15)
    assert agent.predict([[-0.8, 5], [0.8, 5]], deterministic=True)[0].tolist() == [1, -1]


def test_it_learns_within_one_long_episode():
    agent = klrl.GPFittedQ(Slider(length=3000), rng=0).learn(3000)
    assert agent.num_episodes == 1
    assert klrl.evaluate(agent, Slider(), 20, rng=1).mean > 7


def test_only_legal_actions_are_taken():
    agent = klrl.GPFittedQ(Doors(), rng=0, epsilon=0.5).learn(2000)
    assert klrl.evaluate(agent, Doors(), 50, rng=1).mean > -0.5
    mask = [1, 0, 1, 0, 0, 0]
    assert agent.predict(0, deterministic=True, action_masks=mask)[0] == 2
    assert set(agent.predict(np.zeros(200, int), action_masks=mask)[0]) == {0, 2}


def test_predict_acts_as_evaluation_does():
    class Foreign:
        predict = klrl.GPFittedQ(Slider(), rng=0).learn(300).predict

    ours, theirs = (
        klrl.evaluate(a, Slider(), 5, rng=1) for a in (Foreign.predict.__self__, Foreign)
    )
    np.testing.assert_array_equal(ours.returns, theirs.returns)


@pytest.mark.parametrize("kernel", [klrl.RBF(0.5), 1e4 * klrl.RBF(0.5), klrl.Polynomial(3)])
def test_other_kernels(kernel):
    assert score(Slider(), 1000, kernel=kernel) > 6


def test_a_kernel_that_sees_nothing():
    agent = klrl.GPFittedQ(Doors(), kernel=klrl.Linear(), rng=0).learn(200)
    assert agent.size == 0 and np.isfinite(agent.values(0)).all()


def test_every_step_counts_and_the_state_stays_bounded():
    env = Slider()
    agent = klrl.GPFittedQ(env, buffer_size=400, max_size=20, rng=np.int64(3)).learn(3000)
    assert agent.num_timesteps == env.steps == 3000
    assert (
        agent.size <= 20
        and agent.learner.buffer.size <= 400
        and agent.learner.buffer.state_count <= 421
    )
    assert klrl.evaluate(agent, env, 20, rng=1).mean > 7


def test_copies_go_on_with_the_same_numbers(tmp_path):
    whole = klrl.GPFittedQ(CAR, buffer_size=1500, rng=0).learn(2500)
    half = klrl.GPFittedQ(CAR, buffer_size=1500, rng=0).learn(1200)
    for copy in copies_of(half, tmp_path, env=CAR):
        assert_same_state(copy.learn(2500 - copy.num_timesteps), whole)


def test_threads_do_not_change_the_result():
    agents = []
    for count in (1, 3):
        with threads(count):
            agents.append(klrl.GPFittedQ(CAR, rng=0).learn(4000))
    assert_same_state(*agents)


def test_ctrl_c_leaves_an_agent_that_goes_on(tmp_path):
    agent = klrl.GPFittedQ(CAR, rng=0)
    with ctrl_c():
        agent.learn(10**9)
    copy = copies_of(agent, tmp_path, env=CAR)[0]
    assert agent.num_timesteps == agent.learner.buffer.added > 0
    assert_same_state(agent.learn(300), copy.learn(300))


@pytest.mark.parametrize(
    ("fault", "error"), [(lambda: np.nan, klrl.EnvError), (lambda: 1 / 0, ZeroDivisionError)]
)
def test_a_failing_env_loses_no_learning(fault, error):
    env = Slider()
    agent = klrl.GPFittedQ(env, rng=0).learn(1000)
    env.fault = fault
    with pytest.raises(error):
        agent.learn(100)
    env.fault = None
    assert klrl.evaluate(agent.learn(100), env, 20, rng=1).mean > 7


@pytest.mark.parametrize(
    "option",
    [
        {"gamma": 1},
        {"epsilon": 2},
        {"max_size": 0},
        {"buffer_size": 0.5},
        {"kernel": "rbf"},
        {"kernel": klrl.RBF([1, 1, 1])},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        klrl.GPFittedQ(Slider(), **option)


def test_unsuitable_environments_are_refused():
    with pytest.raises(ValueError, match="KernelPG"):
        klrl.GPFittedQ("Pendulum-v1")
    with pytest.raises(TypeError, match="single one"):
        klrl.GPFittedQ(gymnasium.make_vec("CartPole-v1", 2))
