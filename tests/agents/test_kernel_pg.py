import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import klrl
from helpers import assert_same_state, copies_of, ctrl_c, threads
from problems import Puck

PENDULUM = "klrl.envs:klrl/Pendulum-v0"
SPRING = "klrl.envs:klrl/SpringMass-v0"

learns = pytest.mark.portable


class Tightrope(Puck):
    """Unstable, and paid 1 for each step until it falls."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x *= 0.2
        return self.observe(), {}

    def step(self, action):
        self.v += 0.1 * self.x
        observation, *_ = super().step(action)
        return observation, 1.0, abs(self.x[0]) > 1, self.steps == 200, {}


class Dial(gymnasium.Env):
    """The reward depends on the action alone, and is best at 7."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, low, high, length):
        self.action_space = Box(np.float32([low, 1]), np.float32([high, 1]))
        self.length, self.fault = length, 0.0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        ends, reward = self.steps == self.length, self.fault - (action[0] - 7) ** 2
        return np.zeros(1, np.float32), reward, ends and self.length == 1, ends, {}


def score(agent, episodes=20):
    return klrl.evaluate(agent, agent.env, episodes, rng=1).mean


@pytest.fixture(scope="module")
def swinger():
    return klrl.KernelPG(PENDULUM, rng=0).learn(20_000)


@learns
def test_it_swings_the_pendulum_up():
    scores = [score(klrl.KernelPG(PENDULUM, rng=seed).learn(20_000), 100) for seed in range(3)]
    assert np.median(scores) > -190  # these are hard starts; doing nothing scores about -1200


@learns
@pytest.mark.parametrize("kernel", [None, klrl.RBF(5.0), klrl.Polynomial(1)], ids=str)
@pytest.mark.parametrize(
    ("task", "optimum"),
    [((4.16, 9.215, 0.125, 10, 4), -0.24711), ((0.566, 8.773, 0.196, 9, 5), -0.11161)],
    ids=["heavy", "light"],
)
def test_it_nears_the_spring_mass_optimum(kernel, task, optimum):
    names = ["mass", "stiffness", "damping", "start", "target"]
    env = gymnasium.make(SPRING, **dict(zip(names, task, strict=True)))
    agents = [klrl.KernelPG(env, kernel=kernel, rng=seed).learn(50_000) for seed in range(3)]
    assert np.median([score(agent, 1) / 50 for agent in agents]) > 1.15 * optimum


@learns
def test_it_finds_a_sparse_reward():
    agents = (klrl.KernelPG("MountainCarContinuous-v0", rng=seed) for seed in range(3))
    assert any(score(agent.learn(15_000), 5) > 90 for agent in agents)


@learns
def test_it_learns_from_terminations_and_keeps_what_it_has_solved():
    agent = klrl.KernelPG(Tightrope(), rng=0)
    assert score(agent) < 50
    assert score(agent.learn(5000), 10) == score(agent.learn(15_000), 10) == 200


@learns
def test_short_drifting_episodes_with_twelve_observations_and_six_actions():
    agent = klrl.KernelPG(Puck(6), rng=0)
    idle = score(agent)
    assert score(agent.learn(15_000)) > 0.15 * idle


@learns
def test_infinite_action_bounds():
    assert score(klrl.KernelPG(Puck(bound=np.inf), rng=0).learn(8000)) > -1


@learns
@pytest.mark.parametrize(
    ("low", "high", "length"), [(2, 10, 1), (2, 10, 50), (0, np.inf, 1), (-1e3, 1e3, 1)]
)
def test_a_reward_of_the_action_alone(low, high, length):
    agent = klrl.KernelPG(Dial(low, high, length), rng=0).learn(15_000)
    np.testing.assert_allclose(agent.predict([0], deterministic=True)[0], [7, 1], atol=0.3)


@pytest.mark.parametrize(
    "units",
    [
        {"scale": np.array([1e-3, 1e3])},
        {"shift": np.array([1e4, -50])},
        {"reward": 1e-8},
        {"reward": 1e8},
        {"force": 1e3},
        {"force": 1e-3},
        {"still": 3},
    ],
    ids=str,
)
def test_units_and_constant_features_change_nothing(units):
    plain, other = (klrl.KernelPG(env, rng=0).learn(1500) for env in (Puck(), Puck(**units)))
    rescaled = other.history.returns / units.get("reward", 1)
    np.testing.assert_allclose(rescaled, plain.history.returns, rtol=1e-3)
    assert len(plain.policy.points) > 10  # so the environment's one array was copied


def test_a_wrapper_around_a_built_in_environment_is_obeyed():
    def returns(wrap):
        return klrl.KernelPG(wrap(gymnasium.make(SPRING)), rng=0).learn(1000).history.returns

    doubled = returns(lambda env: gymnasium.wrappers.TransformReward(env, lambda r: 2 * r))
    np.testing.assert_allclose(doubled, 2 * returns(lambda env: env), rtol=1e-4)


@pytest.mark.parametrize("length", [7, 200, 700])
def test_copies_and_split_runs_give_the_same_numbers(length, tmp_path):
    env = gymnasium.make(PENDULUM, max_episode_steps=length)
    whole = klrl.KernelPG(env, rng=np.int64(3)).learn(2800)
    half = klrl.KernelPG(env, rng=3).learn(1400)
    for copy in [*copies_of(half, tmp_path, env=env), half]:
        assert_same_state(copy.learn(1400), whole)
    assert_same_state(klrl.KernelPG(env, rng=3).learn(2800, lambda agent: None), whole)


def test_threads_do_not_change_the_result():
    agents = []
    for count in (1, 3):
        with threads(count):
            agents.append(klrl.KernelPG(Puck(4), rng=0).learn(1500))
    assert_same_state(*agents)


