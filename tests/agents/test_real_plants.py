"""GPDyna beside a baseline, in the user's own loop, and with a memory."""

import copy
import threading
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose, assert_array_equal

import klrl
import process_controls
import process_plants
from helpers import assert_same_state, copies_of
from klrl import _core
from klrl.agents.supervision.cloning import with_gain
from klrl.models.memory import Tap, TapMemory, Trail
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import constant_function
from plants import PI, Tank
from real_plants import Predicting, log_of, operate, run
from specimens import FOLDER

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


def test_a_kernel_of_a_fixed_width_gets_no_memory_and_a_huge_one_is_refused():
    options = {"model_size": 60, "min_size": 20, "sweeps": 1, "rng": 0}
    for kernel, has_taps in [(klrl.RBF(), True), (klrl.RBF([1, 2]) + klrl.Linear(), False)]:
        agent = klrl.GPDyna(tank(), kernel=kernel, **options).learn(1600)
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
    memory, buffer, expected = TapMemory(2, rest, TAPS), _core.Buffer(2, 0, 2, 100), []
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


def test_a_wild_reading_does_not_linger_in_a_memory():
    memory = TapMemory(2, np.zeros(2), TAPS).limited_to(np.array([[0.0, 0], [1, 1]]))
    trails = Trail(), Trail()
    for step in range(8):
        seen = [np.full(2, 0.5), np.full(2, 3.4e38 if step == 2 else 0.5)]
        states = [trail.state_at(memory, row) for trail, row in zip(trails, seen, strict=True)]
        for trail, row in zip(trails, seen, strict=True):
            trail.add(row, np.zeros(2))
    assert_allclose(*states, atol=0.05)


def test_the_models_taps_follow_exactly():
    agent = for_plant(tank(), baseline=slow_pi(), **TINY).add_transitions(*pi_log(600)).improve()
    learner = agent.learner
    model, memory = learner.state.model, learner.state.memory
    replay = Replay.of(learner.buffer, learner.bounds).remembering(memory)
    states, actions = replay.states[500:600], replay.actions[500:600]
    reached = model.native.predict(states, actions)[0]
    assert_allclose(
        reached, memory.states(reached[:, :2], memory.carry(states, actions)), atol=1e-7
    )

    steady = constant_function(klrl.RBF(), 2 + memory.size, np.array([9.0]))
    # Each step that the model would take out of all that it has seen is charged once.
    for level, charged in [(replay.states[:, 0].mean(), 0), (1e3, 1)]:
        replay.states[0, 0] = level
        simulator = learner.state.model.simulator(replay, learner.settings)
        free, paid = (
            _core.imagined_returns(simulator, steady, replay.states[:1], 1, cost) for cost in (0, 7)
        )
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


@pytest.mark.slow
def test_a_tank_is_taken_over_at_little_cost():
    runs = [run("worn-pump", seed, 1500) for seed in range(3)]
    ratios = [each["cost"] / one["baseline"] for one in runs for each in one["handed out"]]
    assert sum(bool(one["handed out"]) for one in runs) >= 2 and max(ratios) < 0.9
    assert max(one["live ratio"] for one in runs) < 1.5


@pytest.mark.parametrize("allow_trips", [False, True])
def test_a_plant_that_has_tripped_gets_no_experiments_unless_they_are_allowed(allow_trips):
    env, pi = process_plants.make("surge-tank"), partial(process_controls.pi, "surge-tank", 0.5)
    agent = for_plant(env, baseline=pi(), **TINY)
    agent.add_transitions(*log_of(pi(), env, 1000, 0)).improve()
    agent.set_supervision(allow_trips=allow_trips)
    assert agent.settings.allow_trips == allow_trips
    assert ("has tripped" in agent.status.reason) != allow_trips
    paid, _ = operate(agent, env, 200, 100)
    assert np.isclose(paid, log_of(pi(), env, 200, 100)[2].sum(), rtol=1e-12) != allow_trips


