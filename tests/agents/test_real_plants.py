"""GPDyna with logs, a baseline, the user's own loop and memory."""

import copy
import threading
from functools import cache, partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from helpers import assert_same_state, copies_of
from klrl import _core
from klrl.agents.bounds import ActionBounds
from klrl.agents.dyna.replay import Replay
from klrl.agents.memory import Memory, Tap, Trail
from klrl.parts.functions import constant_function
from plants import PI, Tank
from real_plants import Predicting, log_of, operate

pytestmark = pytest.mark.portable

PENDULUM = "klrl.envs:klrl/Pendulum-v0"
SMALL = {"model_size": 100, "min_size": 150, "rng": 0}
TINY = {"model_size": 20, "min_size": 20, "first_update": 60, "sweeps": 2, "rng": 0}
tank = partial(gymnasium.make, "plants:Tank-v0")
slow_pi = partial(PI, 6, 0.15, 8, Tank.action_space)


def for_plant(env, **options):
    return klrl.GPDyna.from_spaces(env.observation_space, env.action_space, **options)


def score(policy, env, episodes=10):
    return klrl.evaluate(policy, env, episodes, rng=1).mean


@cache
def pi_log(steps=4000):
    return log_of(slow_pi(), tank(), steps, 0)


@cache
def tank_agent():
    return klrl.GPDyna(tank(), rng=0).learn(4000)


def test_it_finds_the_tanks_delay_and_leak():
    taps = tank_agent().memory.taps
    assert Tap("action", 0, 3) in taps and Tap("change", 0, 0, 8) in taps
    assert score(tank_agent(), tank()) > -13  # rounding alone moves it; the slow PI scores −17


def test_it_makes_up_for_a_steady_load():
    """Under a proportional gain of 25, which is near the best, the leak would cost 7 cm."""

    def level(setpoint, leak):
        env, state, seen = tank(), None, []
        observation, _ = env.reset(seed=0)
        env.unwrapped.leak, env.unwrapped.setpoint = leak, setpoint
        for _ in range(95):
            action, state = tank_agent().predict(observation, state, deterministic=True)
            observation = env.step(action)[0]
            seen.append(observation[0])
        return np.mean(seen[50:])

    assert abs(np.mean([level(each, 0.0) - level(each, 0.002) for each in (0.7, 1, 1.3)])) < 0.05


def test_it_finds_a_hidden_speed():
    space = Box(-1, 1, (2,))
    env = gymnasium.wrappers.TransformObservation(gymnasium.make(PENDULUM), lambda o: o[:2], space)
    agent = klrl.GPDyna(env, **SMALL).learn(2000)
    assert {Tap("change", 0, 1), Tap("change", 1, 1)} <= set(agent.memory.taps)
    assert score(agent, env, 30) > -300


def test_a_whole_state_needs_no_memory():
    agent = klrl.GPDyna(PENDULUM, **SMALL).learn(1000)
    assert agent.memory.size == 0 and agent.predict([1, 0, 0])[1] is None


def test_a_kernel_of_a_fixed_width_gets_no_memory_and_a_huge_one_is_refused():
    options = {"model_size": 60, "min_size": 20, "sweeps": 1, "rng": 0}
    for kernel, has_taps in [(klrl.RBF(), True), (klrl.RBF([1, 2]) + klrl.Linear(), False)]:
        agent = klrl.GPDyna(tank(), kernel=kernel, **options).learn(800)
        assert bool(agent.memory.taps) == has_taps
    with pytest.raises(ValueError, match="memory=20 would give states of 1070 values"):
        klrl.GPDyna.from_spaces(Box(0, 1, (50,)), Box(0, 1), memory=20)


TAPS = [
    *[Tap("action", 1, lag) for lag in (1, 2)],
    *[Tap("change", 0, lag) for lag in (1, 2)],
    Tap("change", 1, 0, 4),
    Tap("action", 0, 0, 2.5),
]


def test_every_way_to_fill_a_memory_agrees_with_its_definition():
    rng, rest = np.random.default_rng(0), np.array([0.5, -1.0])
    memory, buffer, expected = Memory(2, rest, TAPS), _core.Buffer(2, 0, 2, 100), []
    none = np.empty(0, bool)
    for length in (7, 1, 9):
        seen, taken, trail = rng.random((length + 1, 2)), rng.random((length, 2)), Trail()
        changes, actions, means = [np.zeros(2)] * 2, [rest] * 2, [0.0, rest[0]]
        for t in range(length):
            lags = [actions[-1][1], actions[-2][1], changes[-1][0], changes[-2][0]]
            expected.append([*seen[t], *lags, *means])
            if t >= 3:  # a memory that arrives late is filled from the trail
                assert_allclose(trail.state_at(memory, seen[t]), expected[-1], atol=1e-12)
            trail.add(seen[t], taken[t])
            buffer.append(seen[t], none, taken[t], 0, seen[t + 1], none, False, t == 4)
            changes.append(seen[t + 1] - seen[t]), actions.append(taken[t])
            means = [0.75 * means[0] + changes[-1][1] / 4, 0.6 * means[1] + 0.4 * taken[t][0]]
    bounds = ActionBounds(np.zeros(2), np.ones(2))
    assert_allclose(Replay.of(buffer, bounds).remembered(memory)[0], expected, atol=1e-12)


