import json

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from klrl.cli.app import main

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
