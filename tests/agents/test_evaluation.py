import json
import threading

import gymnasium
import joblib
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from klrl.cli.app import main
from klrl.envs.pendulum import PendulumEnv

pytestmark = pytest.mark.portable

ENV = "klrl.envs:klrl/Pendulum-v0"


@pytest.fixture(scope="module")
def agent():
    return klrl.KernelPG(ENV, rng=0).learn(6000)


def test_the_native_loop_equals_predict_on_gymnasiums_environment(agent):
    class Foreign:
        predict = agent.predict

    native, foreign = (
        klrl.evaluate(agent, ENV, 4, rng=1),
        klrl.evaluate(Foreign(), "Pendulum-v1", 4, rng=1),
    )
    assert_allclose(native.returns, foreign.returns, rtol=1e-2)
    assert native.stderr == pytest.approx(np.std(native.returns, ddof=1) / 2)
    assert agent.num_timesteps == 6000


def test_workers_do_not_change_the_returns(agent):
    with joblib.parallel_config(backend="threading"):
        shared = klrl.evaluate(agent, "Pendulum-v1", 5, rng=1, n_jobs=3)
    assert_array_equal(shared.returns, klrl.evaluate(agent, "Pendulum-v1", 5, rng=1).returns)


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "loky"])
def test_every_backend_scores_the_same_subclass(agent, backend):
    class WithBonus(PendulumEnv):
        def __init__(self, bonus=0.0):
            super().__init__()
            self.bonus = bonus

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + self.bonus, *rest

    env = wrappers.TimeLimit(WithBonus(10.0), 20)
    for policy in (agent, lambda observation: -observation[2]):
        serial = klrl.evaluate(policy, env, 3, rng=1)
        with joblib.parallel_config(backend=backend):
            assert_array_equal(
                klrl.evaluate(policy, env, 3, rng=1, n_jobs=2).returns, serial.returns
            )
        assert serial.mean > 0


def test_a_callback_can_evaluate_in_threads():
    scores = []
    with joblib.parallel_config(backend="threading"):
        learner = klrl.KernelPG(ENV, rng=0)
        learner.learn(200, lambda _: scores.append(klrl.evaluate(learner, ENV, 2, rng=0, n_jobs=2)))
    assert scores[-1].mean == klrl.evaluate(learner, ENV, 2, rng=0).mean


class Counter(gymnasium.Env):
    """Pays the action's number for `length` steps. Action 2 is illegal on even steps."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), {0: 0, 1: 1, 2: 2}[action], self.steps == self.length, False, {}

    def action_masks(self):
        return [True, True, self.steps % 2 == 1]


def test_a_recurrent_policy_gets_its_state_and_the_starts():
    calls = []

    class Recurrent:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            calls.append((state, episode_start.tolist(), deterministic))
            return np.array(1), (state or 0) + 1

    assert klrl.evaluate(Recurrent(), Counter(2), 2).returns.tolist() == [2, 2]
    assert calls == [(None, [True], True), (1, [False], True)] * 2


def test_masks_go_to_whatever_takes_them():
    def highest(observation, action_masks):
        return np.flatnonzero(action_masks)[-1:]

    class Maskable:
        def predict(self, observation, **options):
            return highest(observation, options["action_masks"]), None

    for policy in (highest, Maskable(), Maskable().predict):
        assert klrl.evaluate(policy, Counter(4), 1).mean == 6


@pytest.mark.parametrize("action", [2, 2.0, np.array(2), np.int8([2])], ids=repr)
def test_an_action_in_any_form_reaches_frozen_lake(action):
    env = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
    assert klrl.evaluate(lambda observation: action, env, 2).mean == 1


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda observation: 1.5, "action 1.5, which is not in Discrete"),
        (lambda observation: -1, "action -1"),
        (lambda observation: (1, None), "action"),
        (type("Bare", (), {"predict": lambda self, x: np.ones(2)})(), r"return \(action, state"),
        ("policy", "agent must have a predict method, or be a function"),
    ],
)
def test_a_policy_that_breaks_the_contract_is_named(policy, message):
    with pytest.raises((ValueError, TypeError), match=message):
        klrl.evaluate(policy, Counter(2), 1)


def test_a_year_of_hours_is_scored_whole():
    class Paying(Counter):
        def step(self, action):
            return super().step(1)

    env = Paying(17_520)
    for policy in (klrl.GPFittedQ(env), lambda observation: 0):
        result = klrl.evaluate(policy, env, 1)
        assert (result.mean, result.cut) == (17_520, 0)


@pytest.mark.parametrize(("length", "cut"), [(9, 0), (10, 0), (11, 2)])
def test_only_episodes_that_had_not_ended_count_as_cut(length, cut):
    for env in (Counter(length), wrappers.TimeLimit(Counter(99), length)):
        for policy in (klrl.GPFittedQ(env), lambda observation: 1):
            assert klrl.evaluate(policy, env, 2, max_episode_steps=10).cut == cut
    native = gymnasium.make(ENV, max_episode_steps=length)
    assert klrl.evaluate(klrl.KernelPG(native), native, 2, max_episode_steps=10).cut == cut


def test_a_cut_at_the_default_limit_is_reported(agent, tmp_path, capsys):
    with pytest.warns(UserWarning, match="1 of 1 episodes had not ended after 200,000 steps"):
        assert "cut=1" in repr(klrl.evaluate(agent, PendulumEnv(), 1))
    agent.save(tmp_path / "model")
    endless = ["--env-arg", "max_episode_steps=-1", "--episodes", "1", "--json"]
    assert main(["evaluate", str(tmp_path / "model"), ENV, *endless]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["cut"] == 1 and "were cut" in printed.err


def test_workers_refuse_an_env_that_cannot_be_pickled():
    env = Counter(2)
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match="env cannot be pickled"):
        klrl.evaluate(lambda observation: 0, env, 2, n_jobs=2)


def test_the_command_writes_its_results_once(agent, tmp_path):
    agent.save(tmp_path / "model")
    command = ["evaluate", str(tmp_path / "model"), ENV, "--episodes", "3", "--out", str(tmp_path)]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 1, 0]
    written = json.loads((tmp_path / "evaluation.json").read_text())
    assert written["mean"] == klrl.evaluate(agent, ENV, 3, rng=0).mean


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((ENV, 0), "episodes"), (("CartPole-v1",), "env observes"), ((None,), "env must be")],
)
def test_mistakes_are_named(agent, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        klrl.evaluate(agent, *arguments)