def test_the_clone_of_two_loops_has_each_ones_integral_time_and_can_be_retuned():
    env, pi = process_plants.make("quad-tank"), partial(process_controls.pi, "quad-tank")
    agent = for_plant(env, **TINY).add_transitions(*log_of(pi(0.5), env, 2000, 0)).improve()
    for factor in (1, 2):
        clone = agent._handed_out(with_gain(agent.supervisor.clone, factor))
        assert score(clone, env) == pytest.approx(score(Predicting(pi(factor / 2)), env), rel=0.05)


def test_act_waits_for_the_clone_of_a_logs_controller():
    agent = for_plant(tank(), **TINY).add_transitions(*pi_log(1000))
    assert agent.defers and agent.history.updates == {}
    assert agent.act([1.0, 1.2]) == pytest.approx(slow_pi()([1.0, 1.2]), abs=1)


def test_a_clone_that_is_worse_than_its_controller_may_not_act():
    agent = for_plant(tank(), **TINY).add_transitions(*pi_log(1000)).improve()
    agent.supervisor.clone_bias = 0.5
    with pytest.raises(RuntimeError, match=r"2\.00 times as much.*set_baseline"):
        agent.act([1.0, 1.2])
    agent.set_baseline(slow_pi())
    assert agent.act([1.0, 1.2]) == slow_pi()([1.0, 1.2])


@pytest.mark.parametrize("seed", range(3))
def test_a_dithered_log_is_taken_for_a_controllers(seed):
    env = process_plants.make("lag")
    log = process_controls.dithered_log(process_controls.pi("lag", 0.5), env, 1000, 0.1, seed)
    assert for_plant(env, **TINY).add_transitions(*log).improve().defers


@pytest.mark.parametrize("seed", range(8))
def test_an_open_loop_step_test_is_not_taken_for_a_controller(seed):
    levels = iter(np.repeat(np.random.default_rng(seed).uniform(5, 12, (50, 1)), 20, axis=0))
    log = log_of(lambda _: next(levels), tank(), 1000, 0)
    agent = for_plant(tank(), **TINY).add_transitions(*log).improve()
    assert not agent.defers and agent.policy.points.size


def test_the_users_settings_hold_beside_a_baseline():
    changed = klrl.GPDyna.Settings(ridge_tolerance=0.001, least_step_size=0.01).cautious(1)
    assert (changed.ridge_tolerance, changed.least_step_size) == (0.001, 0.01)
    assert changed.held_out_run > klrl.GPDyna.Settings().held_out_run


SHARED_PI = slow_pi()


def shared_controller(observation):
    return SHARED_PI(observation)


@pytest.mark.parametrize(
    "baseline",
    [SHARED_PI, SHARED_PI.__call__, lambda seen: SHARED_PI(seen), shared_controller],
    ids=["object", "method", "lambda", "function"],
)
def test_evaluation_leaves_the_live_baseline_alone(baseline):
    SHARED_PI.error_sum = 0.4
    agent = for_plant(tank(), baseline=baseline, **TINY).add_transitions(*pi_log(600)).improve()
    assert score(agent, tank(), 2) > -40 and SHARED_PI.error_sum == 0.4


def test_a_baseline_that_cannot_be_copied_acts_but_is_not_evaluated():
    lock = threading.Lock()
    agent = for_plant(tank(), baseline=lambda _: 8.0 + lock.locked(), **TINY)
    assert agent.add_transitions(*pi_log(600)).improve().act([1.0, 1.0]) == [8]
    with pytest.raises(ValueError, match="baseline cannot be copied"):
        agent.predict([1.0, 1.0])


class Bumpless:
    """Its state is made by `reset`."""

    def reset(self, action=None):
        self.flow = 8.0 if action is None else action[0]

    def __call__(self, observation):
        self.flow += 0.1
        return [self.flow]


