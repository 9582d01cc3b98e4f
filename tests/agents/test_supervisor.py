"""The supervisor's rules, around a learner whose candidates and model are given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import klrl
from klrl.agents.supervision.alarms import Alarms
from klrl.agents.supervision.pairing import Scenarios, compare, compare_unpaired
from klrl.agents.supervision.review import Entrant
from klrl.agents.supervision.stretches import rows_of
from real_plants import log_of, operate
from scripted import Heater, HeaterModel, ScriptedAgent, feedforward, proportional

pytestmark = pytest.mark.portable

SEEDS = range(3)


def logged(policy, controller=feedforward, seed=0, **options):
    agent = ScriptedAgent(policy, rng=seed, **options)
    return agent.add_transitions(*log_of(controller, Heater(), 2000, 100 * seed)).improve()


def in_control(seed=0, **options):
    agent = logged(proportional(4), seed=seed, **options)
    operate(agent, Heater(), 1600, 1000 + 100 * seed)
    return agent


def on_trial(policy, seed=0, **options):
    """As if a wrong model had chosen it."""
    agent = logged(proportional(0), seed=seed, **options)
    agent.supervisor.trials, agent.supervisor.challenger = 1, Entrant(1, policy)
    return agent


def steps_as(agent, role):
    return sum(each.length for each in agent.supervisor.stretches if each.role == role)


def cost(controller, env):
    return -klrl.evaluate(controller, env, 5, rng=1).mean


@pytest.mark.parametrize("seed", SEEDS)
def test_a_better_policy_takes_over_after_a_trial_and_not_before(seed):
    agent = logged(proportional(4), seed=seed)
    assert agent.status.predicted_ratio < 0.5 and "Dither" in agent.status.reason
    operate(agent, Heater(), 800, 1000)
    assert agent.defers and agent.status.phase == "trial" and "trial 1" in str(agent.status)
    assert cost(agent, Heater()) == cost(feedforward, Heater())
    with pytest.raises(RuntimeError, match="no policy has won a trial"):
        _ = agent.policy
    assert agent.candidate.is_unproven

    operate(agent, Heater(), 800, 2000)
    assert not agent.defers and not agent.policy.is_unproven
    assert steps_as(agent, "trial") >= 750
    truth = cost(agent.policy, Heater()) / cost(feedforward, Heater())
    assert agent.status.ratio == pytest.approx(truth, rel=0.3)


def test_a_dithered_log_alone_approves_nothing():
    rng = np.random.default_rng(0)
    agent = logged(proportional(4), lambda observation: observation[1:] + rng.normal(0, 0.5))
    assert agent.log_report.shows_action_effects and agent.defers
    assert "must first be measured" in agent.status.reason


def test_a_log_counts_as_the_baselines_only_if_that_reproduces_it():
    assert logged(proportional(4)).supervisor.baseline_steps == 2000
    agent = logged(proportional(4), lambda observation: 0.5 * observation[1:])
    assert agent.supervisor.baseline_steps == 0
    paid, _ = operate(agent, Heater(), 400, 1000)
    assert paid == pytest.approx(log_of(feedforward, Heater(), 400, 1000)[2].sum())


class Flatterer(HeaterModel):
    """It believes that the actions do nothing, and that large ones are dear."""

    def __init__(self):
        super().__init__(gain=0.0)

    def payoffs(self, states, actions, next_states):
        rewards, endings = super().payoffs(states, actions, next_states)
        return rewards - 10 * np.square(actions[:, 0]), endings


@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_that_flatters_a_worse_policy_cannot_approve_it(seed):
    agent = on_trial(proportional(-0.3), seed, model=Flatterer(), budget=5)
    for shift in range(8):
        operate(agent, Heater(), 200, 1000 + shift)
        assert agent.defers
    assert agent.supervisor.failed


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("policy", "sign", "most_steps"),
    [
        (proportional(19), "oscillated", 40),
        (proportional(0, bias=0.8), "cost", 150),
        (proportional(0, bias=9), "range|cost", 10),
    ],
)
def test_a_trial_stops_at_the_first_sign_of_harm(policy, sign, most_steps, seed):
    agent = on_trial(policy, seed)
    operate(agent, Heater(), 200, 1000 + seed)
    assert any(word in agent.status.last_event for word in sign.split("|"))
    assert agent.status.phase == "baseline" and 0 < steps_as(agent, "trial") <= most_steps


def test_a_rare_large_penalty_counts_in_full():
    agent = on_trial(proportional(4))
    operate(agent, Heater(penalty_at=700), 800, 1000)
    assert agent.defers and "stopped" in agent.status.last_event


def test_steps_that_an_operator_overrides_prove_nothing():
    agent, env, good = on_trial(proportional(0, bias=3)), Heater(), proportional(4).function
    for shift in range(8):
        observation, _ = env.reset(seed=shift)
        for step in range(200):
            agent.act(observation)
            applied = good.at(observation).clip(-9, 9)
            observation, reward, *_ = env.step(applied)
            agent.observe(reward, observation, truncated=step == 199, action=applied)
            agent.improve()
    assert agent.defers and "without a clear win" in agent.status.last_event


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fallback_latches_long_after_the_baselines_steps_have_left_the_buffer(seed):
    agent = in_control(seed)
    operate(agent, Heater(), 3000, 5000)
    assert not agent.defers and agent.supervisor.baseline_steps == 0

    changed = Heater(gain=4.5)  # the policy now rings
    operate(agent, changed, 200, 6000)
    assert agent.defers and "went back" in agent.status.last_event
    before = steps_as(agent, "policy")
    for shift in range(10):
        operate(agent, changed, 200, 7000 + shift)
        assert agent.defers or agent.status.trials > 1
    assert steps_as(agent, "policy") <= before


def test_a_slow_loss_is_caught_by_the_comparison():
    agent = in_control()
    agent.supervisor.incumbent = Entrant(9, proportional(-0.1))
    operate(agent, Heater(), 1000, 5000)
    assert not agent.supervisor.incumbent or agent.supervisor.incumbent.trial != 9


def test_outside_its_range_the_baseline_acts():
    agent, far = in_control(), Heater(setpoint=3.0)
    assert agent.policy.in_range([[0, 1], [0, 3]]).tolist() == [True, False]
    assert cost(agent, far) == cost(feedforward, far) != cost(agent.policy, far)
    assert agent.act([0.0, 3.0]) == [3.0] and not agent.defers
    assert cost(agent, Heater()) == pytest.approx(cost(agent.policy, Heater()))


def test_a_policy_that_lets_the_plant_out_of_its_range_loses_control():
    agent = in_control()
    for observation in ([0.0, 1.0], [0.0, 3.0], [3.0, 3.0], [3.0, 1.0]):  # the setpoint's doing
        agent.act(observation), agent.observe(0, observation)
    agent.observe(0, agent.act([0.0, 1.0]) * [0, 0], truncated=True)
    assert not agent.defers
    agent.act([0.0, 1.0]), agent.observe(0, [3.0, 1.0]), agent.act([3.0, 1.0])
    assert agent.defers and "range" in agent.status.last_event


def test_a_winner_can_wait_for_approval():
    agent = in_control(require_approval=True)
    assert agent.defers and agent.status.phase == "approval" and agent.policy.in_range([0, 0])
    assert agent.act([0.0, 1.0]) == [1.0]
    agent.approve()
    assert not agent.defers
    with pytest.raises(RuntimeError, match="no policy is waiting"):
        agent.approve()
    agent.hand_back()
    assert agent.defers and "the user" in agent.status.last_event


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("budget", [0, 0.1, 0.5])
def test_dither_keeps_to_its_budget(budget, seed):
    agent = logged(proportional(0), seed=seed, budget=budget, dither=1)
    paid, _ = operate(agent, Heater(), 3000, 1000)
    excess = paid / log_of(feedforward, Heater(), 3000, 1000)[2].sum() - 1
    assert excess <= 1.5 * budget + 1e-9 and (steps_as(agent, "dither") > 0) == (budget > 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_dither_keeps_to_its_budget_where_even_a_little_is_dear(seed):
    def sensitive():
        """Any departure from the baseline's action is charged for."""
        env, step = Heater(), Heater.step

        def charged(action):
            charge = 1e4 * (action[0] - env.setpoint) ** 2
            observation, reward, *rest = step(env, action)
            return observation, reward - charge, *rest

        env.step = charged
        return env

    paid, _ = operate(logged(proportional(0), seed=seed), sensitive(), 6000, 1000)
    assert paid > 1.6 * log_of(feedforward, sensitive(), 6000, 1000)[2].sum()


