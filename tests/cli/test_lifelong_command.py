import json

import pytest

import klrl
from klrl.cli.app import main
from klrl.studies.streams import Protocol

pytestmark = pytest.mark.portable


PG = ["--agent", "kernel-pg"]


def lifelong(out, *options, env="klrl/Pendulum-v0"):
    small = ["--steps", "600", "--episodes", "2", "--jobs", "1", "--out", str(out)]
    return main(["lifelong", env, *small, *map(str, options)])


def results(out):
    return json.loads((out / "results.json").read_text())


@pytest.mark.slow
def test_a_new_library_shares_models_and_can_be_read(tmp_path, capsys):
    options = ["--vary", "g=7:13", "--vary", "torque_sign=-1,1", "--steps", 200]
    assert lifelong(tmp_path / "first", *options, "--tasks", 2) == 0
    assert "It most resembles" in capsys.readouterr().out
    assert results(tmp_path / "first")["resemblance"]["task-1"] == {"task-0": 1}
    plots = {path.stem for path in tmp_path.glob("first/*.png")}
    assert plots == {"first-episode", "curves", "codes", "policies"}

    options += ["--tasks", 1, "--library", tmp_path / "first/library.klrl"]
    assert lifelong(tmp_path / "second", *options, "--agent", "kernel-pg") != 0
    assert "is for gp-dyna" in capsys.readouterr().err
    assert lifelong(tmp_path / "second", *options) == 0
    library = klrl.load(tmp_path / "second/library.klrl")
    assert library.agent is klrl.GPDyna and len(library.codes) == 3


def test_a_library_of_policies_is_learned_and_then_extended(tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    assert (
        lifelong(first, "--vary", "g=7:13", "--tasks", 2, "--baselines", *PG, env="Pendulum-v1")
        == 0
    )
    assert "PG-ELLA" in capsys.readouterr().out
    assert all(7 <= task["g"] <= 13 for task in results(first)["params"].values())
    saved = (first / "library.klrl").read_bytes()

    options = ["--vary", "g=7:13", "--vary", "torque_sign=-1,1", "--env-arg", "mass=2"]
    assert lifelong(second, *options, "--tasks", 1, "--library", first / "library.klrl") == 0
    library = klrl.load(second / "library.klrl")
    assert (library.tasks, library.num_timesteps) == (["task-0", "task-1", "task-2"], 1800)
    assert results(second)["params"]["task-2"]["g"] != results(first)["params"]["task-0"]["g"]
    assert (first / "library.klrl").read_bytes() == saved
    assert {path.stem for path in second.glob("*.png")} == {"curves", "atoms", "codes"}


def test_a_stopped_run_goes_on_with_the_same_numbers(tmp_path, monkeypatch):
    options, learn, names = ["--vary", "g=7:13", "--tasks", 3], Protocol.learn, []

    def fail_once(self, learner, task, name, reference):
        names.append(name)
        if len(names) == 3:
            raise OSError(28, "No space left on device")
        return learn(self, learner, task, name, reference)

    assert lifelong(tmp_path / "whole", *options, *PG) == 0
    monkeypatch.setattr(Protocol, "learn", fail_once)
    assert lifelong(tmp_path / "cut", *options, *PG) == 1
    assert lifelong(tmp_path / "cut", *options) == 0  # with the agent that it began with
    assert names == ["task-0", "task-1", "task-2", "task-2"]
    assert results(tmp_path / "cut") == results(tmp_path / "whole")


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", ["--vary", "g"], "name=value"),
        ("Pendulum-v1", ["--vary", "g=7"], "LOW:HIGH"),
        ("Pendulum-v1", ["--vary", "g=13:7"], "high end"),
        ("Pendulum-v1", ["--vary", "g=a:b"], "low end"),
        ("Pendulum-v1", ["--vary", "colour=1:2"], "colour"),
        ("Pendulum-v1", ["--vary", "g=1:2", "--env-arg", "g=3"], "both"),
        ("Pendulum-v1", ["--vary", "g=1:2", "--library", __file__], "not a klrl file"),
        ("MountainCar-v0", ["--vary", "goal_velocity=0:0.01", *PG], "continuous"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_nothing(env, options, message, tmp_path, capsys):
    assert lifelong(tmp_path, *options, env=env) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == []
