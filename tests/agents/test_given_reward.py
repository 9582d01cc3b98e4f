"""GPDyna with the user's own reward function."""

import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import klrl
from helpers import assert_same_state, threads

pytestmark = pytest.mark.portable

small = partial(klrl.GPDyna, model_size=40, min_size=60, first_update=100, rng=0)


class Slider(gymnasium.Env):
    """The action moves a point. The environment's own rewards are `paid` times its position."""

    observation_space = Box(-1, 1, (1,), np.float64)

    def __init__(self, paid=0.0, discrete=False):
        self.paid = paid
        self.action_space = Discrete(3, start=-1) if discrete else Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1, 1), 0
        return self.x, {}

    def step(self, action):
        self.x, self.steps = (self.x + 0.1 * action).clip(-1, 1), self.steps + 1
        return self.x, self.paid * self.x[0], False, self.steps == 25, {}


def near(goal):
    return lambda observations, actions, reached: -np.abs(reached[:, 0] - goal)


def resting_place(agent, discrete=False):
    env, state = Slider(discrete=discrete), None
    observation, _ = env.reset(seed=0)
    for _ in range(30):
        action, state = agent.predict(observation, state, deterministic=True)
        observation = env.step(action)[0]
    return observation[0]


@pytest.mark.parametrize("options", [{}, {"memory": 1}, {"discrete": True}], ids=str)
def test_a_new_reward_needs_no_new_steps(options):
    discrete = options.get("discrete", False)
    make = partial(small, Slider(1.0, discrete), reward=near(-0.5), memory=options.get("memory"))
    agents = [make(rng=seed).learn(400) for seed in range(5)]
    before = [resting_place(agent, discrete) for agent in agents]
    after = [resting_place(agent.set_reward(near(0.5)), discrete) for agent in agents]
    assert np.median([before, after], axis=1) == pytest.approx([-0.5, 0.5], abs=0.2)
    assert agents[0].num_timesteps == agents[0].learner.buffer.added == 400


def test_the_environments_rewards_and_the_threads_change_nothing():
    with threads(1):
        first = small(Slider(0.0), reward=near(0.3), min_size=200).learn(400)
    with threads(3):
        second = small(Slider(9.0), reward=near(0.3), min_size=200).learn(400)
    assert first.learner.collector.evaluation_steps
    assert_same_state(first.learner.state, second.learner.state)


def test_it_gets_discrete_actions_as_the_environment_does():
    seen = set()

    def reward(observations, actions, reached):
        seen.update(actions.tolist())
        return actions

    small(Slider(discrete=True), reward=reward).learn(100)
    assert seen == {-1, 0, 1}


def test_a_file_needs_the_function_again_and_a_copy_does_not(tmp_path):
    agent, path = small(Slider(), reward=near(0.3)).learn(100), tmp_path / "agent.klrl"
    agent.save(path)
    bare = klrl.load(path, env=Slider())
    assert resting_place(bare) == resting_place(agent) and bare.model.errors.shape == (1,)
    with pytest.raises(RuntimeError, match="reward="):
        bare.learn(100)
    copies = [klrl.load(path, env=Slider(), reward=near(0.3)), copy.deepcopy(agent)]
    agent.learn(100)
    for each in copies:
        assert_same_state(each.learn(100), agent)
    small(Slider()).save(path)
    with pytest.raises(ValueError, match="had no reward function"):
        klrl.load(path, reward=near(0.3))


@pytest.mark.parametrize(
    ("reward", "error", "message"),
    [
        (3, TypeError, "must be a function"),
        (lambda *_: 1.0, ValueError, "one number for each of the 100"),
        (lambda *_: "much", TypeError, "array of numbers"),
        (lambda o, *_: o * np.nan, ValueError, "finite"),
        (lambda *_: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_faulty_function_is_refused_and_the_policy_is_kept(reward, error, message):
    agent = small(Slider(1.0), sweeps=1).learn(100)
    before = copy.deepcopy(agent)
    with pytest.raises(error, match=message):
        agent.set_reward(reward)
    assert_same_state(agent, before)


def test_imagined_states_may_lie_outside_the_functions_domain():
    agent = small(Slider(), reward=lambda o, a, reached: np.sqrt(1 - reached**2)).learn(300)
    assert abs(resting_place(agent)) < 0.4


def test_an_error_on_an_imagined_step_reaches_the_user():
    def reward(observations, actions, reached):
        if len(actions) < 100:
            raise KeyError("imagined")
        return reached

    with threads(3), pytest.raises(KeyError, match="imagined"):
        small(Slider(), reward=reward, min_size=400).learn(100)


def test_a_supervisor_judges_by_the_function():
    agent = small(Slider(1.0), baseline=lambda o: -o, reward=near(0), sweeps=1, first_update=500)
    buffer = agent.learn(1000).learner.buffer
    assert np.array_equal(buffer.rewards, -np.abs(buffer.observations[buffer.next_states, 0]))
    cost = agent.supervisor.reference.usual_cost
    agent.set_reward(lambda *step: 10 * near(0)(*step))
    assert agent.defers and agent.supervisor.reference.usual_cost == pytest.approx(10 * cost, 0.3)