def test_ctrl_c_leaves_an_agent_that_goes_on(tmp_path):
    agent = klrl.KernelPG(PENDULUM, rng=0)
    with ctrl_c():
        agent.learn(10**9)
    copy = copies_of(agent, tmp_path, env=PENDULUM)[0]
    assert_same_state(agent.learn(1000), copy.learn(1000))


def test_a_failing_env_leaves_an_agent_that_goes_on():
    env = Dial(2, 10, 50)
    agent = klrl.KernelPG(env, rng=0).learn(100)
    env.fault = np.nan
    with pytest.raises(klrl.EnvError, match="reward"):
        agent.learn(100)
    env.fault = 0.0
    assert agent.learn(1000).predict([0], deterministic=True)[0][0] > 6


def test_recent_states_are_those_acted_in_with_their_episodes_returns():
    agent = klrl.KernelPG(SPRING, rng=0)
    assert agent.recent_states()[0].shape == (0, 2)
    states, returns = agent.learn(5000).recent_states()
    assert 1000 < len(states) < 5000
    assert (states[-50::-50] == [7, 0]).all()
    np.testing.assert_allclose(returns, np.repeat(agent.history.returns, 50)[-len(states) :])


def test_the_policy_is_a_snapshot_that_acts_as_the_agent_did(rng, tmp_path):
    agent, states = klrl.KernelPG(Puck(2), rng=0).learn(1000), rng.normal(size=(5, 4))
    policy, (actions, _) = agent.policy, agent.predict(states, deterministic=True)
    expansion = policy.centre + policy.kernel(states, policy.points) @ policy.coefficients
    np.testing.assert_allclose(actions, expansion.clip(-1, 1), atol=1e-6)
    assert not np.array_equal(agent.predict(states)[0], actions)
    assert not np.array_equal(agent.learn(500).predict(states, deterministic=True)[0], actions)
    for copy in [policy, *copies_of(policy, tmp_path)]:
        np.testing.assert_array_equal(copy.predict(states, deterministic=True)[0], actions)


@learns
def test_an_initial_policy_is_kept_while_the_critic_learns_and_then_refined(swinger):
    agent = klrl.KernelPG(PENDULUM, initial_policy=swinger.policy, rng=1)
    assert agent.noise < klrl.KernelPG(PENDULUM).noise
    states, _ = swinger.recent_states()
    np.testing.assert_allclose(
        *(each.predict(states, deterministic=True)[0] for each in (agent.learn(600), swinger)),
        atol=1e-6,
    )
    assert score(agent.learn(2000), 50) > score(swinger, 50) - 30
    assert agent.kernel == swinger.kernel

    start = klrl.KernelPG(SPRING, kernel=klrl.RBF(5.0), rng=0).learn(15_000).policy
    moved = klrl.KernelPG(gymnasium.make(SPRING, target=3.5), initial_policy=start, rng=0)
    before = score(moved, 1)
    assert score(moved.learn(10_000), 1) > 0.5 * before


def test_a_kernel_that_may_not_narrow():
    narrow, wide = (
        klrl.KernelPG(SPRING, narrows_kernel=each, rng=0).learn(10_000).kernel
        for each in (True, False)
    )
    assert wide.k1.length_scale[0] > 2 * narrow.k1.length_scale[0]


@pytest.mark.parametrize(
    "kernel",
    [None, klrl.Linear(), klrl.Delta(), klrl.RBF(1e-3), klrl.Polynomial(3), klrl.Constant()],
)
@pytest.mark.parametrize("max_size", [1, 30])
def test_any_kernel_stays_within_max_size(kernel, max_size):
    agent = klrl.KernelPG(PENDULUM, kernel=kernel, max_size=max_size, rng=0).learn(1600)
    assert 0 < len(agent.policy.points) <= max_size
    assert np.isfinite(score(agent, 1))


def test_a_kernel_that_sees_nothing():
    agent = klrl.KernelPG(Dial(2, 10, 50), kernel=klrl.Linear(), rng=0).learn(1000)
    np.testing.assert_array_equal(agent.predict([0], deterministic=True)[0], [6, 1])


def test_gamma_follows_the_episodes_length_unless_given():
    assert (
        0.9 < klrl.KernelPG(SPRING).learn(600).gamma < klrl.KernelPG(PENDULUM).learn(600).gamma < 1
    )
    assert klrl.KernelPG(PENDULUM, gamma=0.5).learn(1).gamma == 0.5


@pytest.mark.parametrize(
    "option",
    [
        {"kernel": "rbf"},
        {"kernel": klrl.RBF([1, 1, 1])},
        {"initial_policy": 3},
        {"noise": 0},
        {"noise": [1, 1]},
        {"noise": np.nan},
        {"step_size": 0},
        {"gamma": 1},
        {"max_size": 0},
        {"max_size": 10**6},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        klrl.KernelPG(SPRING, **option)


def test_an_unsuitable_initial_policy_or_env_is_refused():
    policy = klrl.KernelPG(SPRING, kernel=klrl.RBF(5.0)).policy
    with pytest.raises(ValueError, match="initial_policy maps 2 observed values"):
        klrl.KernelPG(PENDULUM, initial_policy=policy)
    with pytest.raises(ValueError, match="leave it out"):
        klrl.KernelPG(SPRING, kernel=klrl.RBF(1.0), initial_policy=policy)
    with pytest.raises(ValueError, match="use GPFittedQ"):
        klrl.KernelPG("CartPole-v1")
    with pytest.raises(TypeError, match="single one"):
        klrl.KernelPG(gymnasium.make_vec("Pendulum-v1", 2))
