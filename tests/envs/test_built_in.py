import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import oracles
from klrl.envs.families import FAMILIES, spring_mass_tasks

NAMES = ["SpringMass", "Pendulum", "CartPoleSwingUp", "Hovercraft"]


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
@pytest.mark.parametrize("name", NAMES)
def test_gymnasium_accepts_it(name):
    env = make(name).unwrapped
    check_env(env)
    assert copy.deepcopy(env).params == env.params


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", ["Arm", "Drone"])
def test_gymnasium_accepts_those_in_python(name):
    check_env(make(name).unwrapped, skip_render_check=True)


def test_the_arms_energy_changes_by_the_work_of_its_motors_and_friction():
    arm = make("Arm", elbow_mass=0.7, hand_mass=1.3, upper_length=0.4, friction=1.5).unwrapped

    def energy(q, v):
        turns, rates = np.cumsum(q), np.cumsum(v)
        links = np.array([0.4, 0.5]) * np.exp(1j * turns)  # The real part points down.
        places, speeds = np.cumsum(links), np.cumsum(1j * rates * links)
        return [0.7, 1.3] @ (np.abs(speeds) ** 2 / 2 - 9.8 * places.real) + 0.5 * v @ v / 2

    for q, v, torques in np.random.default_rng(0).normal(size=(5, 3, 2)):
        arm.angles, arm.speeds = q, v
        a = arm._accelerations(torques)
        power = (energy(q + 1e-6 * v, v + 1e-6 * a) - energy(q - 1e-6 * v, v - 1e-6 * a)) / 2e-6
        assert power == pytest.approx((torques - 1.5 * v) @ v, abs=1e-5)


def test_a_drone_whose_rotors_carry_it_drifts_with_the_wind():
    env = make("Drone", mass=1.2, left_gain=1.2, right_gain=0.8, wind=1.0).unwrapped
    env.reset(seed=0)
    env.pose[2], height = 0, env.pose[1]
    for _ in range(200):
        observation, *_ = env.step(np.array([0, 0.5]))
    assert_allclose(observation[1:], [height, 0, 1, 0, 0], atol=1e-4)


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


@pytest.mark.parametrize("options", [None, {}, {"x_init": 0.1}, {"x_init": 0, "y_init": "3"}])
def test_pendulum_resets_as_gymnasiums_with_options_and_without_a_seed(options):
    ours, theirs = make("Pendulum"), gymnasium.make("Pendulum-v1")
    for seed in (7, None, None):
        starts = [env.reset(seed=seed, options=options)[0] for env in (ours, theirs)]
        assert_allclose(*starts, atol=1e-7)
        assert_allclose(*(env.step(np.float32([1]))[0] for env in (ours, theirs)), atol=1e-6)


@pytest.mark.portable
@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize("name", [*NAMES, "MountainCar", "Sailboat", "CaptureGo"])
def test_render_mode_may_be_none(name):
    env = make(name, render_mode=None)
    env.reset()
    with pytest.warns(UserWarning, match="no render modes"):
        assert env.render() is None
    with pytest.raises(TypeError, match="render_mode must be None"):
        make(name, render_mode="rgb_array")


@pytest.mark.parametrize("name", NAMES)
def test_each_parameter_changes_the_trajectory(name):
    reference = trajectory(make(name))
    for parameter, value in make(name).unwrapped.params.items():
        changed = -value if parameter == "torque_sign" else value + 0.3
        assert not np.allclose(trajectory(make(name, **{parameter: changed})), reference), parameter


@pytest.mark.parametrize("name", FAMILIES)
def test_each_parameter_of_a_family_changes_the_trajectory(name):
    family = FAMILIES[name]
    task = family.draw(0)
    for parameter in family.vary:
        other = next(v for s in range(1, 99) if (v := family.draw(s)[parameter]) != task[parameter])
        changed = trajectory(family.make(task | {parameter: other}))
        assert not np.allclose(changed, trajectory(family.make(task))), parameter


def test_cart_pole_follows_lagranges_equations():
    cart, pole, arm, g = 1.2, 0.3, 0.4, 9.0
    env = make("CartPoleSwingUp", cart_mass=cart, pole_mass=pole, length=2 * arm, g=g)
    x, _, cosine, sine, _ = env.reset(seed=0)[0]
    position, speed = np.array([x, np.arctan2(sine, cosine)]), np.zeros(2)
    for force in [8.0] * 6 + [-8.0] * 9:
        for _ in range(2):
            coupling, lever = pole * arm * np.cos(position[1]), pole * arm * np.sin(position[1])
            inertia = [[cart + pole, coupling], [coupling, 4 / 3 * pole * arm**2]]
            speed += 0.025 * np.linalg.solve(inertia, [force + lever * speed[1] ** 2, g * lever])
            position += 0.025 * speed
        expected = [position[0], speed[0], np.cos(position[1]), np.sin(position[1]), speed[1]]
        assert_allclose(env.step([force])[0], expected, atol=1e-10)


def test_hovercraft_without_drag_accelerates_along_its_turned_thrusters():
    env = make("Hovercraft", mass=2.0, drag=0.0, thrust_angle=np.pi / 2)
    start, _ = env.reset(seed=0)
    assert_allclose(env.step([1.0, 0.0])[0] - start, [0, 0.005, 0, 0.05], atol=1e-12)


def test_the_benchmark_tasks_optima_are_those_of_the_convex_problem():
    tasks, optima = spring_mass_tasks()
    assert (len(tasks), round(np.mean(optima), 4)) == (24, -0.1424)
    env = make("SpringMass", **tasks[5])  # a light mass, so the force bound is idle
    assert oracles.spring_mass_optimum(env) == pytest.approx(optima[5], abs=1e-3)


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
