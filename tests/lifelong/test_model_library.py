"""Lifelong learning with a library of models."""

import copy
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import klrl
from helpers import assert_same_state, copies_of
from klrl.lifelong.models.features import Rows
from klrl.lifelong.models.regression import _RIDGES, JointRegression
from klrl.lifelong.models.rehearsal import rehearsed
from klrl.models.features import KERNEL

pytestmark = pytest.mark.portable

SMALL = klrl.GPDyna.Settings(model_size=100, min_size=150)
TINY = klrl.GPDyna.Settings(model_size=20, min_size=20, sweeps=2, first_update=100)
tiny = partial(klrl.LifelongPG, agent=TINY, max_size=20, dreamed_steps=400, rng=0)
pendulum = partial(gymnasium.make, "klrl.envs:klrl/Pendulum-v0")
TASKS = {
    "first": {"mass": 1.0},
    "reversed": {"mass": 1.1, "torque_sign": -1},
    "light": {"mass": 0.7},
    "light and reversed": {"mass": 0.7, "torque_sign": -1},
}


def score(policy, env):
    return klrl.evaluate(policy, env, 30, rng=1).mean


@cache
def library():
    learner, on_arrival = klrl.LifelongPG(agent=SMALL, max_size=100, rng=0), {}
    for name, params in TASKS.items():
        learner.learn(pendulum(**params), 800 if on_arrival else 1400, name)
        on_arrival[name] = score(learner.policy(name), pendulum(**params))
    return learner, on_arrival


def test_the_agent_chooses_the_kind_of_library():
    learner = klrl.LifelongPG(4, agent=klrl.GPDyna, rng=0)
    assert type(learner) is klrl.LifelongPG and learner.agent is klrl.GPDyna
    assert learner.settings.n_atoms == 4 and learner.tasks == [] and learner.codes == {}
    assert klrl.LifelongPG(agent=klrl.KernelPG).agent is klrl.KernelPG
    assert_same_state(klrl.LifelongDyna(4, rng=0), learner)
    assert_same_state(
        klrl.LifelongPG(settings=klrl.LifelongDyna.Settings(n_atoms=4), rng=0), learner
    )
    with pytest.raises(TypeError, match="select_kernel needs a LifelongPG with agent=KernelPG"):
        learner.select_kernel([pendulum()])
    with pytest.raises(TypeError, match="no option 'update'"):
        klrl.LifelongPG(agent=klrl.GPDyna, update="sgd")
    with pytest.raises(ValueError, match="no tasks yet"):
        learner.export()


def test_a_new_task_takes_one_episode_and_resembles_its_like():
    env = pendulum(mass=0.9, torque_sign=-1)
    learner = copy.deepcopy(library()[0]).learn(env, 200, "new")
    assert score(learner.policy("new"), env) > -200
    assert learner.num_timesteps == 1400 + 3 * 800 + 200
    shares = learner.resemblance("new")
    assert set(list(shares)[:2]) == {"reversed", "light and reversed"}
    assert sum(shares.values()) == pytest.approx(1)


def test_codes_follow_the_tasks_parameters():
    firsts = np.array([code[0] for code in library()[0].codes.values()])
    gains = [params.get("torque_sign", 1) / params["mass"] for params in TASKS.values()]
    assert abs(np.corrcoef(firsts, gains)[0, 1]) > 0.98


def test_old_tasks_are_kept_in_few_points_and_rehearsal_does_no_harm():
    learner, on_arrival = library()
    skills = copy.deepcopy(learner).rehearse().export()
    for name, params in TASKS.items():
        assert score(skills.policy(name), pendulum(**params)) > 1.1 * on_arrival[name]
    assert np.median([skills.policy(name).function.size for name in TASKS]) <= 100
    assert skills.nbytes < learner.nbytes / 5


def test_rehearsal_mends_a_policy_that_its_agent_overrated():
    env = pendulum(mass=0.9)
    learner = copy.deepcopy(library()[0]).learn(env, 200, "cut")
    idle = klrl.GPDyna(env).policy.function
    spoilt = learner.library.models.with_changed("cut", policy=idle, rehearsed_at=-1)
    learner = klrl.LifelongPG.from_library(replace(learner.library, models=spoilt), rng=0)
    assert score(learner.policy("cut"), env) < -800
    assert score(learner.learn(pendulum(), 1, "next").policy("cut"), env) > -200


def test_rehearsal_needs_a_second_model_to_agree(monkeypatch):
    learner = copy.deepcopy(library()[0])
    idle = klrl.GPDyna(pendulum()).policy.function
    spoilt = learner.library.models.with_changed("first", policy=idle)
    assert rehearsed(spoilt, "first", learner.kernel, 0).tasks["first"].policy is not idle

    def recognise_as_reversed(steps):
        return spoilt.recognise(spoilt.tasks["reversed"].steps)

    second = SimpleNamespace(recognise=recognise_as_reversed)
    monkeypatch.setattr(type(spoilt), "resampled", lambda *_: second)
    assert rehearsed(spoilt, "first", learner.kernel, 0).tasks["first"].policy is idle


