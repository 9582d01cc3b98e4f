import copy
import gc
import weakref

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from helpers import assert_same_state, copies_of, ctrl_c, threads
from klrl.envs.families import FAMILIES, spring_mass_tasks

pytestmark = pytest.mark.portable


def pendulum(**params):
    return gymnasium.make("klrl.envs:klrl/Pendulum-v0", **params)


def spring_mass(**params):
    return gymnasium.make("klrl.envs:klrl/SpringMass-v0", **params)


def score(policy, env):
    return klrl.evaluate(policy, env, 30, rng=1).mean


class Counting(gymnasium.Wrapper):
    def __init__(self, env, fail_at=None):
        super().__init__(env)
        self.steps, self.fail_at = 0, fail_at

    def step(self, action):
        self.steps += 1
        if self.steps == self.fail_at:
            raise ZeroDivisionError("the user's bug")
        return super().step(action)


@pytest.fixture(scope="module")
def trained():
    learner = klrl.LifelongPG(rng=0)
    for name, offset in [("up", 0.0), ("down", np.pi)]:
        learner.learn(pendulum(angle_offset=offset), 20_000, task=name)
    return learner


@pytest.fixture
def learner(trained):
    return copy.deepcopy(trained)


@pytest.mark.parametrize(
    "params", [{"g": 9.8}, {"angle_offset": np.pi}, {"angle_offset": np.pi, "torque_sign": -1}]
)
def test_a_familiar_task_is_solved_by_one_probe(learner, params):
    learner.learn(pendulum(**params), 200, task="new")
    assert learner.num_timesteps == 40_200
    assert score(learner.policy("new"), pendulum(**params)) > -300


def test_a_wrong_start_is_not_trusted_and_the_task_is_learned_anyway(learner):
    env, stages = pendulum(angle_offset=np.pi / 2), set()
    learner.learn(
        env, 20_000, "sideways", callback=lambda own: stages.add(own.latest_agent.learner.stage)
    )
    assert "refine" not in stages
    assert score(learner.policy("sideways"), env) > -300


def test_every_step_of_every_stage_is_counted(learner):
    env, stages = Counting(pendulum()), set()
    learner.learn(env, 15_000, callback=lambda own: stages.add(own.latest_agent.learner.stage))
    assert stages == {"trial", "refine", "challenge", "train"}
    assert env.steps == learner.num_timesteps - 40_000 == learner.history.timesteps[-1] == 15_000


def test_residuals_keep_earlier_tasks_when_one_atom_cannot():
    envs = [pendulum(angle_offset=turn * np.pi / 2) for turn in range(4)]
    kernel = klrl.Matern([1.2, 1.2, 7.5])
    agents = [klrl.KernelPG(env, kernel=kernel, rng=0).learn(15_000) for env in envs]
    losses = {}
    for tolerance in (0.25, None):
        learner = klrl.LifelongPG(1, residual_tolerance=tolerance, rng=0)
        for agent in agents:
            learner.add(agent)
        kept = [score(learner.policy(f"task-{n}"), env) for n, env in enumerate(envs)]
        losses[tolerance] = np.median(np.subtract(list(map(score, agents, envs)), kept))
    assert losses[0.25] < 15 < 200 < losses[None]


def test_the_learner_lets_go_of_an_environment(learner):
    env = pendulum()
    reference = weakref.ref(env)
    learner.learn(env, 400)
    del env
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("first", [200, 400, 2000, 6000])
def test_stopping_saving_and_going_on_changes_nothing(learner, first, tmp_path):
    whole = copy.deepcopy(learner).learn(pendulum(g=9), 6400, "new")
    learner.learn(pendulum(g=9), first, "new")
    for twin in copies_of(learner, tmp_path):
        assert_same_state(twin.learn(pendulum(g=9), 6400 - first, "new"), whole)


def test_results_do_not_depend_on_threads(trained):
    with threads(1):
        serial = copy.deepcopy(trained).learn(pendulum(), 2000)
    with threads(3):
        assert_same_state(copy.deepcopy(trained).learn(pendulum(), 2000), serial)


def test_a_known_name_is_trained_further():
    learner = klrl.LifelongPG(rng=0).learn(pendulum(), 1600, "first").learn(pendulum(g=8), 400)
    early = score(learner.policy("first"), pendulum())
    learner.learn(pendulum(), 20_000, "first")
    assert (learner.tasks, learner.num_timesteps) == (["first", "task-1"], 22_000)
    assert score(learner.policy("first"), pendulum()) > early + 200


def test_a_brief_visit_does_not_harm_a_known_task(learner):
    before = score(learner.policy("up"), pendulum())
    learner.learn(pendulum(), 1, "up")
    assert score(learner.policy("up"), pendulum()) > 1.1 * before


def test_the_export_acts_alike_and_saves(learner, tmp_path, rng):
    observations = rng.normal(size=(20, 3))
    expected, _ = learner.policy("down").predict(observations, deterministic=True)
    for skills in copies_of(learner.export(), tmp_path):
        assert_array_equal(
            skills.policy("down").predict(observations, deterministic=True)[0], expected
        )
    shared = np.einsum("iak,k->ia", skills.atoms, skills.skills["down"].code)
    assert len(skills.skills["down"].points) == 0
    assert_allclose(
        expected, np.clip(skills.kernel(observations, skills.pool) @ shared, -2, 2), atol=1e-4
    )


