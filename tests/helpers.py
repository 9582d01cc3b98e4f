"""What tests of several subjects share."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import klrl
from klrl._state import encode


def array_forms(array, tmp_path):
    """The same whole numbers as users pass them. None of the forms may be written."""
    np.save(tmp_path / "mapped.npy", array)
    padded = np.repeat(array, 2, axis=-1)
    return {
        "list": array.tolist(),
        "integers": array.astype(np.int32),
        "fortran": np.asfortranarray(array),
        "reversed view": array[::-1].copy()[::-1],
        "strided view": padded[..., ::2],
        "big-endian": array.astype(">f8"),
        "read-only map": np.load(tmp_path / "mapped.npy", mmap_mode="r"),
        "pandas": pd.DataFrame(array) if array.ndim == 2 else pd.Series(array),
    }


def spoiled_forms(array):
    """Copies of `array` that every function must refuse."""
    forms = {"complex": array + 1j, "text": array.astype(str)}
    for name, value in [("nan", np.nan), ("infinity", np.inf)]:
        forms[name] = array.copy()
        forms[name].flat[-1] = value
    return forms


def assert_same_state(first, second):
    np.testing.assert_equal(encode(first), encode(second))


def copies_of(model, tmp_path, **load_options):
    """The model through a file, pickle and deepcopy."""
    model.save(tmp_path / "model.klrl")
    return [
        klrl.load(tmp_path / "model.klrl", **load_options),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ]


@contextmanager
def threads(count):
    before = klrl.build_info()["threads"]
    klrl.set_num_threads(count)
    try:
        yield
    finally:
        klrl.set_num_threads(before)


@contextmanager
def ctrl_c(after=0.2):
    """Sends this process SIGINT during a block that would otherwise run for very long."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def run_python(code, *, timeout=120, **environment):
    """The output of `code` in a fresh interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
