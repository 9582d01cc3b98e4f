import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import joblib
import numpy as np
import pytest

import klrl
from helpers import assert_same_state
from klrl.cli import train
from klrl.cli.plot import learning_curves
from klrl.cli.values import parse_values
from klrl.studies.folder_lock import owned

pytestmark = pytest.mark.portable

TRAIN = "train CartPole-v1 --episodes 2 --out run"


def contents(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.mark.slow
def test_train_leaves_what_the_library_would_and_the_others_read_it(run):
    results = run("train CartPole-v1 --steps 300 --seed 3 --episodes 4 --json")
    agent, out = klrl.GPDyna("CartPole-v1", rng=3).learn(300), "results/CartPole-v1-seed3"
    assert_same_state(klrl.load(f"{out}/model.klrl"), agent)
    history = np.loadtxt(f"{out}/history.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(history.T, [agent.history.timesteps, agent.history.returns])
    assert contents(out)["curve.png"].startswith(b"\x89PNG")
    assert results["mean"] == klrl.evaluate(agent, "CartPole-v1", 4, rng=3).mean
    for model in (out, f"{out}/model.klrl"):
        assert run(f"evaluate {model} --episodes 4 --seed 3 --json")["mean"] == results["mean"]
    assert run(f"info {out} --json")["steps"] == agent.num_timesteps
    assert "GPDyna" in run(f"info {out}")
    run(f"plot {out} {out}/model.klrl --out both.svg")
    assert b"<svg" in Path("both.svg").read_bytes()
    assert "already exists" in run(f"plot {out} --out both.svg", fails=True)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("Pendulum-v1 --env-arg g=3", "GPDyna"),
        ("Pendulum-v1 --agent kernel-pg", "KernelPG"),
        ("FrozenLake-v1", "GPFittedQ"),
        ("CartPole-v1 --agent gp-sarsa --agent-arg gamma=0.9", "GPSARSA"),
        ("FrozenLake-v1 --env-arg map_name=8x8 --agent rkrl-fitted-q", "RKRL"),
    ],
)
def test_each_kind_of_agent(run, arguments, kind):
    trained = run(f"train {arguments} --steps 100 --episodes 1 --out run --json")
    assert trained["agent"] == run("info run --json")["kind"] == kind
    assert run("evaluate run --episodes 1 --json")["mean"] == trained["mean"]


@pytest.mark.slow
def test_more_steps_go_on_and_other_runs_are_left_alone(run):
    run(f"{TRAIN} --steps 200")
    run(f"{TRAIN} --steps 500")
    assert_same_state(klrl.load("run/model.klrl"), klrl.GPDyna("CartPole-v1", rng=0).learn(500))
    before = contents("run")
    assert "longer run" in run(f"{TRAIN} --steps 100", fails=True)
    assert "different run" in run(f"{TRAIN} --steps 500 --seed 1", fails=True)
    assert "gamma" in run(f"{TRAIN} --agent-arg gamma=2 --overwrite", fails=True)
    run(f"{TRAIN} --steps 500")
    assert contents("run") == before
    run(f"{TRAIN} --steps 100 --seed 1 --overwrite")
    assert klrl.load("run/model.klrl").seed == 1


def test_a_run_goes_on_with_the_agent_that_it_began_with(run, monkeypatch):
    command = f"{TRAIN} --agent-arg optimism=0.3 --steps"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(train, "default_agent", lambda env: klrl.GPFittedQ)
        run(f"{command} 200")
    run(f"{command} 500")
    expected = klrl.GPFittedQ("CartPole-v1", optimism=0.3, rng=0).learn(500)
    assert_same_state(klrl.load("run/model.klrl"), expected)
    assert run(f"{TRAIN} --steps 100 --overwrite --json")["agent"] == "GPDyna"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_stopped_run_goes_on_with_the_same_numbers(run, how):
    command = "train users_pole:Pole-v0 --env-arg gravity=5 --steps 900 --episodes 2 --out"
    stopped = subprocess.run(
        [sys.executable, "-P", "-m", "klrl", *command.split(), "run", "--checkpoint-every", "0"],
        env=os.environ | {"POLE_SIGNAL": str(int(how))},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
    )
    assert stopped.returncode != 0 and b"Traceback" not in stopped.stderr
    assert 350 <= run("info run --json")["steps"] < 900
    run(f"{command} run")
    run(f"{command} whole")
    assert contents("run") == contents("whole")


def test_going_on_loads_the_model_once(run, monkeypatch):
    run(f"{TRAIN} --steps 30")
    loaded, load = [], klrl.load
    monkeypatch.setattr(klrl, "load", lambda *given: loaded.append(given[0]) or load(*given))
    run(f"{TRAIN} --steps 60")
    assert loaded == [Path("run/model.klrl")]


@pytest.mark.slow
def test_a_run_goes_on_after_a_full_disk(run, monkeypatch):
    writes = iter(range(5))

    def fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space" in run(f"{TRAIN} --steps 400 --checkpoint-every 0", fails=True)
    assert run("info run --json")["episodes"] == 4
    run(f"{TRAIN} --steps 400")
    assert_same_state(klrl.load("run/model.klrl"), klrl.GPDyna("CartPole-v1", rng=0).learn(400))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train CartPol-v1", "CartPole"),
        ("train missing:Pole-v0", "No module named 'missing'"),
        ("train CartPole-v1 --env-arg gravity", "name=value"),
        ("train CartPole-v1 --env-arg colour=red", "colour"),
        ("train CartPole-v1 --agent-arg colour=red", "colour"),
        ("train CartPole-v1 --steps 0", "--steps"),
        ("train CartPole-v1 --jobs 0", "jobs"),
        ("train CartPole-v1 --out users_pole.py", "users_pole.py"),
        ("train Pendulum-v1 --agent fitted-q", "KernelPG"),
        ("train users_pole:Pole-v0 --env-arg gravity=None", "the environment raised TypeError"),
        ("evaluate nothing", "does not exist"),
        ("evaluate users_pole.py", "not a klrl file"),
        ("evaluate agent.klrl", "give ENV_ID"),
        ("evaluate agent.klrl Acrobot-v1", "the model expects"),
        ("evaluate agent.klrl CartPole-v1 --task a", "only for skill libraries"),
        ("evaluate agent.klrl users_pole:Locked-v0 --jobs 2", "env cannot be pickled"),
        ("evaluate gp.klrl CartPole-v1", "does not act"),
        ("plot agent.klrl", "no training episodes"),
        ("info .", "does not exist"),
        ("train CartPole-v1 --seeds 0", "--seeds"),
        ("train CartPole-v1 --seeds 2 --agent-arg colour=red", "colour"),
        ("export gp.klrl", "does not act"),
        ("export agent.klrl policy.onnx", "named by --out"),
        ("export agent.klrl --out policy.py", ".c or .onnx"),
        ("export agent.klrl --tol -1", "--tol"),
        ("export agent.klrl Acrobot-v1 --max-size 3", "the model expects"),
        ("export agent.klrl CartPole-v1 --max-size 3 --episodes 1", "raise --episodes"),
        (
            "evaluate agent.klrl users_pole:Drawn-v0 --env-arg blank=1 --video",
            "klrl: --video needs",
        ),
        ("evaluate agent.klrl klrl/CartPoleSwingUp-v0 --video", "render mode 'rgb_array'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*RGB-array rendering")
def test_a_mistake_is_one_line(run, command, message):
    klrl.GPFittedQ("CartPole-v1").save("agent.klrl")
    klrl.OnlineGP(klrl.RBF()).save("gp.klrl")
    printed = run(command, fails=True)
    assert message in printed and printed.count("\n") == 1
    assert not list(Path().rglob("run.json"))  # so the corrected command is not another run
    assert not [*Path().glob("results/*"), *Path().glob("policy.*"), *Path().glob("episodes.*")]


def test_an_error_in_a_workers_environment_is_one_line(run):
    klrl.GPFittedQ("CartPole-v1").save("agent.klrl")
    with joblib.parallel_config(backend="multiprocessing"):
        printed = run("evaluate agent.klrl users_pole:Failing-v0 --jobs 2", fails=True)
    assert "no step" in printed and "users_pole.py:" in printed and printed.count("\n") == 1


