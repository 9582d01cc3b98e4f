"""`klrl train --seeds`, and the commands that read its folder."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import klrl
from klrl.agents.history import History
from klrl.cli import train
from klrl.cli.plot import learning_curves
from klrl.studies.report import new_figure

pytestmark = pytest.mark.portable

TRAIN = "train users_pole:Pole-v0 --agent fitted-q --episodes 2"


@pytest.fixture
def blank_curves(monkeypatch):
    """Drawing takes longer than these runs' training."""
    monkeypatch.setattr(train, "learning_curves", lambda *_, **__: new_figure()[0])
    monkeypatch.setattr(train, "write_figure", lambda path, _: path.write_bytes(b"curve"))


def tree(folder):
    paths = Path(folder).rglob("*")
    return {str(path.relative_to(folder)): path.is_dir() or path.read_bytes() for path in paths}


def interval(values):
    return stats.t.interval(0.95, len(values) - 1, np.mean(values, 0), stats.sem(values))


def test_each_seed_is_a_plain_run_and_the_others_read_them_all(run, blank_curves):
    results, out = run(f"{TRAIN} --steps 150 --seed 9 --seeds 3 --json"), "Pole-v0-fitted-q-seed9"
    out = f"results/{out}-seeds"
    alone = run(f"{TRAIN} --steps 150 --seed 10 --out alone --json")
    assert tree(f"{out}/seed-10") == tree("alone") and results["seeds"][1] == alone | {"seed": 10}
    scored = run(f"evaluate {out} --episodes 3 --json")
    for each in (results, scored):
        means = [seed["mean"] for seed in each["seeds"]]
        assert_allclose([each["low"], each["high"]], interval(means), rtol=1e-5)
        assert [seed["seed"] for seed in each["seeds"]] == [9, 10, 11]
    assert scored["seeds"][1]["mean"] == run("evaluate alone --episodes 3 --json")["mean"]
    assert f"[{scored['low']:.5g}, {scored['high']:.5g}]" in run(f"evaluate {out} --episodes 3")
    facts = run(f"info {out} --json")
    assert (facts["kind"], facts["seed"]) == ("GPFittedQ", [9, 10, 11])
    run(f"plot {out} alone --out both.svg")
    assert "mean of 3 seeds" in Path("both.svg").read_text()
    assert f"such as {out}/seed-9" in run(f"export {out}", fails=True)
    run(f"export {out}/seed-11")


def test_more_seeds_and_steps_go_on_and_fewer_are_refused(run, blank_curves):
    run(f"{TRAIN} --steps 100 --seeds 2 --out run")
    run(f"{TRAIN} --steps 200 --seeds 3 --out run")
    run(f"{TRAIN} --steps 200 --seeds 3 --out whole")
    for options, message in [
        ("--steps 200 --seeds 2", "more seeds"),
        ("--steps 50 --seeds 3", "longer run"),
        ("--steps 200", "different run"),
        ("--steps 200 --seeds 3 --seed 1", "different run"),
        ("--steps 50 --seeds 2 --agent-arg gamma=2 --overwrite", "gamma"),
    ]:
        assert message in run(f"{TRAIN} {options} --out run", fails=True)
    assert tree("run") == tree("whole")


def test_overwriting_leaves_nothing_of_the_old_run_but_the_users_files(run, blank_curves):
    for n, options in enumerate(["", "--seeds 3", "--seeds 2 --seed 1", ""]):
        run(f"{TRAIN} --steps {40 + n} {options} --out run --overwrite")
        run(f"{TRAIN} --steps {40 + n} {options} --out fresh{n}")
        mine = {"seed-2": True, "seed-2/notes.txt": b"mine"} if n > 1 else {}
        assert tree("run") == tree(f"fresh{n}") | mine
        if n == 1:
            Path("run/seed-2/notes.txt").write_text("mine")


def test_runs_that_only_look_like_seeds_are_left_alone(run, blank_curves):
    run(f"{TRAIN} --steps 40 --out run/seed-0")
    before = tree("run/seed-0")
    assert "already exists" in run(f"{TRAIN} --steps 40 --seeds 2 --out run", fails=True)
    for _ in range(2):
        run(f"{TRAIN} --steps 40 --out run --overwrite")
    assert tree("run/seed-0") == before


@pytest.mark.slow
def test_a_killed_replacement_goes_on_to_what_workers_give(run):
    command = f"{TRAIN} --steps 450 --seeds 2 --checkpoint-every 0 --out"
    run(f"{TRAIN} --steps 40 --seed 5 --out run")
    stopped = subprocess.run(
        [sys.executable, "-m", "klrl", *command.split(), "run", "--overwrite"],
        env=os.environ | {"POLE_SIGNAL": str(int(signal.SIGKILL))},
    )
    assert stopped.returncode == -signal.SIGKILL and klrl.load("run/model.klrl").seed == 5
    assert list(Path("run").rglob("seed-0/klrl-checkpoints/model.klrl"))
    run(f"{command} run")
    run(f"{command} whole --jobs 2")
    assert tree("run") == tree("whole")


def test_the_band_is_students_interval_where_all_seeds_have_a_curve():
    seeds = [History() for _ in range(3)]
    for history, level, first in zip(seeds, [1.0, 2.0, 6.0], [10, 20, 30], strict=True):
        history.add_episodes([first, first + 100], [level, level])
    corners = learning_curves({"run": seeds}).axes[0].collections[0].get_paths()[0].vertices
    low, high = interval([1, 2, 6])
    assert_allclose([corners.min(axis=0), corners.max(axis=0)], [[30, low], [110, high]], rtol=1e-5)
    assert not len(learning_curves({"run": [*seeds, History()]}).axes[0].lines[0].get_xdata())