def test_a_new_baseline_is_reset_with_the_last_action(tmp_path):
    env, agent = Tank(), for_plant(tank(), baseline=Bumpless(), **TINY)
    observation = drive(agent, env, env.reset(seed=0)[0], 20)
    agent.save(tmp_path / "agent.klrl")
    loaded = klrl.load(tmp_path / "agent.klrl", baseline=Bumpless())
    assert loaded.act(observation) == pytest.approx([10.1]) == agent.act(observation)


def test_a_good_controller_is_not_left_for_a_worse_policy():
    tuned = PI(25, 1.5, 8, Tank.action_space)
    agent = klrl.GPDyna(tank(), baseline=tuned, **SMALL).learn(1600)
    assert score(agent, tank()) > 1.05 * score(Predicting(tuned), tank())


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


@pytest.mark.slow
def test_a_discrete_baseline_is_followed_and_then_beaten():
    def lean(observation):
        return int(observation[2] > 0)

    agent = klrl.GPDyna("CartPole-v1", baseline=lean, **SMALL)
    poor = score(lean, "CartPole-v1")
    assert score(agent, "CartPole-v1") == poor
    assert score(agent.learn(3500), "CartPole-v1") > 3 * poor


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
    env, pi = Tank(), (lambda seen: [8 + 6 * (seen[1] - seen[0])]) if has_baseline else None
    agent = for_plant(env, baseline=pi, memory=1, **TINY)
    action = agent.act(drive(agent, env, env.reset(seed=0)[0], 830))
    agent.save(tmp_path / "agent.klrl")
    loaded = klrl.load(tmp_path / "agent.klrl", baseline=pi)
    twins = [loaded, copy.deepcopy(agent), agent]
    for twin in twins:
        plant = copy.deepcopy(env)
        observation, reward, *_ = plant.step(action)
        twin.observe(reward, observation)
        drive(twin, plant, observation, 100)
        assert_same_state(twin, twins[0])
    assert len(agent.history) == 0 and agent.num_episodes == 1


def test_a_file_without_its_baseline_says_what_it_needs(tmp_path):
    agent = for_plant(tank(), baseline=slow_pi(), **TINY).add_transitions(*pi_log(600)).improve()
    loaded = copies_of(agent, tmp_path)[0]
    for call in (loaded.act, loaded.predict):
        with pytest.raises(RuntimeError, match=r"klrl.load\(path, baseline="):
            call([1.0, 1.0])
    with pytest.raises(RuntimeError, match="no policy has won"):
        _ = loaded.policy
    assert "UNPROVEN" in loaded.candidate.export(tmp_path / "policy.c").path.read_text()


def test_an_action_that_was_never_observed_leaves_a_gap():
    agent = for_plant(tank(), **TINY)
    agent.act([1.0, 1.0]), agent.observe(0, [1.01, 1.0]), agent.act([1.01, 1.0])
    agent.act([2.5, 0.7]), agent.observe(0, [2.4, 0.7])
    buffer = agent.learner.buffer
    assert buffer.observations[buffer.next_states, 0].tolist() == [1.01, 2.4]
    assert not buffer.continues[0]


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
    study = type(agent.learner).compute_update

    def held_up(*arguments):
        studying.set()
        assert resume.wait(60)
        return study(*arguments)

    monkeypatch.setattr(type(agent.learner), "compute_update", held_up)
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


def test_a_policy_that_took_over_in_format_3_is_only_a_candidate():
    agent = klrl.load(FOLDER / "3" / "gp-dyna-took-over.klrl", baseline=slow_pi())
    assert agent.defers and agent.predict([1.0, 1.2])[0] == slow_pi()([1.0, 1.2])
    assert agent.candidate.predict([1.0, 1.2])[0] == pytest.approx([10.456467])
    operate(agent, tank(), 900, 0)
    assert agent.supervisor.reference and agent.supervisor.dither.steps > 0
