"""GPDyna through its public interface. Most tests shrink it, so that they are quick."""

from dataclasses import replace
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from distractors import Distracted
from helpers import assert_same_state, copies_of, ctrl_c, threads
from klrl.agents.dyna import policy_iteration
from klrl.agents.dyna.candidates import Candidates, imagined_score
from klrl.agents.dyna.planner import Trust
from klrl.cli.defaults import default_agent
from klrl.models.replay import Replay
from problems import Mixer
from sensors import Faulty, Timestamped, faults

pytestmark = pytest.mark.portable

PENDULUM, CAR = "klrl.envs:klrl/Pendulum-v0", "klrl.envs:klrl/MountainCar-v0"
small = partial(klrl.GPDyna, model_size=100, min_size=150)
tiny = partial(klrl.GPDyna, model_size=30, min_size=30, first_update=100)


class Puck(gymnasium.Env):
    """Steer a point to the origin, in the given units. `jumps` is the chance that it is kicked."""

    def __init__(self, *, scale=1.0, shift=0.0, reward=1.0, force=1.0, bound=1.0, jumps=0.0):
        self.scale, self.shift, self.reward, self.force = scale, shift, reward, force
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(-bound * force, bound * force, (1,), np.float64)
        self.jumps = jumps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = np.array([self.np_random.uniform(-1, 1), 0]), 0
        return self.state * self.scale + self.shift, {}

    def step(self, action):
        self.state, self.steps = self.move(self.state, action / self.force), self.steps + 1
        reward = -self.reward * (self.state[0] ** 2 + 0.01 * (action[0] / self.force) ** 2)
        if self.np_random.random() < self.jumps:
            self.state[0] = self.np_random.uniform(-1, 1)
        return self.state * self.scale + self.shift, reward, False, self.steps == 25, {}

    @staticmethod
    def move(state, action):
        speed = 0.8 * state[..., 1:] + 0.2 * np.tanh(action)
        return np.concatenate([state[..., :1] + 0.5 * speed, speed], axis=-1)


def score(agent, env, episodes=30):
    return klrl.evaluate(agent, env, episodes, rng=1).mean


def median_score(make_env, judge, steps, kind=small):
    return np.median([score(kind(make_env(), rng=seed).learn(steps), judge) for seed in range(3)])


@cache
def pendulum_agent():
    return klrl.GPDyna(PENDULUM, rng=0).learn(1000)


@pytest.mark.slow
def test_the_defaults_swing_the_pendulum_up_in_five_episodes():
    assert pendulum_agent().num_timesteps == 1000
    assert score(pendulum_agent(), PENDULUM, 200) > -190


def test_updates_come_early_and_then_grow_further_apart():
    steps = [50, 100, 150, 200, 250, 375, 500, 750, 1000]
    assert pendulum_agent().history.updates["timestep"].tolist() == steps


def test_early_policies_do_not_narrow_the_first_steps():
    first, second = (small(Puck(reward=sign), sweeps=1, rng=0).learn(225) for sign in (1, -1))
    is_same = first.learner.buffer.actions == second.learner.buffer.actions
    assert is_same[:200].all() and not is_same[200:].any()


def test_a_baseline_or_a_given_first_update_means_no_early_updates():
    for options, steps in [
        ({"baseline": lambda o: [0.0]}, [250]),
        ({"first_update": 120}, [120, 240]),
    ]:
        agent = small(Puck(), sweeps=1, rng=0, **options).learn(250)
        assert agent.history.updates["timestep"].tolist() == steps


def test_the_planner_chooses_exploring_actions_unless_it_is_off():
    planned, plain = (small(Puck(), planner_horizon=steps, rng=0).learn(350) for steps in (8, 0))
    is_same = planned.learner.buffer.actions == plain.learner.buffer.actions
    assert is_same[:200].all() and not is_same[200:].all()
    assert np.isfinite(planned.learner.collector.trust.latest_returns[1])
    assert np.isnan(plain.learner.collector.trust.latest_returns[1])


def test_real_returns_decide_how_often_the_planner_acts(rng):
    trust = Trust()
    for planned, least, most in [(-2.0, 0.05, 0.15), (0.0, 0.95, 1)]:
        for _ in range(10):
            trust.observe(-1.0, was_planned=False)
            trust.observe(planned, was_planned=True)
        assert least <= np.mean([trust.draw(rng) for _ in range(2000)]) <= most


def test_crossovers_mix_columns_and_prefer_unvisited_states(rng):
    learner = tiny(Puck(), rng=0).learn(100).learner
    world = learner.world(learner.state, learner.experience(), rng)
    real, made = world.replay.states, world.other_starts
    assert all(np.isin(made[:, j], real[:, j]).all() for j in range(2))
    assert np.median(world.visits(made)) < np.median(world.visits(real))