def test_an_exact_model_relives_what_another_controller_would_have_cost():
    agent, other = logged(proportional(0)), proportional(4)
    replay, supervisor = agent.learner.replay(agent.learner.experience()), agent.supervisor
    rows = [rows_of(each, replay.first_step) for each in supervisor.stretches]
    bounds = agent.learner.recorder.bounds
    scenarios = Scenarios(rows, replay, HeaterModel(), supervisor.reference, bounds)
    assert_allclose(scenarios.costs(proportional(0)), scenarios.real_costs(replay.rewards))

    rewards = log_of(lambda seen: other.function.at(seen).clip(-9, 9), Heater(), 2000, 0)[2]
    truth = (supervisor.reference.best_reward - rewards).clip(min=0).reshape(-1, 100).mean(axis=1)
    assert_allclose(scenarios.costs(other), truth, atol=1e-9)


def test_both_comparisons_keep_their_stated_risk(rng):
    """For a policy as good as the baseline, on blocks whose costs differ tenfold."""
    paired = unpaired = 0
    for _ in range(1000):
        demand, usual_demand = rng.exponential(size=8), rng.exponential(size=40)
        costs, usual = (each * rng.lognormal(0, 0.3, len(each)) for each in (demand, usual_demand))
        paired += compare(costs, demand * rng.lognormal(0, 0.3, 8), 0.05).upper_bound < 1
        ratio, error = compare_unpaired(costs, demand, usual, usual_demand)
        unpaired += ratio * np.exp(error) < 1
    assert paired < 50 and unpaired < 200


