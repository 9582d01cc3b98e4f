import gymnasium
import numpy as np
import pytest
from joblib import parallel_config

import klrl
from helpers import assert_same_state, copies_of, ctrl_c

pytestmark = pytest.mark.portable

CAR = "klrl.envs:klrl/MountainCar-v0"


def selector(**options):
    return klrl.RKRL(CAR, agent=klrl.GPFittedQ, rng=0, **{"n_particles": 4} | options)


@pytest.mark.parametrize("inherit", [True, False])
def test_it_learns_and_every_step_joins_the_replay(inherit):
    agent = selector(inherit=inherit, max_size=100).learn(5000)
    champion = agent.champion
    assert champion.learner.buffer.added == champion.num_timesteps == agent.num_timesteps
    np.testing.assert_allclose(champion.kernel.length_scale, 1.2 * agent.generations[-1].centre)
    assert klrl.evaluate(agent, CAR, 200, rng=1).mean > -250  # random actions: below -700


def test_kernels_that_cannot_tell_states_apart_lose_their_weight():
    options = {"expanded": False, "factors": (1, 1e6), "n_particles": 8, "episodes": 4}
    env = gymnasium.make(CAR, max_episode_steps=100)
    agent = klrl.RKRL(env, agent=klrl.GPFittedQ, max_size=60, rng=0, **options)
    first = agent.learn(10**6, lambda agent: not agent.generations).generations[0]
    assert first.parameters[first.scores.argmax(), 0] < 100
    assert first.centre[0] < 200  # the prior's is 1000


def test_copies_and_workers_give_the_same_numbers(tmp_path):
    whole, part = selector(max_size=40).learn(2500), selector(max_size=40)
    part.learn(2500, lambda agent: len(agent._population._returns) != 2)  # within a generation
    assert part.num_timesteps < whole.num_timesteps
    for copy in copies_of(part, tmp_path, env=CAR):
        assert_same_state(copy.learn(2500 - copy.num_timesteps), whole)
    with parallel_config(backend="threading"):
        assert_same_state(selector(max_size=40, n_jobs=2).learn(2500), whole)


def test_ctrl_c_leaves_an_agent_that_goes_on():
    agent = selector()
    with ctrl_c():
        agent.learn(10**9)
    assert agent.learn(500).num_timesteps == agent.champion.learner.buffer.added