def test_an_ample_replay_changes_the_defaults_and_not_the_users_values():
    settings = klrl.GPDyna.Settings(path_noise=0.6)
    assert settings.after(2000) == settings
    late = settings.after(2001)
    assert late.model_tolerance < settings.model_tolerance and not late.crossover_share
    assert late.path_noise == 0.6


@pytest.mark.slow
def test_many_useless_observations_are_left_out():
    agent = small(Distracted(gymnasium.make(PENDULUM)), rng=0).learn(1000)
    assert min(agent.ignored) >= 3 and len(agent.ignored) >= 16
    assert score(agent, Distracted(gymnasium.make(PENDULUM))) > -400
    assert not pendulum_agent().ignored


@pytest.mark.slow
def test_the_bonus_finds_a_sparse_reward():
    assert median_score(lambda: CAR, CAR, 2500) > -80


@pytest.mark.slow
def test_the_bonus_does_not_reach_the_users_policy(monkeypatch):
    is_paid = {"improve": set(), "refine": set()}

    def spy(name, plan, world, *arguments):
        is_paid[name].add(world.bonus is not None)
        return getattr(policy_iteration, name)(plan, world, *arguments)

    for name in is_paid:
        monkeypatch.setattr(f"klrl.agents.dyna.learner.{name}", partial(spy, name))
    restless = median_score(Puck, Puck(), 1500, partial(small, bonus=2))
    assert is_paid == {"improve": {True}, "refine": {False}}
    assert restless > 1.5 * median_score(Puck, Puck(), 1500, partial(small, bonus=0))


def test_it_learns_from_the_replay_alone():
    agent = small(Puck(), model_tolerance=0, rng=0).learn(1500)
    assert_array_equal(agent.history.updates["replay_share"], 1)
    assert score(agent, Puck()) > 0.2 * score(small(Puck()), Puck())


def test_it_leans_on_the_replay_as_far_as_the_model_is_poor():
    exact, kicked = (small(Puck(jumps=chance), rng=0).learn(750) for chance in (0, 0.7))
    assert exact.history.updates["replay_share"][-1] < 0.02
    assert kicked.history.updates["replay_share"][-1] > 0.5


def test_planning_that_goes_wrong_does_not_replace_a_good_policy():
    agent = small(PENDULUM, rng=0).learn(1400)
    good = score(agent, PENDULUM, 100)
    agent.learner.settings = replace(agent.settings, gamma=0, length_scale=1e-3)
    agent.learn(2000)
    assert agent.history.returns[-4:].min() < -900  # the explorer is ruined
    assert score(agent, PENDULUM, 100) > 1.2 * good


def test_a_proven_policy_returns_when_a_flattered_one_fails_its_checks():
    learner = small(Puck(), rng=0).learn(750).learner
    replay = Replay.of(learner.buffer, learner.bounds)
    simulator = learner.state.model.simulator(replay, learner.settings)
    idle, flattered = small(Puck()).policy.function, learner.state.policy
    returns = {0: {0: -4.0, 25: -4.0}}
    experience = learner.experience()._replace(evaluation_returns=returns, evaluating=None)
    candidates = Candidates({0: idle}, model_bias=20, judged_at=50)
    candidates = candidates.challenged(flattered, replay, simulator, experience)
    assert candidates.policy is flattered
    returns[candidates.next_to_evaluate(returns)] = {50: -500.0, 75: -500.0}
    assert candidates.challenged(flattered, replay, simulator, experience).policy is idle


@pytest.mark.parametrize("reward", [-10_000, 10_000])
def test_a_glitch_during_a_check_does_not_decide_the_champion(reward):
    agent = small(Faulty(gymnasium.make(PENDULUM), 500, reward=reward), rng=0).learn(1000)
    assert agent.learner.collector.evaluation_steps == 200  # the third episode
    assert np.abs(agent.history.updates["champion"]).max() < 1500


def test_the_model_predicts_new_steps_within_its_stated_errors():
    model, env = pendulum_agent().model, gymnasium.make(PENDULUM)
    env.action_space.seed(0)
    steps = []
    for seed in range(300):
        observation, action = env.reset(seed=seed)[0], env.action_space.sample()
        steps.append((observation, action, *env.step(action)[:2]))
    observations, actions, reached, paid = map(np.array, zip(*steps, strict=True))
    states, rewards, spreads, reward_spreads = model.predict(observations, actions, return_std=True)
    assert np.abs(states - reached).mean() < 0.02 * np.abs(reached - observations).mean()
    assert np.abs(rewards - paid).mean() < 0.05 * paid.std()
    assert (np.abs(states - reached) < 3 * spreads).mean() > 0.9
    assert (np.abs(rewards - paid) < 3 * reward_spreads).mean() > 0.8
    assert (spreads >= model.errors).all() and (reward_spreads >= model.reward_error).all()
    far = model.predict([5.0, 5.0, 50.0], [0.0], return_std=True)[2]
    assert (far > 10 * np.median(spreads, axis=0)).all()
    for one, many in zip(
        model.predict(observations[7], actions[7]), (states, rewards), strict=True
    ):
        assert_allclose(one, many[7], atol=1e-6)
        assert np.shape(one) == many.shape[1:]