def test_a_clone_that_goes_wrong_on_a_trials_setpoints_cannot_flatter_it(rng):
    usual = rng.exponential(size=20)
    costs, demand = 1.5 * rng.permutation(usual)[:10] + 0.5, 300 * rng.exponential(size=10)
    assert compare_unpaired(costs, demand, usual, usual).ratio == costs.mean() / usual.mean()


def test_after_two_failed_trials_the_next_waits_for_savings():
    supervisor = logged(proportional(4)).supervisor
    supervisor.failed, supervisor.credit = [proportional(20), proportional(30)], 100.0
    assert "must first save" in supervisor.why_no_trial()
    supervisor.credit = 300.0
    assert "must first save" not in supervisor.why_no_trial()


def test_a_clone_that_acts_for_a_log_keeps_its_rare_override():
    def controller(observation):
        return [3 * observation[1] - 2 * observation[0] - 4 * max(observation[0] - 0.7, 0)]

    agent = ScriptedAgent(proportional(4), baseline=None)
    agent.add_transitions(*log_of(controller, Heater(), 2000, 0)).improve()
    hot = np.array([0.78, 0.95])
    assert agent.supervisor.clone.output_at(hot) == pytest.approx(controller(hot), abs=0.15)


def test_a_linear_baseline_is_cloned_exactly_even_at_new_setpoints():
    def controller(observation):
        return [3 * observation[1] - 2 * observation[0]]

    agent = ScriptedAgent(proportional(4), baseline=controller)
    agent.add_transitions(*log_of(controller, Heater(), 600, 0)).improve()
    assert agent.supervisor.clone.output_at(np.array([-5.0, 7.0])) == pytest.approx(31, abs=0.01)


def test_swings_are_reversals_past_an_amplitude():
    def count(actions):
        alarms = Alarms()
        return max(alarms.add_action(np.array([each]), np.ones(1)) for each in actions)

    times = np.arange(100)
    assert count(times) <= 1 and count(0.4 * np.sin(times)) == 0
    assert 15 < count(np.sin(times)) < 100 / np.pi