def test_the_models_taps_follow_exactly_and_reliving_gives_the_real_return():
    learner = tank_agent().learner
    model, memory = learner.knowledge.model, learner.knowledge.memory
    replay = Replay.of(learner.buffer, learner.bounds).remembering(memory)
    states, actions = replay.states[500:600], replay.actions[500:600]
    reached = model.native().predict(states, actions)[0]
    assert_allclose(
        reached, memory.states(reached[:, :2], memory.carry(states, actions)), atol=1e-7
    )

    agent = for_plant(tank(), memory=1, **TINY)
    agent.add_transitions(
        *(log := log_of(PI(0, 0, 9, Tank.action_space), tank(), 400, 0))
    ).improve()
    learner = agent.learner
    replay = Replay.of(learner.buffer, learner.bounds).remembering(agent.memory)
    simulator = learner.knowledge.model.simulator(replay, learner.settings)
    steady = constant_function(klrl.RBF(), 5, np.array([9.0]))
    relived = _core.imagined_returns(simulator, steady, [0, 200], 300, relived=True)
    assert_allclose(relived, log[2].reshape(2, -1).sum(axis=1), rtol=1e-6)

    # Each step that the model would take out of all that it has seen is charged once.
    for level, charged in [(replay.states[:, 0].mean(), 0), (1e3, 1)]:
        replay.states[0, 0] = level
        simulator = learner.knowledge.model.simulator(replay, learner.settings)
        free, paid = (_core.imagined_returns(simulator, steady, [0], 1, cost) for cost in (0, 7))
        assert free - paid == pytest.approx(7 * charged)


def test_predict_carries_a_fixed_memory_for_each_row():
    agent = klrl.GPDyna(PENDULUM, memory=2, **TINY).learn(200)
    assert agent.memory.size == 2 * (3 + 1)
    first, second = np.random.default_rng(0).uniform(-1, 1, (2, 4, 3))
    _, state = agent.predict(first, deterministic=True)
    starts = np.array([False, True, False, False])
    batch = agent.predict(second, state, starts, deterministic=True)[0]
    assert_allclose(batch[0], agent.predict(second[0], state[0], deterministic=True)[0], atol=1e-6)
    afresh = agent.policy.predict(second, deterministic=True)[0]
    assert np.isclose(batch, afresh, atol=1e-6)[:, 0].tolist() == starts.tolist()
    with pytest.raises(ValueError, match="state must be None, or what predict last returned"):
        agent.predict(second, state[:, :-1])


@pytest.mark.parametrize("baseline", [slow_pi(), None], ids=["baseline", "clone"])
def test_a_log_without_dither_leaves_the_controller_in_charge(baseline):
    agent = for_plant(tank(), baseline=baseline, **SMALL).add_transitions(*pi_log(1000)).improve()
    assert agent.defers and agent.num_timesteps == 0
    assert score(agent, tank()) == pytest.approx(score(Predicting(slow_pi()), tank()), rel=0.02)


def test_gentle_steps_then_beat_the_controller_at_little_cost():
    agent = for_plant(tank(), baseline=slow_pi(), rng=0).add_transitions(*pi_log()).improve()
    with pytest.raises(RuntimeError, match="still acts as its baseline"):
        _ = agent.policy
    paid, _ = operate(agent, tank(), 2000, 500)
    assert paid > 1.25 * log_of(slow_pi(), tank(), 2000, 500)[2].sum()
    assert not agent.defers and score(agent.policy, tank()) > -11
    assert agent.history.returns.sum() == pytest.approx(paid) and agent.num_timesteps == 2000


def test_a_good_controller_is_not_left_for_a_worse_policy():
    tuned = PI(25, 1.5, 8, Tank.action_space)
    agent = klrl.GPDyna(tank(), baseline=tuned, **SMALL).learn(1600)
    assert score(agent, tank()) > 1.05 * score(Predicting(tuned), tank())


