from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import klrl
from exported import open_exported
from klrl.models.memory import Tap
from random_policies import random_policy

pytestmark = pytest.mark.portable


def as_function(path):
    exported = open_exported(Path(path))
    return lambda observation: exported(np.zeros(exported.memory_size), observation)[0]


def test_a_run_or_its_file_gives_what_the_library_writes(run):
    run("train CartPole-v1 --agent fitted-q --steps 300 --episodes 1 --out run")
    policy = klrl.load("run/model.klrl").policy
    assert "not pruned" in run("export run")
    assert Path("policy.c").read_bytes() == policy.export("library.c").path.read_bytes()
    assert "exists" in run("export run --masked", fails=True)
    run("export run --masked --overwrite")
    assert "klrl_act_masked" in Path("policy.c").read_text()
    assert run("export run/model.klrl --out a/b.onnx --json")["size"] == len(policy.points)
    assert Path("a/b.onnx").read_bytes() == policy.export("library.onnx").path.read_bytes()


def test_pruning_runs_the_environment_and_scores_the_file(run):
    run("train Pendulum-v1 --agent kernel-pg --steps 2000 --episodes 1 --out run")
    results = run("export run --max-size 8 --episodes 2 --json")
    assert results["size"] == 8 < results["original_size"]
    assert f"100 held-out observations, the action changed by {results['error']:.3g}" in run(
        "export run --max-size 8 --episodes 2 --out again"
    )
    for name, policy in [("original", klrl.load("run/model.klrl")), ("exported", None)]:
        played = klrl.evaluate(policy or as_function("policy.c"), "Pendulum-v1", 2, rng=0)
        assert_allclose(results[name]["returns"], played.returns, rtol=1e-4)


def test_a_policy_with_memory_is_pruned_with_or_without_an_environment(run):
    env = gymnasium.make("Pendulum-v1")
    random_policy(env, size=30, taps=[Tap("action", 0, 1)]).save("policy.klrl")
    alone = run("export policy.klrl --tol 0.1 --json")
    assert alone["size"] < 30 and 0 < alone["error"] <= 0.1 and "exported" not in alone
    seen = run("export policy.klrl Pendulum-v1 --tol 0.1 --episodes 2 --overwrite --json")
    assert seen["error"] <= 0.1 and "held-out" in seen["summary"]


def test_a_task_of_a_library(run):
    library = klrl.LifelongPG(n_atoms=2, rng=0).learn("Pendulum-v1", 1000, task=7)
    library.export().save("skills.klrl")
    assert "tasks: 7" in run("export skills.klrl", fails=True)
    run("export skills.klrl --task 7")
    expected, _ = library.export().policy(7).predict([0.6, 0.8, 1], deterministic=True)
    assert_allclose(as_function("policy.c")([0.6, 0.8, 1]), expected, rtol=1e-6)


def test_an_agent_with_nothing_to_export_is_one_line(run):
    klrl.GPSARSA("klrl/CaptureGo-v0").save("go.klrl")
    klrl.GPDyna("Pendulum-v1", baseline=lambda _: [0.0]).save("dyna.klrl")
    for model, cause in [("go.klrl", "afterstates"), ("dyna.klrl", "baseline")]:
        printed = run(f"export {model}", fails=True)
        assert cause in printed and printed.count("\n") == 1
    assert not Path("policy.c").exists()
