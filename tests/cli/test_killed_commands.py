"""`kill -9` in the middle of the commands that run many jobs."""

import json
import subprocess
import sys
import time

import pytest

from klrl.cli.app import main

pytestmark = pytest.mark.portable

STREAM = "lifelong klrl/Pendulum-v0 --agent kernel-pg --vary g=7:13 --tasks 12 --steps 3000"
FLEET = "lifelong klrl/Pendulum-v0 --vary g=7:13 --tasks 3 --steps 200 --episodes 2"


@pytest.mark.parametrize(
    ("command", "checkpoint"),
    [
        ("reproduce mountain-car --quick", "*RKRL*.klrl"),
        (f"{STREAM} --episodes 2", "library.klrl"),
        (FLEET, "library.klrl"),
    ],
)
@pytest.mark.slow
def test_the_same_command_goes_on_to_the_same_results(command, checkpoint, tmp_path):
    arguments = [*command.split(), "--jobs", "1", "--out"]
    cut, whole = tmp_path / "cut", tmp_path / "whole"
    with subprocess.Popen([sys.executable, "-m", "klrl", *arguments, cut]) as process:
        while process.poll() is None and not any(cut.glob(f"*/{checkpoint}")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -9 and not (cut / "results.json").exists()

    assert [main([*arguments, str(out)]) for out in (cut, whole)] == [0, 0]
    results = [json.loads((out / "results.json").read_text()) for out in (cut, whole)]
    assert results[0] == results[1]
    assert {path.name for path in cut.iterdir()} == {path.name for path in whole.iterdir()}
