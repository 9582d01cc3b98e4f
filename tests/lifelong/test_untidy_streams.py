"""Streams of tasks that are cut short, interleaved, shifted, rescaled or misread."""

import copy
from dataclasses import replace
from functools import cache
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from joblib import parallel_config

import klrl
from helpers import assert_same_state, copies_of
from plants import Tank
from sensors import Faulty, in_units

pytestmark = pytest.mark.portable

DEGREES = [1, 1, 180 / np.pi]


def pendulum(**params):
    return gymnasium.make("klrl.envs:klrl/Pendulum-v0", **params)


def score(policy, env):
    return klrl.evaluate(policy, env, 50, rng=1).mean


@pytest.fixture(scope="module")
def trained():
    return klrl.LifelongPG(rng=0).learn(pendulum(), 20_000, "known")


@pytest.fixture
def learner(trained):
    return copy.deepcopy(trained)


@pytest.mark.parametrize("throws", [False, True])
def test_a_first_task_that_stops_early_does_not_fix_the_kernel(throws):
    learner, env = klrl.LifelongPG(rng=0), in_units(pendulum(), DEGREES)
    if throws:
        with pytest.raises(klrl.EnvError):
            learner.learn(Faulty(env, 300, reward=np.nan), 20_000, "brief")
    else:
        learner.learn(env, 200, "brief")
    assert learner.kernel is None
    assert score(learner.learn(env, 20_000, "next").policy("next"), env) > -220
    assert score(learner.learn(env, 20_000, "brief").policy("brief"), env) > -220


def test_one_bad_reading_spoils_neither_its_task_nor_later_ones():
    learner = klrl.LifelongPG(rng=0).learn(Faulty(pendulum(), 500, reading=100), 20_000, "first")
    learner.learn(Faulty(pendulum(g=9), 50, reading=100), 200, "second")
    assert score(learner.policy("first"), pendulum()) > -220
    assert score(learner.policy("second"), pendulum(g=9)) > -260