def test_a_learner_from_a_library_leaves_the_original_alone(learner):
    learner.learn(pendulum(g=9), 200, "short").learn(pendulum(), 200, "last")
    before = copy.deepcopy(learner)
    other = klrl.LifelongPG.from_library(learner.library, rng=1).learn(pendulum(g=9), 200, "short")
    assert other.tasks == learner.tasks == list(other.codes)
    assert other.num_timesteps == learner.num_timesteps + 200
    assert other.nbytes > other.export().nbytes
    assert_same_state(learner, before)


def test_fine_tuning_starts_from_the_latest_task_after_loading(tmp_path):
    learner = klrl.LifelongPG(start="latest", rng=0).learn(pendulum(), 2000, "alike")
    learner.learn(pendulum(torque_sign=-1), 8000, "latest")
    for twin in copies_of(learner, tmp_path):
        start = twin.learn(pendulum(), 200, "new").latest_agent.policy.function
        assert_array_equal(start.coefficients, twin.library.tasks["latest"].policy.coefficients)


def test_the_pool_stays_within_its_budget_with_vector_actions():
    learner, family = klrl.LifelongPG(3, max_size=25, rng=0), FAMILIES["hovercraft"]
    for task in range(36):
        learner.learn(family.make(family.draw(task)), 700)
    skills = learner.export()
    assert skills.atoms.shape == (25, 2, 3)
    assert skills.policy("task-0").predict(np.zeros(4))[0].shape == (2,)


def test_defaults_learn_spring_mass_tasks_far_from_the_first():
    learner = klrl.LifelongPG(rng=0)
    tasks, optima = spring_mass_tasks()
    for number in (0, 1, 7, 23):  # the first never leaves its start, and the last is very light
        learner.learn(spring_mass(**tasks[number]), 40_000, number)
    for number in learner.tasks:
        reward = score(learner.policy(number), spring_mass(**tasks[number])) / 50
        assert reward > optima[number] - 0.04


@pytest.mark.parametrize("fail_at", [50, 300, 3000])
def test_an_error_in_the_environment_loses_nothing(learner, fail_at):
    with pytest.raises(ZeroDivisionError, match="user's bug"):
        learner.learn(Counting(pendulum(), fail_at), 20_000, "broken")
    assert learner.num_timesteps == 40_000 + fail_at
    assert ("broken" in learner.tasks) == (fail_at > 200)
    learner.learn(pendulum(), 400, "next")
    assert learner.num_timesteps == 40_400 + fail_at
    assert score(learner.policy("up"), pendulum()) > -300


def test_ctrl_c_leaves_a_learner_that_goes_on(learner):
    with ctrl_c():
        learner.learn(pendulum(), 10**10, "long")
    assert score(learner.learn(pendulum(), 10_000, "long").policy("long"), pendulum()) > -300


def test_a_callback_stops_the_run_and_cannot_reenter(learner):
    assert learner.learn(pendulum(), 9000, callback=lambda _: False).num_timesteps == 40_200
    with pytest.raises(RuntimeError, match="inside its own learn"):
        learner.learn(pendulum(), 200, callback=lambda own: own.learn(pendulum(), 200))


def test_smc_mends_a_poor_kernel_and_counts_its_steps():
    poor, env = klrl.Matern([0.1, 0.1, 0.6]), Counting(pendulum())
    options = {"n_particles": 4, "generations": 2}
    counted = klrl.LifelongPG(rng=0).select_kernel([env], 200, **options)
    assert counted.num_timesteps == env.steps == 1800

    learner = klrl.LifelongPG(kernel=poor, rng=0).select_kernel([pendulum()], 4000, generations=3)
    chosen, given = (
        np.mean(
            [
                score(klrl.KernelPG(pendulum(), kernel=k, rng=s).learn(6000), pendulum())
                for s in range(3)
            ]
        )
        for k in (learner.kernel, poor)
    )
    assert chosen > given


def test_mistakes_are_refused_and_change_nothing(learner):
    before = copy.deepcopy(learner)
    other_kernel = klrl.KernelPG(pendulum(), kernel=klrl.RBF(), rng=0).learn(200)
    mistakes = [
        (lambda: learner.learn(spring_mass(), 100), "env observes"),
        (lambda: learner.learn(pendulum(), -1), "total_timesteps"),
        (lambda: learner.learn(pendulum(), 100, task=1.5), "task must be"),
        (lambda: learner.policy("sideways"), "'up', 'down'"),
        (lambda: learner.add(other_kernel), "kernel must be the library's"),
        (lambda: learner.add(other_kernel, "up"), "already exists"),
        (lambda: learner.select_kernel([pendulum()]), "kernel is fixed"),
        (lambda: klrl.LifelongPG().learn("CartPole-v1", 100), "LifelongPG needs continuous"),
        (lambda: klrl.LifelongPG().policy("any"), "no tasks yet"),
        (lambda: learner.resemblance("up"), "agent=GPDyna"),
        (lambda: klrl.LifelongPG(0), "n_atoms"),
        (lambda: klrl.LifelongPG(update="adam"), "update"),
    ]
    for mistake, message in mistakes:
        with pytest.raises((ValueError, TypeError, KeyError), match=message):
            mistake()
    assert_same_state(learner, before)