def test_jumps_do_not_spoil_the_model():
    model = small(Puck(jumps=0.03), rng=0).learn(1500).model
    states, actions = np.split(np.random.default_rng(0).uniform(-0.3, 0.3, (200, 3)), [2], axis=1)
    assert np.abs(model.predict(states, actions)[0] - Puck.move(states, actions)).mean() < 0.003


def test_the_model_knows_endings_and_discrete_actions():
    model = small("CartPole-v1", rng=0).learn(750).model
    upright, falling = [0, 0, 0, 0], [0, -1, 0.2, 2]
    assert_allclose(model.ending_chances([upright, falling], [1, 1]), [0, 1], atol=0.1)
    assert_allclose(model.predict([upright] * 2, [0, 1])[0][:, 1], [-0.195, 0.195], atol=0.01)
    for actions, message in [
        ([0, 2], "must be in"),
        ([0], "each of the 2"),
        ([0, np.nan], "actions"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict([upright] * 2, actions)


def test_a_min_size_that_cannot_fit_in_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="min_size=1000000"):
        klrl.GPDyna(PENDULUM, min_size=10**6, max_size=10**6)
    assert klrl.GPDyna(PENDULUM, max_size=10**6).settings.max_size == 10**6


def test_there_is_no_model_before_the_first_update():
    with pytest.raises(RuntimeError, match="after 50 steps"):
        _ = klrl.GPDyna(PENDULUM).model


@pytest.mark.parametrize(
    "units",
    [
        {"scale": np.array([1e-3, 1e3])},
        {"shift": np.array([1e4, -50])},
        {"reward": 1e-8},
        {"reward": 1e8},
        {"force": 1e3},
    ],
    ids=str,
)
def test_units_change_nothing(units):
    plain, other = (tiny(env, rng=0).learn(200) for env in (Puck(), Puck(**units)))
    assert_allclose(
        other.history.returns / units.get("reward", 1), plain.history.returns, rtol=0.01
    )


def test_actions_need_bounds_or_a_baseline():
    unbounded = Puck(bound=np.inf)
    with pytest.raises(ValueError, match="finite low and high"):
        small(unbounded).learn(10)
    assert small(unbounded, baseline=lambda o: -o[:1]).learn(25).num_timesteps == 25
    assert default_agent(unbounded) is klrl.KernelPG


def test_rewards_may_be_too_small_to_square():
    agent = small(Puck(reward=1e-200), rng=0).learn(500)
    assert score(agent, Puck()) > 0.3 * score(small(Puck()), Puck())


def test_an_angle_may_wrap_round():
    space = Box(-np.inf, np.inf, (2,), np.float64)
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.make(PENDULUM), lambda o: np.array([np.arctan2(o[1], o[0]), o[2]], float), space
    )
    agent = small(env, rng=0).learn(750)
    assert_allclose(agent.learner.state.model.periods, [2 * np.pi, 0], atol=0.02)
    assert agent.model.predict([3.1, 4.0], [0.0])[0][0] == pytest.approx(3.3 - 2 * np.pi, abs=0.03)
    assert not pendulum_agent().learner.state.model.periods.any()


class WornPuck(Puck):
    """Its force falls by `loss` over 1,000 steps. The last observed value counts them."""

    def __init__(self, loss):
        super().__init__()
        self.observation_space, self.loss, self.age = Box(-9, 9, (3,), np.float64), loss, 0.0

    def reset(self, **options):
        return np.r_[super().reset(**options)[0], self.age], {}

    def step(self, action):
        self.age += 0.001
        observation, *rest = super().step(action * (1 - self.loss * self.age))
        return np.r_[observation, self.age], *rest


@pytest.mark.parametrize("loss", [0, 0.7])
def test_a_rising_observation_is_used_only_if_it_predicts(loss):
    model = small(WornPuck(loss), sweeps=1, rng=0).learn(1000).model
    new, old = model.predict([[0, 0, 0.1], [0, 0, 0.95]], [[0.5], [0.5]])[0][:, 1]
    assert_allclose([new, old], 0.2 * np.tanh(0.5 - loss * np.array([0.05, 0.475])), atol=0.015)
    assert (new == old) == (loss == 0)