def test_the_controller_takes_a_segment_back_from_a_policy_in_a_slump():
    agent = for_plant(tank(), baseline=lambda _: 7.0, **TINY).add_transitions(*pi_log(600))
    learner = agent.improve().learner
    object.__setattr__(learner.knowledge.deference, "controller_acts", False)
    for reward in (0.0, -1e3, 0.0):
        agent.act([1.0, 1.0])
        agent.observe(reward, [1.0, 1.0])
    assert learner.pilot.controller_acted
    agent.act([1.0, 1.0]), agent.observe(0.0, [1.0, 1.0], truncated=True), agent.act([1.0, 1.0])
    assert not learner.pilot.controller_acted


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_random_log_is_enough_without_an_environment(is_shuffled):
    env = gymnasium.make(PENDULUM)
    env.action_space.seed(0)
    random = partial(lambda _: env.action_space.sample())
    random.reset = lambda: None
    order = np.random.default_rng(0).permutation(2000) if is_shuffled else slice(None)
    log = [column[order] for column in log_of(random, env, 2000, 0)]
    agent = for_plant(env, **SMALL).add_transitions(*log).improve()
    assert not agent.defers and score(agent, env, 50) > -250
    with pytest.raises(ValueError, match="no env"):
        agent.learn(1)


def test_a_discrete_baseline_is_followed_and_then_beaten():
    def lean(observation):
        return int(observation[2] > 0)

    agent = klrl.GPDyna("CartPole-v1", baseline=lean, **SMALL)
    poor = score(lean, "CartPole-v1")
    assert score(agent, "CartPole-v1") == poor
    assert score(agent.learn(2000), "CartPole-v1") > 3 * poor


def test_data_frames_give_the_same_agent_as_arrays():
    arrays = [column[:150] for column in pi_log()]
    frames = [pd.DataFrame(c) if c.ndim == 2 else pd.Series(c) for c in arrays]
    lists = [column.squeeze().tolist() for column in arrays]
    first, *others = (
        for_plant(tank(), **TINY).add_transitions(*x) for x in (arrays, frames, lists)
    )
    for other in others:
        assert_same_state(other, first)


def test_gaps_are_noticed_and_rounding_is_not_one():
    observations, actions, rewards, reached, _, _ = (np.delete(c[:300], 50, 0) for c in pi_log())
    agent = for_plant(tank(), **TINY)
    agent.add_transitions(observations, actions, rewards, reached.astype(np.float32))
    assert np.flatnonzero(~agent.learner.buffer.continues).tolist() == [49, 198, 298]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, np.nan, "observations must be finite numbers; see rows 3 (13), 7 (17)"),
        (1, 25.0, "actions must be in Box(0.0, 20.0, (1,), float64); see rows 3 (13), 7 (17)"),
        (2, "Bad input", "rewards must be finite numbers; see rows 3 (13), 7 (17)"),
        (3, np.inf, "next_observations must be finite numbers; see rows 3 (13), 7 (17)"),
        (4, 2, "terminated must be true or false; see rows 3 (13), 7 (17)"),
    ],
)
def test_bad_rows_are_named_and_add_nothing(column, value, message):
    frames = [pd.DataFrame(c[:20], range(10, 30)).astype(object) for c in pi_log()]
    frames[column].iloc[[3, 7], 0] = value
    agent = for_plant(tank(), **TINY)
    with pytest.raises(ValueError) as refusal:
        agent.add_transitions(*frames)
    assert message in str(refusal.value)
    assert_same_state(agent, for_plant(tank(), **TINY))


def test_columns_of_the_wrong_shape_are_refused():
    observations, *others = (column[:20] for column in pi_log())
    for wrong in (observations[1:], observations[:, :1], None):
        with pytest.raises(
            ValueError, match="observations must hold a row of 2 for each of the 20"
        ):
            for_plant(tank(), **TINY).add_transitions(wrong, *others)


def test_masks_hold_in_logs_and_in_the_users_loop():
    space = Dict({"action_mask": MultiBinary(3), "x": Box(0, 1, (1,))})
    agent = klrl.GPDyna.from_spaces(space, Discrete(3, start=1), **TINY)
    seen = {"action_mask": np.array([1, 0, 1], np.int8), "x": np.zeros(1, np.float32)}
    agent.add_transitions([seen] * 2, [1, 3], [0, 1], [seen] * 2)
    with pytest.raises(ValueError, match=r"actions must be in Discrete.*row 1"):
        agent.add_transitions([seen] * 2, [1, 0], [0, 1], [seen] * 2)
    assert {agent.act(seen) for _ in range(50)} <= {1, 3}
    assert {agent.act(seen, action_masks=[0, 1, 1]) for _ in range(9)} == {3}
    assert agent.learner.buffer.legal.tolist() == [[True, False, True]]


