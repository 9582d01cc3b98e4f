import json
import sys
from pathlib import Path

import pytest

from klrl.cli.app import main

USERS_MODULE = """
import atexit, ctypes, os, signal, threading
import gymnasium, numpy
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    steps = 0

    def __init__(self, gravity=9.8):
        super().__init__()
        self.gravity = gravity

    def step(self, action):
        self.steps += 1
        if self.steps == 400 and "POLE_SIGNAL" in os.environ:
            os.kill(os.getpid(), int(os.environ["POLE_SIGNAL"]))
        return super().step(action)

class Noisy(Pole):
    def __init__(self):
        super().__init__()
        print("from Python")
        os.write(1, b"from the descriptor")
        ctypes.CDLL(None).printf(b"from libc")
        atexit.register(print, "leaving")

class Locked(Pole):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

class Failing(Pole):
    def step(self, action):
        raise KeyError("no step")

class Drawn(Pole):
    def __init__(self, render_mode=None, blank=False, fps=50):
        super().__init__()
        self.metadata = self.metadata | {"render_fps": numpy.float32(fps)}
        self.render_mode, self.blank = render_mode, blank

    def render(self):
        return None if self.blank else numpy.full((31, 45, 3), 20 + 4 * self.steps, numpy.uint8)

for kind in (Pole, Noisy, Locked, Failing, Drawn):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=50)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a directory with a user's module, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("users_pole.py").write_text(USERS_MODULE)

    def run(command, *, fails=False):
        status = main(command.split())
        printed = capsys.readouterr()
        assert bool(status) == fails, printed.err
        if fails:
            assert printed.err.splitlines()[-1].startswith("klrl: ") and not printed.out
            return printed.err
        return json.loads(printed.out) if "--json" in command else printed.out

    return run
