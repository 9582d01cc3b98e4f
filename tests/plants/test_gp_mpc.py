"""GPMPC, on plants whose answers are known."""

import ctypes
import pickle
import subprocess

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import klrl
from exported import CompiledPolicy
from klrl.agents.supervision.alarms import Alarms
from klrl.cli.app import main
from process_controls import dithered_log, mean_cost, objective_of, pi
from process_plants import make
from real_plants import Predicting, log_of, operate, plant_named

pytestmark = pytest.mark.portable


class Oven(gymnasium.Env):
    """y′ = pole·y + (gain·(u + load) + draught)/10. It shows y, its setpoint and the draught."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(-3, 3, (1,), np.float32)

    def __init__(self, pole=0.9, gain=1.0, noise=0.003, setpoint=None, load=0.0, draughty=False):
        self.pole, self.gain, self.noise, self.load = pole, gain, noise, load
        self.fixed, self.draughty = setpoint, draughty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.y, self.steps = 0.0, 0
        self.setpoints = self.np_random.uniform(-1, 1, 12).repeat(25)
        self.draughts = self.draughty * self.np_random.uniform(-1, 1, 30).repeat(10)
        if self.fixed is not None:
            self.setpoints[:] = self.fixed
        return self._observation(), {}

    def step(self, action):
        heat = self.gain * (float(action[0]) + self.load) + self.draughts[self.steps]
        self.y, self.steps = self.pole * self.y + heat / 10, self.steps + 1
        reward = -((self.y - self.setpoints[self.steps - 1]) ** 2)
        return self._observation(), reward, False, self.steps == 200, {}

    def _observation(self):
        reading = self.y + self.noise * self.np_random.normal()
        return np.array([reading, self.setpoints[self.steps], self.draughts[self.steps]])

    def forecast(self):
        return np.c_[self.setpoints, self.draughts][self.steps + 1 : self.steps + 21]


def goal(**options):
    return klrl.Tracking(0, 1, **{"move_cost": 0.3, "measured": 2, **options})


def proportional(observation):
    return np.array([1.2 * (observation[1] - observation[0])])


def fitted(env, objective=None, seed=0, controller=proportional, **options):
    rng = np.random.default_rng(seed)
    log = log_of(lambda seen: (controller(seen) + rng.normal(0, 0.3)).clip(-3, 3), env, 800, seed)
    agent = klrl.GPMPC(env, objective=objective or goal(), rng=seed, **options)
    return agent.add_transitions(*log[:2], None, *log[3:]).improve()


def rollout(policy, env, seed=0, foresees=False):
    """Rows of the true output after each action, its setpoint, and the action."""
    (observation, _), state, rows = env.reset(seed=seed), None, []
    for _ in range(200):
        action, state = policy.predict(
            observation, state, forecast=env.forecast() if foresees else None
        )
        setpoint, (observation, *_) = observation[1], env.step(action)
        rows.append((env.y, setpoint, action[0]))
    return np.array(rows).T


def error_of(policy, env, **options):
    outputs, setpoints, _ = rollout(policy, env, **options)
    return np.square(outputs - setpoints).mean()


@pytest.fixture(scope="module")
def oven_agent():
    return fitted(Oven(draughty=True), goal(limits={0: (None, 0.8)}, max_move=1.0))


@pytest.mark.parametrize("name", ["quad-tank-nmp", "wood-berry", "ph", "dead-time", "noisy"])
def test_a_dithered_log_gives_a_controller_as_good_as_the_tuned_pi(name):
    env, seeds = make(name), range(1000, 1003)
    agent = klrl.GPMPC(env, objective=objective_of(env), baseline=pi(name, 0.5), rng=0)
    agent.add_transitions(*dithered_log(pi(name, 0.5), env, 2000, 0.05, seed=50)).improve()
    assert agent.defers
    assert agent.candidate.is_unproven
    assert mean_cost(agent.candidate, env, seeds) < 1.1 * mean_cost(pi(name), env, seeds)


@pytest.mark.parametrize("noise", [0, 0.003, 0.05])
@pytest.mark.parametrize("pole", [0.9, 1.0, 1.03])
def test_no_offset_is_left_under_a_load_and_a_gain_that_the_log_never_had(pole, noise):
    policy = fitted(Oven(pole, noise=noise)).candidate
    outputs, _, _ = rollout(policy, Oven(pole, 1.3, noise=0, setpoint=0.7, load=0.4))
    assert np.abs(outputs[-20:] - 0.7).max() < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_an_unstable_reactor_is_held(seed):
    plant = plant_named("reactor")
    env, baseline, rng = plant.make(), plant.baseline(), np.random.default_rng(seed)

    def dithered(observation):
        return (baseline(observation) + rng.normal()).clip(280, 320)

    dithered.reset = baseline.reset
    agent = klrl.GPMPC(env, objective=plant.objective, baseline=plant.baseline(), rng=seed)
    agent.add_transitions(*log_of(dithered, env, 2000, 100 * seed)).improve()
    ours, tuned = (
        klrl.evaluate(each, env, 8, rng=0) for each in (agent.candidate, Predicting(plant.tuned()))
    )
    assert np.median(ours.returns / tuned.returns) < 1.3


@pytest.mark.parametrize("seed", range(2))
def test_a_model_that_reverses_an_actions_effect_is_not_used_for_control(seed):
    class Humped(Oven):
        def step(self, action):
            return super().step(action + action**2)

    rng = np.random.default_rng(seed)
    log = log_of(lambda _: rng.uniform(-2, 2, 1), Humped(), 600, seed)
    agent = klrl.GPMPC(Humped(), objective=goal(), rng=seed).add_transitions(*log).improve()
    identified = klrl.identify(log[0][:, :1], log[1], np.arange(600) // 200)

    def rises_on_the_left(model, rest):
        low, high = (model.predict(rest, [action])[0][0] for action in (-1.8, -1.0))
        return high > low

    assert not rises_on_the_left(identified, [1.0])
    assert rises_on_the_left(agent.model, [1.0, 0, 0])


@pytest.mark.parametrize("noise", [0.003, 0.03])
def test_a_limit_is_kept_with_a_margin_that_grows_with_the_errors(noise):
    policy = fitted(Oven(noise=noise), goal(limits={0: (-0.5, 0.6)})).candidate
    outputs, _, _ = rollout(policy, Oven(noise=noise, setpoint=1.0))
    assert outputs.max() < 0.6
    assert 1.5 * noise < 0.6 - outputs[-100:].mean() < 8 * noise


def test_measured_disturbances_and_forecasts_each_help():
    env = Oven(draughty=True)
    policy = fitted(env, goal(move_cost=0.01)).candidate
    steady = Oven(draughty=True, setpoint=0.0)
    blind = fitted(Oven(), goal(move_cost=0.01)).candidate
    assert error_of(policy, steady) < 0.5 * error_of(blind, steady)
    assert error_of(policy, env, foresees=True) < 0.6 * error_of(policy, env)


@pytest.mark.parametrize("baseline", [None, proportional])
def test_every_move_is_within_bounds_and_max_move(baseline):
    env = Oven()
    agent = klrl.GPMPC(env, objective=goal(max_move=0.15), baseline=baseline, budget=5, rng=0)
    observation, _ = env.reset(seed=0)
    actions, phases = [], set()
    for step in range(1600):
        actions.append(agent.act(observation))
        env.steps = step % 199  # one long episode
        observation, *_ = env.step(actions[-1])
        agent.observe(None, observation)
        agent.improve()
        phases.add(agent.supervisor.acting[0] if baseline else None)
    assert baseline is None or {"dither", "trial"} <= phases
    assert 0.1499 < np.abs(np.diff(np.array(actions, float), axis=0)).max() <= 0.15
    assert np.abs(actions).max() <= 3


@pytest.mark.parametrize("seed", range(3))
def test_it_learns_from_nothing_and_follows_a_plant_that_changes(seed):
    agent = klrl.GPMPC(Oven(), objective=goal(), rng=seed).learn(1200)
    assert not agent.defers
    assert error_of(agent.policy, Oven()) < 0.06
    agent.set_env(Oven(gain=3.0))
    agent.learn(1000)
    assert agent.model.step_response(steps=1).gains[0, 0] == pytest.approx(0.3, rel=0.2)
    assert error_of(agent.policy, Oven(gain=3.0)) < 0.06


@pytest.mark.parametrize("seed", range(2))
def test_a_steady_plant_does_not_make_it_forget(seed):
    """At one setpoint and with no dither, new steps say nothing of what the action does."""
    agent = klrl.GPMPC(Oven(), objective=goal(), buffer_size=1000, rng=seed).learn(1000)
    observation, _ = (steady := Oven(setpoint=0.5)).reset(seed=0)
    for _ in range(2500):
        steady.steps = 0
        observation, *_ = steady.step(agent.act(observation))
        agent.observe(None, observation)
        agent.improve()
    assert error_of(agent.policy, Oven()) < 0.06


def test_it_takes_over_only_after_a_trial_and_a_new_objective_needs_a_new_one():
    plant = plant_named("lag")
    env = plant.make()
    agent = klrl.GPMPC(env, objective=plant.objective, baseline=plant.baseline(), rng=0)
    agent.add_transitions(*log_of(plant.baseline(), env, 2000, 0)).improve()
    with pytest.raises(RuntimeError, match="no policy has won"):
        _ = agent.policy
    operate(agent, env, 2500, 500)
    assert not agent.defers
    assert mean_cost(agent.policy, env) < 0.85 * mean_cost(plant.baseline(), env)
    assert mean_cost(agent, env) < 0.9 * mean_cost(plant.baseline(), env)

    brisk, steps = agent.policy, agent.num_timesteps
    agent.set_objective(klrl.Tracking(0, 1, scales=10, move_cost=100))
    assert agent.num_timesteps == steps
    assert agent.defers
    assert "the objective changed" in agent.status.last_event
    first_moves = [abs(each.predict([50, 58])[0] - 50) for each in (brisk, agent.candidate)]
    assert first_moves[1] < 0.3 * first_moves[0]


@pytest.mark.parametrize(
    ("limits", "steps", "may_experiment"),
    [(None, 2000, False), ({0: (10, 90)}, 2000, True), ({0: (10, 90)}, 600, False)],
)
def test_only_frequent_trips_at_a_stated_limit_leave_room_for_experiments(
    limits, steps, may_experiment
):
    plant = plant_named("surge-tank")
    env, objective = plant.make(), klrl.Tracking(0, 1, scales=283, move_cost=100, limits=limits)
    agent = klrl.GPMPC(env, objective=objective, baseline=plant.baseline(), rng=0)
    agent.add_transitions(*log_of(plant.baseline(), env, steps, 0)).improve()
    assert ("has tripped" not in agent.status.reason) == may_experiment
    if may_experiment:
        near, far = (np.array([level, 50, 50.0]) for level in (89, 50))
        assert agent.learner.is_near_limits(near)
        assert not agent.learner.is_near_limits(far)


def test_the_cost_alarm_allows_what_the_baseline_pays_for_a_large_step():
    plant = plant_named("lag")
    env = plant.make()
    agent = klrl.GPMPC(env, objective=plant.objective, baseline=plant.baseline(), rng=0)
    reference = (
        agent.add_transitions(*log_of(plant.baseline(), env, 3000, 0))
        .improve()
        .supervisor.reference
    )
    quiet = make("lag", setpoint=60, load=0, noise=0)  # a step of one scale, which is a demand of 1
    assert reference.cost_of_demand == pytest.approx(mean_cost(plant.baseline(), quiet), rel=0.3)
    alarms = Alarms()
    assert [alarms.add_cost(4, 10), alarms.add_cost(4), round(alarms.add_cost(4))] == [0, 0, 2]


def test_names_of_a_dict_space_and_frames_give_the_same_controller():
    env, rng = Oven(draughty=True), np.random.default_rng(0)
    observations, actions, _, reached, _, cut = log_of(lambda _: rng.uniform(-1, 1, 1), env, 400, 0)
    names = ["temperature", "wanted", "draught"]
    space = Dict({name: Box(-np.inf, np.inf, (1,), np.float64) for name in names})
    objective = klrl.Tracking("temperature", "wanted", move_cost=0.3, measured="draught")
    named = klrl.GPMPC.from_spaces(space, env.action_space, objective=objective, rng=0)
    before, after = (pd.DataFrame(each, columns=names) for each in (observations, reached))
    named.add_transitions(before, actions, None, after, truncated=cut).improve()
    plain = klrl.GPMPC(env, objective=goal(), rng=0)
    plain.add_transitions(observations, actions, None, reached, truncated=cut).improve()

    forecast = env.reset(seed=1) and env.forecast()
    seen = {name: [value] for name, value in zip(names, observations[5], strict=True)}
    plan = named.plan(seen, forecast=pd.DataFrame(forecast[:, ::-1], columns=names[:0:-1]))
    assert plan.output_names == ("temperature",)
    np.testing.assert_allclose(plan.actions, plain.plan(observations[5], forecast=forecast).actions)
    whole = np.c_[np.zeros(20), forecast]
    np.testing.assert_allclose(plan.actions, plain.plan(observations[5], forecast=whole).actions)


def test_a_plan_is_what_it_then_does(oven_agent, tmp_path):
    policy, env = oven_agent.candidate, Oven(noise=0, setpoint=1.0)
    plan = policy.plan(env.reset(seed=0)[0], last_action=[0.0])
    assert plan.actions[0] == pytest.approx(policy.predict([0, 1, 0], last_action=[0.0])[0])
    real = [(env.step(action), env.y)[1] for action in plan.actions]
    np.testing.assert_allclose(plan.outputs[1:, 0], real, atol=0.02)
    assert 0.75 < plan.outputs.max() < 0.8
    assert len(plan.plot(tmp_path / "plan.png").axes) == 2


def test_its_model_is_identifys_and_takes_measured_disturbances(oven_agent):
    rng = np.random.default_rng(5)
    observations, actions, *_ = log_of(lambda _: rng.uniform(-1, 1, 1), Oven(draughty=True), 100, 5)
    model = oven_agent.model
    assert type(model) is klrl.DynamicsModel
    path = model.simulate(observations[:10], actions, measured=observations[10:, 2])
    np.testing.assert_allclose(path[:, [0, 2]], observations[:, [0, 2]], atol=0.02)


def test_one_wild_reading_is_soon_forgotten(oven_agent):
    policy, env = oven_agent.candidate, Oven(setpoint=0.5)
    (observation, _), state, outputs = env.reset(seed=0), None, []
    for step in range(150):
        action, state = policy.predict(observation + 3e38 * (step == 50), state)
        observation, *_ = env.step(action)
        outputs.append(env.y)
    assert np.abs(np.array(outputs[110:]) - 0.5).max() < 0.05


def test_one_wild_reading_does_not_spend_the_budget_for_ever():
    agent = fitted(env := Oven(), baseline=proportional)
    operate(agent, env, 760, 0)
    assert agent.supervisor.acting[0] in ("dither", "trial")
    agent.act(np.zeros(3))
    agent.observe(None, np.array([3e38, 0, 0]))
    assert -5000 < agent.status.budget_left < 0


@pytest.mark.parametrize("name", ["oven", "ph"])
def test_the_exported_c_acts_as_predict(oven_agent, name, tmp_path):
    if name == "oven":
        policy, env = oven_agent.candidate, Oven(draughty=True)
    else:
        agent = klrl.GPMPC(env := make(name), objective=objective_of(env), rng=0)
        log = dithered_log(pi(name, 0.5), env, 1000, 0.1)
        policy = agent.add_transitions(*log).improve().candidate
    result = policy.export(tmp_path / "mpc.c")
    assert (result.size > 0) == (name == "ph")
    compiled = CompiledPolicy(result.path)
    assert "UNPROVEN" in compiled.description
    library, rng = compiled._library, np.random.default_rng(0)
    for knows_start in (False, True):
        (observation, _), state, memory = env.reset(seed=0), None, np.zeros(compiled.memory_size)
        applied = env.action_space.low / 2.0 + env.action_space.high / 2.0 if knows_start else None
        for step in range(120):
            if applied is not None:
                library.klrl_applied(memory.ctypes, np.array(applied, float).ctypes)
            forecast = env.forecast().copy() if name == "oven" and step % 2 else None
            expected, state = policy.predict(
                observation, state, forecast=forecast, last_action=applied
            )
            if forecast is None:
                action, memory = compiled(memory, observation)
            else:
                arguments = observation.ctypes, forecast.ctypes, ctypes.c_int(len(forecast))
                library.klrl_act_ahead(memory.ctypes, *arguments, action.ctypes)
            np.testing.assert_allclose(action, expected, atol=1e-5)
            assert library.klrl_in_range(observation.ctypes) == policy.in_range(observation)
            applied = action * rng.uniform(0.98, 1) if step % 3 == 0 else None
            observation, *_ = env.step(action if applied is None else applied)
        refused, unchanged = compiled(memory, observation * np.nan)
        assert np.isnan(refused).all()
        np.testing.assert_array_equal(unchanged, memory)


def test_two_exported_controllers_link_and_need_only_maths(oven_agent, tmp_path):
    source = oven_agent.candidate.export(tmp_path / "mpc.c").path
    for name in "ab":
        subprocess.run(
            ["cc", "-c", "-fPIC", f"-Dklrl_act={name}", source, "-o", tmp_path / f"{name}.o"],
            check=True,
        )
    subprocess.run(
        ["cc", "-shared", *tmp_path.glob("*.o"), "-o", tmp_path / "both.so", "-lm"], check=True
    )
    library = ctypes.CDLL(str(tmp_path / "both.so"))
    assert all(
        hasattr(library, f"{name}{suffix}")
        for name in "ab"
        for suffix in ("", "_ahead", "_applied", "_in_range")
    )
    assert [line for line in source.read_text().splitlines() if "#include" in line] == [
        "#include <math.h>"
    ]
    with pytest.raises(ValueError, match=r"must end in \.c"):
        oven_agent.candidate.export(tmp_path / "mpc.onnx")


def test_a_saved_agent_goes_on_as_it_would_have(tmp_path):
    env = Oven()
    agent = fitted(env, baseline=proportional)
    operate(agent, env, 830, 0)
    assert agent.status.trials
    agent.save(tmp_path / "agent.klrl")
    copies = (
        klrl.load(tmp_path / "agent.klrl", baseline=proportional),
        pickle.loads(pickle.dumps(agent)),
    )
    assert len({operate(each, Oven(), 300, 7) for each in (agent, *copies)}) == 1


def test_the_command_line_exports_and_evaluates(tmp_path, capsys):
    env_id = "klrl.envs:klrl/Tank-v0"
    objective = klrl.Tracking(0, 1, scales=0.5, move_cost=0.1)
    agent = klrl.GPMPC(env_id, objective=objective, rng=0).learn(400)
    agent.save(saved := tmp_path / "agent.klrl")
    assert main(["export", str(saved), "--out", str(tmp_path / "tank.c")]) == 0
    assert "klrl_applied" in (tmp_path / "tank.c").read_text()
    assert main(["evaluate", str(saved), env_id, "--episodes", "2", "--json"]) == 0
    assert '"mean"' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": []}, "outputs must name"),
        ({"outputs": 3}, "outputs names column 3"),
        ({"outputs": "y"}, "Only a Dict space has names"),
        ({"outputs": 0.5}, "outputs must be a whole number"),
        ({"setpoints": [1, 2]}, "a column for each of the 1 outputs"),
        ({"setpoints": 0}, "column 0 is named twice"),
        ({"scales": 0}, "scales must be positive"),
        ({"scales": [1, 2]}, "scales must have one value"),
        ({"move_cost": -1}, "move_cost must be at least 0"),
        ({"limits": {0: (2, 1)}}, "low end below its high one"),
        ({"limits": {0: 5}}, "must be a pair"),
        ({"limits": {1: (0, 1)}}, "no action can change"),
        ({"max_move": [1, 1]}, "max_move must have one value"),
    ],
)
def test_bad_objectives_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        klrl.GPMPC(Oven(), objective=klrl.Tracking(**{"outputs": 0, "setpoints": 1, **options}))


def test_bad_spaces_and_calls_are_refused(oven_agent):
    observed, acted = Oven.observation_space, Oven.action_space
    for spaces, message in [
        ((observed, Discrete(2)), "needs continuous actions"),
        ((observed, Box(-np.inf, np.inf, (1,))), "finite bounds"),
        ((Box(-1, 1, (20,)), acted), "the limits are 10 and 12"),
    ]:
        with pytest.raises(ValueError, match=message):
            klrl.GPMPC.from_spaces(*spaces, objective=goal())
    with pytest.raises(RuntimeError, match="until the first update"):
        _ = klrl.GPMPC(Oven(), objective=goal()).candidate
    for forecast in ([[1.0]], [[np.nan, 0]], {"other": [1.0]}):
        with pytest.raises(ValueError, match="forecast"):
            oven_agent.plan([0, 0, 0], forecast=forecast)