@pytest.mark.parametrize("turn", [200, 1000])
def test_tasks_taken_in_turns(turn, tmp_path):
    learner, envs = klrl.LifelongPG(rng=0), [pendulum(), pendulum(g=8, torque_sign=-1)]

    def take_turns(learner, steps):
        for _ in range(steps // turn):
            for name, env in enumerate(envs):
                learner.learn(env, turn, name)
        return learner

    twin = copies_of(take_turns(learner, 2000), tmp_path)[0]
    assert_same_state(take_turns(twin, 1000), take_turns(learner, 1000))
    take_turns(learner, 22_000)
    assert learner.num_timesteps == 50_000
    assert min(score(learner.policy(name), env) for name, env in enumerate(envs)) > -220


def tank(**params):
    return wrappers.TimeLimit(Tank(integral=True, **{"delay": 0} | params), 200)


@cache
def costs_with_a_new_delay(seed):
    """By the steps trained, over the cost of the best stored policy."""
    learner = klrl.LifelongPG(rng=seed).learn(tank(), 20_000, "known")
    learner.learn(tank(area=1.0), 10_000)
    stored = max(score(learner.policy(name), tank(delay=1)) for name in learner.tasks)
    costs = {}
    for before, steps in pairwise([0, 200, 2000, 10_000]):
        learner.learn(tank(delay=1), steps - before, "late")
        costs[steps] = score(learner.policy("late"), tank(delay=1)) / stored
    return costs


@pytest.mark.parametrize(("steps", "most"), [(200, 2), (2000, 1.1), (10_000, 1.1)])
@pytest.mark.slow
def test_a_known_plant_with_a_new_delay_starts_from_its_stored_policy(steps, most):
    assert np.median([costs_with_a_new_delay(seed)[steps] for seed in range(7)]) < most


@pytest.mark.parametrize("seed", range(7))
def test_more_training_does_not_lose_a_good_start(seed):
    costs = costs_with_a_new_delay(seed)
    assert costs[10_000] < 1.3 * costs[2000]


def test_training_that_goes_wrong_does_not_replace_a_known_tasks_policy(learner):
    before = score(learner.policy("known"), pendulum())
    learner.learn(pendulum(g=9), 200).learn(pendulum(), 200, "known")
    training = learner.latest_agent.learner.own.candidate
    training.settings = replace(training.settings, step_size=10, greatest_move=100, gamma=0.01)
    training.race.record = lambda *_: None  # as if its noisy returns had hidden the harm
    learner.learn(pendulum(), 10_000, "known")
    assert learner.history.returns[-20:].min() < 4 * before
    assert score(learner.policy("known"), pendulum()) > 1.2 * before


def test_turns_of_a_few_long_episodes_add_up():
    long = gymnasium.make("klrl.envs:klrl/Pendulum-v0", max_episode_steps=1000)
    learner = klrl.LifelongPG(rng=0).learn(long, 6000, "long")
    before = learner.library.tasks["long"]
    for _ in range(2):
        learner.learn(long, 1000, "other").learn(long, 6000, "long")
    after, states = learner.library.tasks["long"], before.summary.states
    assert after.progress >= before.progress + 8000
    assert not np.allclose(after.policy(states), before.policy(states), atol=0.1)


@pytest.mark.parametrize("shift", [10, -10])
def test_shifted_rewards_give_the_same_start(learner, shift):
    learner.learn(pendulum(angle_offset=np.pi), 20_000)
    shifted = copy.deepcopy(learner)
    learner.learn(pendulum(g=9), 800, "new")
    shifted.learn(wrappers.TransformReward(pendulum(g=9), lambda r: r + shift), 800, "new")
    expected = score(learner.policy("new"), pendulum(g=9))
    assert score(shifted.policy("new"), pendulum(g=9)) == pytest.approx(expected, rel=0.05)
    assert expected > -220


@pytest.mark.parametrize(
    ("factors", "cause"), [(100, "times wider"), (0.01, "times less"), ([1, 1, 300], "value 2")]
)
def test_a_task_in_other_units_is_refused_with_the_cause(learner, factors, cause):
    with pytest.raises(ValueError, match=cause):
        learner.learn(in_units(pendulum(), factors), 20_000, "other")
    assert (learner.tasks, learner.num_timesteps) == (["known"], 20_200)
    assert score(learner.learn(pendulum(), 200, "same").policy("same"), pendulum()) > -220


def test_a_tank_that_fills_throughout_its_probe_is_not_refused():
    class Filling(Tank):
        def _move_setpoint(self):
            self.setpoint, self.leak = 1 + self.steps / 1e5, 0.0

    learner = klrl.LifelongPG(rng=0).learn(gymnasium.make("klrl.envs:klrl/Tank-v0"), 3000)
    env = wrappers.TimeLimit(Filling(area=10.0, valve=0.0), 200)  # Its setpoint moves by 1 mm.
    assert len(learner.learn(env, 400).tasks) == 2


def test_each_task_keeps_its_own_wrapper_statistics(tmp_path):
    learner = klrl.LifelongPG(rng=0)
    learner.learn(wrappers.NormalizeObservation(pendulum()), 15_000, 10)
    alone = score(learner.policy(10), wrappers.NormalizeObservation(pendulum()))
    learner.learn(wrappers.NormalizeObservation(pendulum(g=5)), 3000, 5)
    for skills in copies_of(learner.export(), tmp_path):
        later = score(skills.policy(10), wrappers.NormalizeObservation(pendulum()))
        assert later == pytest.approx(alone, rel=0.02) and later > -700
        first, second = (skills.policy(g).interface.statistics["observations"][0] for g in (10, 5))
        assert not np.allclose(first["var"], second["var"])


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_workers_choose_the_same_kernel(backend):
    def chosen(n_jobs):
        envs = [gymnasium.make("Pendulum-v1")]
        return (
            klrl.LifelongPG(rng=0)
            .select_kernel(envs, 800, n_particles=4, generations=2, n_jobs=n_jobs)
            .kernel
        )

    with parallel_config(backend=backend):
        assert chosen(2) == chosen(1)