FAULTS = faults(late_reading_at=900, reward_at=700)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("env_id", "least"), [(PENDULUM, -220), ("CartPole-v1", 400)], ids=["pendulum", "pole"]
)
@pytest.mark.slow
def test_a_fault_does_not_stop_learning(env_id, least, fault):
    judge = gymnasium.make(env_id)
    judge = Timestamped(judge, now=2e9) if fault == "timestamp" else judge
    assert median_score(lambda: FAULTS[fault](gymnasium.make(env_id)), judge, 2000) > least


def test_noise_in_the_rewards_does_not_scale_the_bonus(rng):
    learner = tiny("CartPole-v1", rng=0).learn(400).learner
    clean = Replay.of(learner.buffer, learner.bounds)
    noise = rng.normal(0, 2, len(clean))
    noisy = replace(clean, rewards=clean.rewards + noise)
    assert 0 < noisy.reward_deviation < 3 * clean.reward_deviation < 1
    smooth = replace(clean, rewards=clean.rewards + np.sort(noise))
    assert smooth.reward_deviation > 1.5


def test_several_actions_at_once():
    untrained = score(small(Mixer(6)), Mixer(6), 5)
    assert score(small(Mixer(6), rng=0).learn(2000), Mixer(6), 5) > 0.15 * untrained


@pytest.mark.slow
def test_a_cost_of_acting_does_not_end_the_search():
    car = "MountainCarContinuous-v0"
    assert np.median([score(small(car, rng=seed).learn(4000), car, 3) for seed in range(3)]) > 85


class Ledge(gymnasium.Env):
    """The best action, 3, is legal only left of 0.5; then comes 2. Each episode is one step."""

    observation_space, action_space = Box(0, 1, (1,), np.float64), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.random(1)
        return self.x, {}

    def action_masks(self):
        return np.array([True, self.x[0] > 0.2, True, self.x[0] < 0.5])

    def step(self, action):
        assert self.action_masks()[action]
        return self.x, float(action), True, False, {}


def test_masks_hold_in_fact_and_in_the_model():
    agent = tiny(Ledge(), rng=0).learn(400)
    masks = [[1, 1, 1, 1], [1, 1, 1, 0]]
    assert agent.predict([[0.3], [0.8]], deterministic=True, action_masks=masks)[0].tolist() == [
        3,
        2,
    ]
    learner = agent.learner
    world = learner.world(learner.state, learner.experience(), np.random.default_rng(0))
    imagined = imagined_score(learner.state.policy, world.replay, world.simulator)
    assert imagined == pytest.approx(2.5, abs=0.2)


@pytest.mark.parametrize("env", [PENDULUM, "CartPole-v1"])
def test_copies_split_runs_and_threads_give_the_same_numbers(env, tmp_path):
    with threads(1):
        half = small(env, rng=3).learn(600)
    with threads(3):
        whole = small(env, rng=3).learn(half.num_timesteps + 500, lambda agent: None)
    for copy in [*copies_of(half, tmp_path, env=env), half]:
        assert_same_state(copy.learn(500), whole)


@pytest.mark.parametrize("after", [0.1, 0.35])
def test_ctrl_c_leaves_an_agent_that_goes_on(tmp_path, after):
    agent = small(CAR, rng=0)
    with ctrl_c(after):
        agent.learn(10**9)
    copy = copies_of(agent, tmp_path, env=CAR)[0]
    assert agent.learner.buffer.added in (agent.num_timesteps, agent.num_timesteps - 1)
    assert_same_state(agent.learn(300), copy.learn(300))


def test_it_learns_on_after_the_buffer_forgets():
    agent = small(Puck(), buffer_size=400, rng=0).learn(1500)
    assert agent.learner.buffer.size <= 400
    assert score(agent, Puck()) > 0.3 * score(small(Puck()), Puck())


class Still(gymnasium.Env):
    observation_space = Box(-1, 1, (2,), np.float64)

    def __init__(self, actions, ends=False):
        self.action_space, self.ends = actions, ends

    def reset(self, *, seed=None, options=None):
        return np.zeros(2), {}

    def step(self, action):
        return np.zeros(2), float(np.sum(action)), self.ends, False, {}


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("actions", [Box(-1, 1, (2,)), MultiDiscrete([2, 2])], ids=str)
def test_a_bandit_has_no_state_to_learn_from(actions, ends):
    agent = tiny(Still(actions, ends), rng=0).learn(300)
    assert_allclose(agent.predict([0, 0], deterministic=True)[0], [1, 1], atol=0.05)


def test_the_default_agent_follows_the_spaces():
    crowded = Still(Discrete(65))
    with pytest.raises(ValueError, match="limit is 64; use GPFittedQ"):
        klrl.GPDyna(crowded)
    envs = [*map(gymnasium.make, ["Pendulum-v1", "CartPole-v1", "Blackjack-v1"]), crowded]
    assert [*map(default_agent, envs)] == [klrl.GPDyna] * 2 + [klrl.GPFittedQ] * 2
    assert default_agent(Mixer(50)) is klrl.KernelPG
