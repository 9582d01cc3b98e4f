import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp


def make(name, **params):
    return gymnasium.make(f"klrl.envs:klrl/{name}-v0", **params)


def trajectory(env, seed=0, steps=40):
    """Observations and rewards under fixed actions, some beyond the bounds."""
    high = env.action_space.high
    actions = np.random.default_rng(1).uniform(-1.2, 1.2, (steps, *high.shape)) * high
    rows = [[*env.reset(seed=seed)[0], 0]]
    for action in actions.astype(np.float32):
        observation, reward, *_ = env.step(action)
        rows.append([*observation, reward])
    return np.array(rows)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", ["SpringMass", "Pendulum"])
def test_gymnasium_accepts_it(name):
    env = make(name).unwrapped
    check_env(env)
    assert copy.deepcopy(env).params == env.params


@pytest.mark.parametrize(
    ("stiffness", "damping"), [(5.0, 0.1), (0.5, 2.0), (0.0, 0.0), (1.0, 30.0)]
)
def test_spring_mass_follows_its_differential_equation(stiffness, damping):
    env = make("SpringMass", mass=2.0, stiffness=stiffness, damping=damping, start=4, target=1)
    state, _ = env.reset()
    for force in (3.0, -250.0, 0.0):

        def rates(_, s, force=force):
            return [s[1], (max(force, -100) - stiffness * s[0] - damping * s[1]) / 2]

        expected = solve_ivp(rates, (0, 0.5), state, rtol=1e-11, atol=1e-11).y[:, -1]
        state, reward, *_ = env.step([force])
        assert_allclose(state, expected, atol=1e-8)
        assert reward == pytest.approx(-np.hypot(expected[0] - 1, expected[1]))


@pytest.mark.parametrize("seed", [0, 1, 2**40 + 3])
def test_pendulum_equals_gymnasiums_step_for_step(seed):
    theirs = gymnasium.make("Pendulum-v1", g=8.0)
    theirs.unwrapped.m, theirs.unwrapped.l = 0.7, 1.2
    ours = make("Pendulum", g=8.0, mass=0.7, length=1.2)
    assert_allclose(trajectory(ours, seed, 200), trajectory(theirs, seed, 200), atol=1e-6)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space


@pytest.mark.parametrize("name", ["SpringMass", "Pendulum"])
def test_each_parameter_changes_the_trajectory(name):
    reference = trajectory(make(name))
    for parameter, value in make(name).unwrapped.params.items():
        changed = -value if parameter == "torque_sign" else value + 0.3
        assert not np.allclose(trajectory(make(name, **{parameter: changed})), reference), parameter


def test_bad_parameters_and_actions_are_refused():
    with pytest.raises(ValueError, match="mass must be positive"):
        make("SpringMass", mass=0)
    env = make("SpringMass").unwrapped
    with pytest.raises(AttributeError, match="mass is fixed"):
        env.mass = 3.0
    with pytest.raises(ValueError, match="reset"):
        env.step([0.0])
    env.reset()
    for action in ([1.0, 2.0], [np.nan]):
        with pytest.raises(ValueError, match="action"):
            env.step(action)
