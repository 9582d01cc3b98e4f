"""RKRL over GPDyna."""

from functools import partial

import gymnasium
import numpy as np
import pytest

import klrl
from distractors import Distracted
from helpers import assert_same_state, copies_of
from klrl.models.relevance import irrelevant_columns
from klrl.models.replay import Replay

pytestmark = pytest.mark.portable

PENDULUM = "klrl.envs:klrl/Pendulum-v0"
tiny = partial(klrl.RKRL, n_particles=2, model_size=20, min_size=20, first_update=100, rng=0)


@pytest.mark.parametrize("env_id", [PENDULUM, "CartPole-v1", "MountainCar-v0", "Acrobot-v1"])
def test_useless_columns_are_found_and_no_others(env_id):
    env = gymnasium.make(env_id)
    learner = klrl.GPDyna(Distracted(env), first_update=10**6, rng=0).learn(1000).learner
    found = irrelevant_columns(Replay.of(learner.buffer, learner.bounds))
    assert min(found) >= env.observation_space.shape[0] and len(found) >= 18


@pytest.mark.slow
def test_selection_learns_among_distractors_at_no_cost_in_steps():
    def make():
        return Distracted(gymnasium.make(PENDULUM))

    agent = klrl.RKRL(make(), agent=klrl.GPDyna, n_particles=3, model_size=100, min_size=150, rng=0)
    assert klrl.evaluate(agent.learn(2000), make(), 30, rng=1).mean > -230
    assert agent.num_timesteps == agent.champion.learner.buffer.added == 2000
    assert len(agent.generations) == 4
    assert agent.champion.settings.length_scale == agent.generations[-1].centre[1]
    latest = (
        agent.champion.learner.state.refined.policy
    )  # The one in use may predate the screening.
    first, second = np.zeros((2, len(latest.scaler.centre)))
    second[list(agent.champion.ignored)] = 5
    assert latest.at(first) == pytest.approx(latest.at(second), abs=1e-9)


def test_gp_dyna_is_the_default_for_continuous_actions_and_keeps_a_given_kind():
    champion = tiny(PENDULUM, kernel=klrl.RationalQuadratic()).learn(200).champion
    assert type(champion) is klrl.GPDyna and champion.kernel == klrl.RationalQuadratic()


def test_a_memory_reaches_predict():
    agent = tiny(PENDULUM, memory=1).learn(200)
    assert agent.predict([1.0, 0.0, 0.0])[1].shape == (5,)
    scores = [klrl.evaluate(each, PENDULUM, 2, rng=0).mean for each in (agent, agent.policy)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize("env", [PENDULUM, "CartPole-v1"])
def test_split_runs_and_copies_give_the_same_agent(env, tmp_path):
    half = tiny(env, agent=klrl.GPDyna).learn(200)
    whole = tiny(env, agent=klrl.GPDyna).learn(half.num_timesteps + 200)
    for twin in [*copies_of(half, tmp_path, env=env), half]:
        assert_same_state(twin.learn(200), whole)


def test_ignored_columns_must_exist():
    with pytest.raises(ValueError, match="ignored must name columns below 3"):
        klrl.GPDyna(PENDULUM, ignored=[3])
    with pytest.raises(ValueError, match="ignored must be at least 0"):
        klrl.GPDyna(PENDULUM, ignored=-1)
