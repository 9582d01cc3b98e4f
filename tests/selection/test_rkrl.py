import gymnasium
import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal

import klrl
from helpers import assert_same_state, copies_of, ctrl_c
from klrl.selection import trials
from klrl.selection.validation import Finalist

pytestmark = pytest.mark.portable

CAR, GO = "klrl.envs:klrl/MountainCar-v0", "klrl.envs:klrl/CaptureGo-v0"


def small(env=CAR, **options):
    env = gymnasium.make(env, max_episode_steps=100) if isinstance(env, str) else env
    return klrl.RKRL(env, **{"n_particles": 4, "max_size": 30, "rng": 0} | options)


class Counted(gymnasium.Wrapper):
    steps, fails_at = 0, None

    def step(self, action):
        self.steps += 1
        if self.steps == self.fails_at:
            raise OSError("the rig is unplugged")
        return super().step(action)


@pytest.mark.parametrize(
    "options",
    [{}, {"env": GO}, {"inherit": False, "episodes": 2, "score": "likelihood", "gamma": 1}],
)
def test_it_resumes_exactly_wherever_it_stops(tmp_path, options):
    paused = small(**options)
    for steps in (1, 700, 650):  # while scouting, learning and validating
        paused.learn(steps, callback=lambda agent: None)
        whole = small(**options).learn(paused.num_timesteps + 2500)
        for copy in copies_of(paused, tmp_path, env=paused.env):
            assert_same_state(copy.learn(2500), whole)
    assert whole.generations


def test_every_step_is_counted_and_a_failure_loses_nothing():
    env = Counted(gymnasium.make("CartPole-v1", max_episode_steps=50))
    env.fails_at, agent = 900, small(env)
    with pytest.raises(OSError, match="unplugged"):
        agent.learn(3000)
    agent.learn(2100)
    assert agent.num_timesteps == env.steps == agent.history.timesteps[-1]
    assert 3000 <= env.steps < 3050
    assert len(agent.generations) > 1


@pytest.mark.parametrize(("backend", "env"), [("threading", CAR), ("loky", "CartPole-v1")])
def test_workers_do_not_change_the_result(monkeypatch, backend, env):
    batches, run = [], trials._run_in_workers
    monkeypatch.setattr(trials, "_run_in_workers", lambda *a: batches.append(a) or run(*a))
    with parallel_config(backend=backend):
        parallel = small(env, n_jobs=2).learn(5000)
    assert len(batches) > 1
    assert_same_state(parallel, small(env).learn(5000))


def test_the_champion_acts_from_the_start():
    agent, states = small(), np.random.default_rng(0).uniform(-0.07, 0.07, (9, 2))
    for steps in (0, 1, 500, 3000):
        agent.learn(steps)
        actions, _ = agent.predict(states, deterministic=True)
        assert_array_equal(actions, agent.champion.values(states).argmax(axis=1))
    before = agent.champion
    agent.champion.learn(200)
    assert_same_state(agent.champion, before)


def test_luck_on_the_first_episodes_does_not_keep_a_champion():
    agent = small().learn(8000)
    validation = agent._population._validation
    while validation.has_challengers:
        agent.learn(1)
    returns = {episode: 5000.0 if episode < 4 else -5000.0 for episode in range(20)}
    validation.champion = lucky = Finalist(agent.champion, returns)
    lucky.steps = 20_000
    agent.learn(300_000, lambda _: validation.champion is lucky)
    assert validation.champion is not lucky and set(validation.champion.returns) >= set(returns)


def test_it_learns_mountain_car():
    agent = klrl.RKRL(CAR, max_size=60, rng=0).learn(400_000)
    assert klrl.evaluate(agent, CAR, 1000, rng=0).mean > -70


