import os
import platform
import shutil
import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path

import pytest

import klrl
from helpers import run_python
from klrl._core._dispatch import usable_isas


def test_build_info():
    info = klrl.build_info()
    assert info["version"] == metadata.version("klrl")
    assert info["isa"] in usable_isas()
    assert info["eigen"].startswith("5.")


@pytest.mark.portable
@pytest.mark.parametrize("isa", usable_isas())
def test_the_environment_picks_instruction_set_and_threads(isa):
    code = "import klrl; info = klrl.build_info(); print(info['isa'], info['threads'])"
    assert run_python(code, KLRL_ISA=isa, OMP_NUM_THREADS="3") == f"{isa} 3"


@pytest.mark.portable
@pytest.mark.memory  # The emulator cannot map AddressSanitizer's shadow memory.
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
@pytest.mark.parametrize("hidden", ["", "abm", "movbe", "f16c", "fma", "avx2", "cx16", "lahf-lm"])
def test_v3_needs_every_feature_of_its_level(hidden):
    emulator = ["qemu-x86_64", "-cpu", f"Haswell,-{hidden}" if hidden else "Haswell"]
    command = [*emulator, sys.executable, "-S", "-c", "import _cpu; print(_cpu.level())"]
    folder = Path(import_module("klrl._core._cpu").__file__).parent
    assert int(subprocess.check_output(command, cwd=folder)) == (1 if hidden else 3)


@pytest.mark.portable
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_default_to_the_usable_cpus():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import klrl
        print(klrl.build_info()["threads"])
    """
    assert run_python(code, OMP_NUM_THREADS="") == "1"


@pytest.mark.portable
def test_import_loads_only_numpy_and_the_core():
    code = """
        import sys, klrl
        print({"gymnasium", "joblib", "matplotlib", "rich", "typer", "sklearn"} & set(sys.modules))
    """
    assert run_python(code) == "set()"


@pytest.mark.portable
def test_a_forked_child_finishes_a_threaded_call():
    code = """
        import os, numpy as np, klrl
        X = np.linspace(0, 9, 1500)
        total = klrl.RBF()(X).sum()
        if os.fork() == 0:
            os._exit(int(klrl.RBF()(X).sum() != total))
        print(os.wait()[1])
    """
    assert run_python(code, OMP_NUM_THREADS="2") == "0"


@pytest.mark.portable
def test_a_fork_while_another_thread_learns_raises_in_the_child():
    code = """
        import os, signal, threading, klrl
        busy, idle = (klrl.KernelPG("klrl.envs:klrl/Pendulum-v0") for _ in range(2))
        learning, forked = threading.Event(), threading.Event()

        def pause(agent):
            learning.set()
            forked.wait()

        def act_in_child(agent):
            if os.fork() == 0:
                signal.alarm(30)
                try:
                    print(agent.predict([1, 0, 0])[0].shape, flush=True)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()

        thread = threading.Thread(target=busy.learn, args=(200, pause))
        thread.start()
        learning.wait()
        act_in_child(busy), act_in_child(idle), idle.learn(200, act_in_child)
        forked.set()
        thread.join()
        print(busy.num_timesteps)
    """
    refusal, *others = run_python(code).splitlines()
    assert "another thread" in refusal and others == ["(1,)", "(1,)", "200"]


@pytest.mark.parametrize("n", [0, 1.5, 10**6])
def test_a_bad_thread_count_is_refused(n):
    with pytest.raises(ValueError, match=r"^n must"):
        klrl.set_num_threads(n)


@pytest.mark.portable
@pytest.mark.parametrize(
    "call",
    [
        "kernel(X, X)",
        "gp.update(X, X)",
        "klrl.komp(kernel, X, X, 1.0)",
        "agent.learn(10**6)",
    ],
)
def test_python_exits_cleanly_while_a_daemon_thread_is_in_the_core(call):
    code = f"""
        import threading, numpy as np, klrl
        X, kernel = np.random.default_rng(0).normal(size=(300, 8)), klrl.RBF()
        gp, agent = klrl.OnlineGP(kernel), klrl.KernelPG("Pendulum-v1")
        started = threading.Event()

        def work():
            while True:
                started.set()
                {call}

        threading.Thread(target=work, daemon=True).start()
        print(started.wait())
    """
    assert run_python(code) == "True"


@pytest.mark.portable
def test_a_fork_while_another_thread_updates_a_gp_does_not_hang():
    code = """
        import os, signal, threading, numpy as np, klrl
        X = np.random.default_rng(0).normal(size=(2000, 8))
        gp, started = klrl.OnlineGP(klrl.RBF(), max_size=200), threading.Event()

        def work():
            while True:
                gp.update(X, X[:, 0])
                started.set()

        threading.Thread(target=work, daemon=True).start()
        started.wait()
        if os.fork() == 0:
            signal.alarm(30)
            try:
                gp.predict(X[:1])
            except RuntimeError as error:
                os._exit(int("another thread" not in str(error)))
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code) == "0"
