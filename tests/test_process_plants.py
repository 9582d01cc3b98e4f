"""The process plants in bench/learning, and the controllers that agents are compared with."""

import pytest

from process_controls import RoomMPC, arx_mpc, mean_cost, pi
from process_plants import PLANTS, make

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("name", PLANTS)
def test_the_tuned_pi_beats_one_with_half_its_gains(name):
    env = make(name)
    assert env.observation_space.contains(env.reset(seed=0)[0])
    assert mean_cost(pi(name), env) < mean_cost(pi(name, 0.5), env)


def test_mpc_halves_the_cost_of_the_pi_on_the_coupled_column():
    env = make("wood-berry")
    assert mean_cost(pi("wood-berry"), env) == pytest.approx(10.8, abs=0.05)
    assert mean_cost(arx_mpc("wood-berry"), env) < 5.5


def test_mpc_heats_the_room_for_less_than_the_pi():
    env, seeds = make("room"), range(2)
    assert mean_cost(RoomMPC(env), env, seeds) < 0.9 * mean_cost(pi("room"), env, seeds)


def test_settings_can_be_changed_but_not_misspelt():
    assert make("dead-time", delay=5).delay == 5
    with pytest.raises(TypeError, match="no setting 'dealy'"):
        make("lag", dealy=5)