@pytest.mark.parametrize(("expanded", "factors"), [(False, 2), (True, 3)])
def test_any_kernel_has_both_families(expanded, factors):
    agent = small(kernel=klrl.Matern([0.5, 0.05]), expanded=expanded, gamma=1, noise=1).learn(2000)
    assert agent.generations[0].parameters.shape == (4, factors)
    assert isinstance(agent.champion.kernel, klrl.Matern)
    assert agent.champion.gamma == 1


def test_a_few_children_redraw_parameters_from_the_prior():
    def changed(perturbation):
        agent = small(n_particles=100, perturbation=perturbation, episodes=1)
        first, second = (np.log(each.parameters) for each in agent.learn(22_000).generations[:2])
        return np.abs(second[:, None] - first).max(axis=2).min(axis=1) > 0.15

    assert 1 <= changed(0.03).sum() <= 3
    assert not changed(0).any()


def test_the_share_of_redraws_is_independent_of_the_perturbation():
    def redrawn(**options):
        agent = small(n_particles=20, episodes=1, **options)
        first, second = (np.log(each.parameters) for each in agent.learn(8000).generations[:2])
        return (np.abs(second[:, None] - first).max(axis=2).min(axis=1) > 0).sum()

    assert 5 <= redrawn(perturbation=0, redraw_share=0.5) <= 10
    assert redrawn(perturbation=0) == 0


@pytest.mark.parametrize(
    ("agent", "kind", "particles", "foreign"),
    [
        (klrl.GPSARSA, klrl.RKRL.SarsaSettings, 12, "trial_share"),
        (klrl.GPFittedQ, klrl.RKRL.FittedQSettings, 8, "score"),
        (klrl.GPDyna, klrl.RKRL.DynaSettings, 6, "inherit"),
    ],
)
def test_each_population_has_its_own_settings(agent, kind, particles, foreign):
    def settings(**options):
        return klrl.RKRL(CAR, agent=agent, **options).settings

    assert settings() == kind() and kind().n_particles == particles
    assert settings(settings=kind(n_particles=3)) == kind(n_particles=3)
    assert settings(settings=klrl.RKRL.Settings(expanded=False)) == kind(expanded=False)
    with pytest.raises(TypeError, match=f"no option '{foreign}'"):
        settings(**{foreign: 1})


def test_another_populations_settings_are_refused():
    with pytest.raises(TypeError, match="settings must be a SarsaSettings"):
        klrl.RKRL(CAR, settings=klrl.RKRL.DynaSettings())


def test_only_the_default_action_kernel_is_stretched():
    fixed = {"factors": (1, 1), "perturbation": 0}
    default = klrl.GPSARSA(CAR).action_kernel
    stretched = small(**fixed).learn(2000).champion.action_kernel
    given = small(action_kernel=default, **fixed).learn(2000).champion.action_kernel
    assert stretched.length_scale == pytest.approx(np.multiply(3, default.length_scale))
    assert given.length_scale == pytest.approx(default.length_scale)


def test_the_slides_settings():
    env = gymnasium.make(CAR, max_episode_steps=2)
    agent = klrl.RKRL.from_slides(env, max_size=20, rng=0).learn(5400)
    (first,) = agent.generations
    softmax = np.exp(first.scores / 0.5)
    assert first.weights == pytest.approx(softmax / softmax.sum())
    assert len(first.scores) == 25 and len(agent.history) > 2500


def test_ctrl_c_leaves_an_agent_that_goes_on():
    agent = small()
    with ctrl_c(0.1):
        agent.learn(10**12)
    done = len(agent.generations)
    assert len(agent.learn(agent.num_timesteps + 5000).generations) > done


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "GPSARSA"}, "agent must be the class klrl.GPSARSA"),
        ({"score": "speed"}, "score"),
        ({"episodes": 0}, "episodes"),
        ({"factors": (2, 1)}, "factors"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"particles": 5}, "particles"),
        ({"env": "Pendulum-v1", "agent": klrl.GPSARSA}, "use KernelPG"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small(**options)