def test_the_users_loop_is_the_path_that_learn_takes():
    learned, env = klrl.GPDyna(tank(), memory=1, **TINY).learn(400), tank()
    driven = for_plant(env, memory=1, **TINY)
    for episode in range(2):
        observation, _ = env.reset(seed=_core.episode_seed(0, episode))
        for _ in range(200):
            observation, reward, *endings, _ = env.step(driven.act(observation))
            driven.observe(reward, observation, *endings)
            driven.improve()
    assert_same_state(driven, learned)


def test_learn_and_the_users_loop_do_not_go_on_with_each_others_episodes():
    env = gymnasium.make(PENDULUM, max_episode_steps=1500)
    agent = klrl.GPDyna(env, **TINY | {"first_update": 5000})
    drive(agent, env, env.reset(seed=0)[0], 5)
    drive(agent.learn(10), env, env.reset(seed=0)[0], 5)
    assert np.flatnonzero(~agent.learner.buffer.continues).tolist() == [4, 1004, 1009]
    assert agent.num_episodes == 3


def drive(agent, env, observation, steps):
    for _ in range(steps):
        observation, reward, *_ = env.step(agent.act(observation))
        agent.observe(reward, observation)
        agent.improve()
    return observation


@pytest.mark.parametrize("has_baseline", [False, True])
def test_an_endless_run_can_be_saved_between_act_and_observe(has_baseline, tmp_path):
    env, pi = Tank(), slow_pi() if has_baseline else None
    agent = for_plant(env, baseline=pi, memory=1, **TINY)
    action = agent.act(drive(agent, env, env.reset(seed=0)[0], 330))
    agent.save(tmp_path / "agent.klrl")
    loaded = klrl.load(tmp_path / "agent.klrl", baseline=copy.deepcopy(pi))
    twins = [loaded, copy.deepcopy(agent), agent]
    for twin in twins:
        plant = copy.deepcopy(env)
        observation, reward, *_ = plant.step(action)
        twin.observe(reward, observation)
        drive(twin, plant, observation, 100)
        assert_same_state(twin, twins[0])
    assert len(agent.history) == 0 and agent.num_episodes == 1


def test_a_file_without_its_baseline_says_what_it_needs(tmp_path):
    loaded = copies_of(for_plant(tank(), baseline=slow_pi()), tmp_path)[0]
    with pytest.raises(RuntimeError, match=r"klrl.load\(path, baseline="):
        loaded.act([1.0, 1.0])


def test_the_applied_action_and_a_fresh_reading_are_what_is_learned_from():
    agent, reading = for_plant(tank(), **TINY), np.array([1.0, 1.0])
    agent.act(reading)
    reading[0] = 1.1  # a driver reuses its array
    agent.observe(-0.5, reading, action=3.0)
    agent.act([1.11, 1.0])
    agent.observe(-0.5, [1.2, 1.0], action=[99])
    buffer = agent.learner.buffer
    assert_array_equal(buffer.actions, [[3], [20]])
    assert_array_equal(buffer.observations[buffer.states, 0], [1, 1.11])
    assert buffer.continues[0]


def test_bad_calls_in_the_loop_lose_nothing():
    agent = for_plant(tank(), **TINY)
    with pytest.raises(RuntimeError, match="observe must follow an act"):
        agent.observe(0, [1, 1])
    agent.act([1, 1])
    before = copy.deepcopy(agent)
    for call, message in [
        (lambda: agent.act([np.nan, 1]), "observation must be finite"),
        (lambda: agent.act([[1, 1]] * 2), "one observation"),
        (lambda: agent.observe(np.nan, [1, 1]), "reward must be finite"),
        (lambda: agent.observe(0, [1]), "next_observation must have shape"),
        (lambda: agent.observe(0, [1, 1], action=[1, 2]), "action must be in"),
        (lambda: for_plant(tank(), baseline=lambda _: np.nan).act([1, 1]), "baseline's action"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_same_state(agent, before)


def test_the_loop_goes_on_while_another_thread_improves(monkeypatch):
    env, agent = Tank(), for_plant(Tank(), **TINY)
    observation, studying, resume = env.reset(seed=0)[0], threading.Event(), threading.Event()
    study = type(agent.learner).study

    def held_up(*arguments):
        studying.set()
        assert resume.wait(60)
        return study(*arguments)

    monkeypatch.setattr(type(agent.learner), "study", held_up)
    thread = threading.Thread(target=agent.improve)
    for step in range(200):
        if step == 100:
            thread.start()
            assert studying.wait(60)
        observation, reward, *_ = env.step(agent.act(observation))
        agent.observe(reward, observation)
    assert agent.history.updates == {}
    resume.set(), thread.join()
    assert agent.history.updates["timestep"].tolist() == [100] and agent.learner.buffer.size == 200
    assert agent.improve().history.updates["timestep"].tolist() == [100, 200]