def test_a_task_of_a_skill_library(run):
    library = klrl.LifelongPG(n_atoms=2, rng=0).learn("Pendulum-v1", 2000, task=7)
    library.save("run/library.klrl")
    library.export().save("skills.klrl")
    expected = klrl.evaluate(library.policy(7), "Pendulum-v1", 1, rng=0).mean
    for model in ("run", "skills.klrl"):
        assert run(f"info {model} --json")["tasks"] == [7]
        assert run(f"evaluate {model} Pendulum-v1 --task 7 --episodes 1 --json")["mean"] == expected
    assert "tasks: 7" in run("evaluate run Pendulum-v1", fails=True)


def test_info_on_the_installation(run):
    assert run("info --json") == klrl.build_info()


def test_values_are_literals_or_text():
    texts = {"a": "1e-3", "b": "false", "c": "8x8", "d": "[1, 2]", "e": "'3'", "f": ""}
    assert list(parse_values(texts, {}).values()) == [1e-3, False, "8x8", [1, 2], "3", ""]


def test_flags_and_counts_as_people_type_them(run):
    run("train FrozenLake-v1 --env-arg is_slippery=no --steps 1e2 --episodes 1 --out run")
    agent = klrl.GPFittedQ(gymnasium.make("FrozenLake-v1", is_slippery=False), rng=0).learn(100)
    assert_same_state(klrl.load("run/model.klrl"), agent)
    run("train CartPole-v1 --agent rkrl --agent-arg inherit=off --steps 50 --episodes 1 --out b")
    agent = klrl.RKRL("CartPole-v1", inherit=False, rng=0).learn(50)
    assert_same_state(klrl.load("b/model.klrl"), agent)


def test_json_is_clean_whatever_the_environment_prints(run, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = "train users_pole:Noisy-v0 --steps 30 --episodes 1 --json"
    done = subprocess.run([sys.executable, "-m", "klrl", *command.split()], capture_output=True)
    assert json.loads(done.stdout)["episodes"] == 1
    assert all(word in done.stderr for word in (b"Python", b"descriptor", b"libc", b"leaving"))


@pytest.mark.slow
def test_a_failed_overwrite_leaves_the_finished_run(run):
    command = "train Pendulum-v1 --steps 200 --episodes 1 --out run"
    run(command)
    before = contents("run")
    run(f"{command} --overwrite --env-arg g=9,8", fails=True)
    lifelong = "lifelong Pendulum-v1 --tasks 1 --steps 200 --episodes 1 --jobs 1 --out run"
    run(f"{lifelong} --overwrite --vary g=None,None", fails=True)
    assert contents("run") == before
    run(f"{lifelong} --overwrite --vary g=9:10")
    assert run("info run --json")["kind"] == "LifelongPG"


def test_a_folder_in_use_is_refused(run):
    with owned(Path("run")):
        assert "in use" in run(f"{TRAIN} --overwrite", fails=True)
    assert contents("run") == {}


def test_checkpoints_wait_a_while_for_an_episodes_end(monkeypatch):
    now, saved = [0.0], []
    monkeypatch.setattr(train.time, "monotonic", lambda: now[0])
    save_if_due = train._checkpointer(Path(), 5)
    calls = [(1, 1000, []), (6, 2000, []), (12, 4000, [3500]), (13, 4500, [3500, 4500])]
    for now[0], steps, ends in [*calls, (30, 5500, [4500]), (80, 6500, [4500])]:
        history = type("History", (list,), {"timesteps": ends})(ends)
        agent = SimpleNamespace(history=history, num_timesteps=steps)
        agent.save = lambda _, steps=steps: saved.append(steps)
        save_if_due(agent)
    assert saved == [2000, 4500, 6500]


def test_a_name_in_a_plot_stays_text(tmp_path):
    name = r"_$\nonsense{$"
    figure = learning_curves({name: klrl.GPFittedQ("CartPole-v1", rng=0).learn(30).history})
    figure.savefig(tmp_path / "curve.png")
    assert figure.legends[0].get_texts()[0].get_text() == name
