"""Lifelong learning with a library of models."""

import copy
from dataclasses import replace
from functools import cache, partial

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
from klrl.studies.first_episode import FirstEpisode

pytestmark = pytest.mark.portable

SMALL = klrl.GPDyna.Settings(model_size=100, min_size=150)
TINY = klrl.GPDyna.Settings(model_size=20, min_size=20, sweeps=2, first_update=100)
tiny = partial(klrl.LifelongPG, agent=TINY, max_size=20, rng=0)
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


@pytest.mark.slow
def test_a_new_task_is_controlled_in_its_first_episode():
    env, returns = pendulum(mass=0.9, torque_sign=-1), []
    for seed in range(6):
        agent = library()[0].make_agent(recorded := FirstEpisode(env, seed), rng=seed).learn(1)
        assert agent.num_timesteps == 200
        returns.append(sum(recorded.rewards))
    assert np.mean(returns) > -400  # From scratch it is about −1200.


def test_a_new_task_takes_one_episode_and_resembles_its_like():
    env = pendulum(mass=0.9, torque_sign=-1)
    learner = copy.deepcopy(library()[0]).learn(env, 200, "new")
    assert score(learner.policy("new"), env) > -200
    assert learner.num_timesteps == 1400 + 3 * 800 + 200
    shares = learner.resemblance("new")
    assert set(list(shares)[:2]) == {"reversed", "light and reversed"}
    assert sum(shares.values()) == pytest.approx(1)


def test_the_coded_model_predicts_a_new_machine_after_twenty_steps():
    agent = library()[0].make_agent(pendulum(mass=0.85, torque_sign=-1, max_episode_steps=21))
    agent.learn(1)
    states, actions, _, reached = logged(pendulum(mass=0.85, torque_sign=-1), 200)[:4]
    errors = agent.model.predict(states, actions)[0] - reached
    assert np.median(np.abs(errors[:, 2])) < 0.15 * np.std((reached - states)[:, 2])


def test_a_machine_that_changes_in_mid_run_is_followed():
    learner = copy.deepcopy(library()[0]).learn(pendulum(mass=0.9), 200, "worn")
    learner.learn(env := pendulum(mass=0.9, torque_sign=-1), 400, "worn")
    assert learner.latest_agent.learner.tracker.changed_at == pytest.approx(200, abs=15)
    assert score(learner.policy("worn"), env) > -200
    assert "reversed" in next(iter(learner.resemblance("worn")))


def logged(env, steps):
    """The columns of random steps."""
    (observation, _), rows, rng = env.reset(seed=0), [], np.random.default_rng(0)
    for _ in range(steps):
        reached, reward, *_ = env.step(action := rng.uniform(-2, 2, 1).astype(np.float32))
        rows.append((observation, action, reward, reached))
        observation = reached
    return [np.array(column) for column in zip(*rows, strict=True)]


def test_a_task_can_come_from_a_log():
    learner, env = copy.deepcopy(library()[0]), pendulum(mass=0.8, torque_sign=-1)
    agent = learner.make_agent()
    with pytest.raises(ValueError, match="agent has no model yet"):
        learner.add(agent, "logged")
    agent.add_transitions(*logged(env, 40)).improve()
    learner.add(agent, "logged")
    assert score(learner.policy("logged"), env) > -200
    with pytest.raises(ValueError, match="task 'first' already exists"):
        learner.add(agent, "first")
    with pytest.raises(TypeError, match="agent must be a GPDyna"):
        learner.add(klrl.KernelPG(env))


def test_a_task_can_run_in_the_users_loop_and_be_saved_in_mid_episode(tmp_path):
    learner, env = copy.deepcopy(library()[0]), pendulum(mass=0.8)
    agents, (observation, _) = [learner.make_agent(task="mine", rng=0)], env.reset(seed=0)
    for step in range(200):
        if step in (7, 120):
            agents += copies_of(agents[0], tmp_path)[:1]
        actions = [agent.act(observation) for agent in agents]
        assert (np.array(actions) == actions[0]).all()
        observation, *outcome, _ = env.step(actions[0])
        for agent in agents:
            agent.observe(outcome[0], observation, *outcome[1:])
            agent.improve()
    learner.add(agents[-1], "mine")
    assert score(learner.policy("mine"), env) > -200
    again = learner.make_agent(env, task="mine").learn(200)
    assert learner.add(again, "mine").num_timesteps == 1400 + 3 * 800 + 400


def test_beside_a_baseline_an_unproven_policy_is_never_handed_out():
    learner, env = copy.deepcopy(library()[0]), pendulum(mass=0.8)
    agent = learner.make_agent(env, baseline=lambda o: -0.5 * o[2:], rng=0).learn(400)
    learner.add(agent, "guarded").rehearse()
    with pytest.raises(RuntimeError, match="has won a trial against its baseline"):
        learner.policy("guarded")
    assert learner.export().tasks == [*TASKS]
    with pytest.raises(ValueError, match="task 'guarded' runs beside a baseline"):
        learner.learn(env, 200, "guarded")
    with pytest.raises(ValueError, match="task 'guarded' runs beside a baseline"):
        learner.make_agent(env, task="guarded")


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


def test_rehearsal_keeps_a_policy_whose_model_is_not_trusted():
    learner, idle = library()[0], klrl.GPDyna(pendulum()).policy.function
    spoilt = learner.library.models.with_changed("first", policy=idle)
    assert rehearsed(spoilt, "first", learner.kernel, 0).tasks["first"].policy is not idle
    strict = replace(spoilt, settings=replace(spoilt.settings, trusted_error=1e-9))
    assert rehearsed(strict, "first", learner.kernel, 0).tasks["first"].policy is idle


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
    regression = JointRegression(tasks, step_weights, codes, np.eye(2), 8, rng)
    features, weights = regression.features, regression.fit(codes).weights

    rows = np.vstack(
        [np.kron([1, *code], features(x)) for code, (x, _) in zip(codes, tasks, strict=True)]
    )
    targets = (np.vstack([y for _, y in tasks]) - regression.centre) / regression.units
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
