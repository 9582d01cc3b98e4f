"""GPDyna finds the delays and the hidden state of a plant."""

from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import klrl
from klrl.models.memory import Tap

pytestmark = pytest.mark.portable

PENDULUM = "klrl.envs:klrl/Pendulum-v0"
SEEDS = range(3)
QUICK = {"model_size": 30, "min_size": 20, "max_size": 20, "sweeps": 1, "rng": 0}
small = partial(klrl.GPDyna, model_size=100, min_size=150)
tank = partial(gymnasium.make, "plants:Tank-v0")


def score(policy, env, episodes=40):
    return klrl.evaluate(policy, env, episodes, rng=1).mean


@cache
def tank_agent(seed):
    return klrl.GPDyna(tank(), rng=seed).learn(4000)


@pytest.mark.slow
def test_it_finds_the_tanks_delay_and_leak():
    wanted = {Tap("action", 0, 3), Tap("change", 0, 0, 8)}
    assert np.median([wanted <= set(tank_agent(seed).memory.taps) for seed in SEEDS])
    # On these episodes the slow PI scores −17.6, and a tuned one −6.8.
    assert np.median([score(tank_agent(seed), tank()) for seed in SEEDS]) > -9


def offset(agent):
    """How far a leak lowers the settled level, over three setpoints."""

    def level(setpoint, leak):
        env, state, seen = tank(), None, []
        observation, _ = env.reset(seed=0)
        env.unwrapped.leak, env.unwrapped.setpoint = leak, setpoint
        for _ in range(95):
            action, state = agent.predict(observation, state, deterministic=True)
            observation = env.step(action)[0]
            seen.append(observation[0])
        return np.mean(seen[50:])

    return abs(np.mean([level(each, 0.0) - level(each, 0.002) for each in (0.7, 1, 1.3)]))


@pytest.mark.slow
def test_it_makes_up_for_a_steady_load():
    """Under a proportional gain of 25, which is near the best, the leak would cost 7 cm."""
    assert np.median([offset(tank_agent(seed)) for seed in SEEDS]) < 0.05


@pytest.mark.slow
def test_it_finds_a_hidden_speed():
    space = Box(-1, 1, (2,))
    env = gymnasium.wrappers.TransformObservation(gymnasium.make(PENDULUM), lambda o: o[:2], space)
    agents = [small(env, rng=seed).learn(4000) for seed in SEEDS]
    wanted = {Tap("change", 0, 1), Tap("change", 1, 1)}
    assert np.median([wanted <= set(agent.memory.taps) for agent in agents])
    assert np.median([score(agent, env, 30) for agent in agents]) > -300


def test_a_whole_state_needs_no_memory():
    agent = small(PENDULUM, rng=0).learn(1000)
    assert agent.memory.size == 0 and agent.predict([1, 0, 0])[1] is None


def heater_agent(delay, gains=(1.0,), **options):
    """From 2,000 random steps of a first-order plant with a dead time."""
    rng = np.random.default_rng(0)
    inputs, levels = rng.uniform(-1, 1, (2000, len(gains))), np.zeros(2001)
    for t in range(2000):
        heat = inputs[t - delay] @ gains if t >= delay else 0
        levels[t + 1] = levels[t] + (heat - levels[t]) / 15 + 0.001 * rng.normal()
    spaces = Box(-9, 9, (1,), np.float64), Box(-1, 1, (len(gains),), np.float64)
    agent = klrl.GPDyna.from_spaces(*spaces, **QUICK, **options)
    return agent.add_transitions(levels[:-1, None], inputs, -abs(levels[1:]), levels[1:, None])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("delay", [15, 50])
def test_it_finds_a_long_dead_time(delay):
    response = heater_agent(delay).improve().model.step_response(steps=150, size=0.2)
    values = response.values[:, 0, 0]
    assert np.abs(values[: delay + 1]).max() < 0.03 < values[delay + 1]
    assert values[-1] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("delay", "gains", "idle"), [(30, (1.0,), 0), (0, (1.0, 0.0), 1)])
def test_it_says_which_action_showed_no_effect(delay, gains, idle):
    with pytest.warns(UserWarning, match="No effect") as caught:
        heater_agent(delay, gains, max_delay=10).improve()
    assert [f"action {idle} " in str(each.message) for each in caught] == [True]


def test_the_model_simulates_a_plant_that_hides_its_speed():
    def run(steps):
        inputs, x = rng.uniform(-1, 1, steps) * (np.arange(steps) >= 5), np.zeros(steps)
        for t in range(1, steps - 1):
            x[t + 1] = 1.7 * x[t] - 0.85 * x[t - 1] + 0.15 * inputs[t]
        return (x + 0.002 * rng.normal(size=steps))[:, None], inputs[:, None]

    rng = np.random.default_rng(0)
    (y, u), (new_y, new_u) = run(800), run(400)
    agent = klrl.GPDyna.from_spaces(Box(-5, 5, (1,)), Box(-1, 1, (1,)), **QUICK)
    model = agent.add_transitions(y[:-1], u[:-1], -abs(y[1:, 0]), y[1:]).improve().model
    assert (model.simulate(new_y[:3], new_u) - new_y).std() < 0.05 * new_y.std()