def test_policies_that_dream_together_score_as_they_do_alone():
    known = library()[0].library.models
    dreamer = known.recognise(known.tasks["first"].steps).dreamer
    policies = [task.policy for task in known.tasks.values()]
    dreamer, starts = dreamer._replace(horizon=30), known.starts(5, np.random.default_rng(0))
    alone = [dreamer.run(each, starts, np.zeros(5), None).returns.mean() for each in policies]
    assert_allclose(dreamer.returns(policies, starts).mean(axis=1), alone, rtol=1e-6)


def test_a_task_unlike_the_library_is_learned_alone():
    scaled = gymnasium.wrappers.TransformObservation
    env = scaled(pendulum(), lambda o: 100 * o, pendulum().observation_space)
    learner = copy.deepcopy(library()[0]).learn(env, 1400, "scaled")
    assert score(learner.policy("scaled"), env) > -250


def test_the_joint_fit_solves_its_ridge_regression():
    rng = np.random.default_rng(0)
    tasks = [Rows(x := rng.normal(size=(40, 2)), np.sin(x) * gain) for gain in (1, 2, 4)]
    codes = np.array([[-1.0], [0.0], [2.0]])
    step_weights = rng.uniform(0.1, 1, (3, 40))
    regression = JointRegression(tasks, step_weights, codes, np.eye(2), np.ones(2), 8, rng)
    features, weights = regression.features, regression.fit(codes).weights

    rows = np.vstack(
        [np.kron([1, *code], features(x)) for code, (x, _) in zip(codes, tasks, strict=True)]
    )
    targets = np.vstack([y for _, y in tasks]) - regression.centre
    for output, choice in enumerate(regression.choices):
        penalty = np.diag(np.repeat(_RIDGES[choice], weights.shape[1]))
        weighted = rows.T * step_weights.ravel()
        expected = np.linalg.solve(weighted @ rows + penalty, weighted @ targets[:, output])
        assert_allclose(rows @ weights[:, :, output].ravel(), rows @ expected, atol=1e-6)
    pool = features(features.pool + features.scaler.centre)[:, :8]
    assert_allclose(pool @ pool.T, KERNEL(features.pool), atol=1e-6)
    x = tasks[1].inputs
    assert_allclose(features.function(weights[0])(x), features(x) @ weights[0], atol=1e-7)


def test_split_runs_and_copies_give_the_same_library(tmp_path):
    whole = tiny().learn(pendulum(), 200, "a").learn(pendulum(mass=2), 400, "b")
    half = tiny().learn(pendulum(), 200, "a").learn(pendulum(mass=2), 200, "b")
    assert half.nbytes > 0  # reading a library must not change it
    for twin in [*copies_of(half, tmp_path), half]:
        assert_same_state(twin.learn(pendulum(mass=2), 200, "b"), whole)


def test_tasks_in_turns_add_up_their_steps():
    learner = tiny()
    for _ in range(2):
        learner.learn(pendulum(), 200, "a").learn(pendulum(mass=2), 200, "b")
    assert (learner.tasks, learner.num_timesteps) == (["a", "b"], 800)
    with pytest.raises(KeyError, match="'c' is not known"):
        learner.policy("c")
    with pytest.raises(ValueError, match="env observes"):
        learner.learn("CartPole-v1", 200)
    assert (learner.tasks, learner.num_timesteps) == (["a", "b"], 800)


def test_a_task_that_throws_or_stops_early_spoils_nothing():
    class Broken(gymnasium.Wrapper):
        def step(self, action):
            raise OSError("cable")

    learner = tiny()
    for _ in range(2):
        with pytest.raises(OSError, match="cable"):
            learner.learn(Broken(pendulum()), 200, "broken")
        learner.learn(pendulum(max_episode_steps=30), 1)
    assert learner.tasks == ["task-0", "task-1"]
    assert np.isfinite(score(learner.learn(pendulum(), 200).policy("task-0"), pendulum()))


def test_discrete_actions_and_endings():
    def pole(length):
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.length = length
        return env

    learner = klrl.LifelongPG(agent=SMALL, max_size=100, rng=0)
    learner.learn(pole(0.5), 1000).learn(pole(0.8), 400).learn(pole(0.6), 100, "new")
    assert klrl.evaluate(learner.policy("new"), pole(0.6), 10, rng=1).mean > 150


def test_a_longer_delay_lengthens_every_tasks_memory():
    tank = partial(gymnasium.make, "klrl.envs:klrl/Tank-v0")
    learner = tiny(agent=klrl.GPDyna.Settings(model_size=30, min_size=20, sweeps=1), rehearsals=0)
    before = learner.learn(tank(delay=0), 600, "prompt").policy("prompt")
    learner.learn(tank(delay=5), 2400, "late").learn(tank(delay=2), 200, "third")
    after = learner.policy("prompt")
    assert ("action", 0, 5, 1) in after.memory.taps
    assert score(after, tank(delay=0)) == pytest.approx(score(before, tank(delay=0)), rel=1e-6)
