"""What every kind of model promises."""

import contextlib
import copy
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import klrl
from helpers import assert_same_state, copies_of, run_python
from klrl._migrations import FORMAT_VERSION
from klrl._state import decode, encode
from specimens import (
    ENVS,
    FIRST_VERSIONS,
    FOLDER,
    MAKERS,
    assert_opens_and_trains_on,
    behaviour,
    train,
)

make = functools.cache(lambda name: MAKERS[name]())
each_kind = pytest.mark.parametrize("name", MAKERS)
each_file = pytest.mark.parametrize(
    ("name", "version"),
    [(n, v) for n in MAKERS for v in range(FIRST_VERSIONS.get(n, 1), FORMAT_VERSION + 1)],
)


@each_file
def test_files_of_every_release_open_on_any_instruction_set(name, version):
    assert_opens_and_trains_on(FOLDER / str(version), name)


@pytest.mark.portable
@pytest.mark.parametrize("name", [name for name in MAKERS if name not in FIRST_VERSIONS])
def test_pickles_of_the_first_release_open_and_train_on(name):
    model = pickle.loads((FOLDER / "1" / f"{name}.pickle").read_bytes())
    assert_same_state(model, klrl.load(FOLDER / "1" / f"{name}.klrl"))
    assert np.isfinite(behaviour(train(model))).all()


@pytest.mark.portable
def test_a_pickled_library_of_models_of_the_second_release_opens():
    model = pickle.loads((FOLDER / "3" / "lifelong-dyna.pickle").read_bytes())
    assert_same_state(model, klrl.load(FOLDER / "3" / "lifelong-dyna.klrl"))


@pytest.mark.portable
@each_file
def test_a_file_opens_in_a_fresh_interpreter(name, version):
    path = FOLDER / str(version) / f"{name}.klrl"
    code = f"import klrl; print(type(klrl.load({str(path)!r})).__name__)"
    assert run_python(code) == type(make(name)).__name__


@each_kind
def test_copies_are_equal_and_learn_on_alike(name, tmp_path):
    model = make(name)
    joblib.dump(model, tmp_path / "joblib")
    twins = [*copies_of(model, tmp_path, env=ENVS.get(name)), joblib.load(tmp_path / "joblib")]
    never_stopped = train(MAKERS[name]())
    for twin in twins:
        assert_array_equal(behaviour(twin), behaviour(model))
        assert_same_state(train(twin), never_stopped)


@each_kind
def test_threads_may_share_a_model(name):
    shared = copy.deepcopy(make(name))
    jobs = [train, behaviour, pickle.dumps] * 3
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: job(shared), jobs))
    assert_same_state(shared, train(train(train(copy.deepcopy(make(name))))))


def leaves(tree):
    """(container, key) of every array and number."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, dict | list):
            yield from leaves(value)
        elif isinstance(value, np.ndarray | int | float):
            yield tree, key


def spoiled(value):
    if not isinstance(value, np.ndarray):
        return [-1 if isinstance(value, int) else np.nan, type(value)(10**6)]
    wild = np.full_like(value, 10**6 if value.dtype.kind == "i" else np.nan)
    return [value[:-1], value[..., :-1], wild] if value.ndim else [wild]


@pytest.mark.portable
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@each_kind
def test_a_wrong_state_cannot_crash_the_interpreter(name):
    tree, refused = encode(make(name)), 0
    for container, key in list(leaves(tree)):
        original = container[key]
        for container[key] in spoiled(original):
            refused += 1
            with contextlib.suppress(Exception):
                behaviour(decode(tree))
                refused -= 1
        container[key] = original
    assert refused > 0
    assert_array_equal(behaviour(decode(tree)), behaviour(make(name)))


@pytest.mark.portable
@pytest.mark.memory
def test_under_a_memory_cap_large_requests_are_refused_with_their_size():
    code = """
        import resource, numpy as np, klrl
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
        x = np.arange(30_000.0)
        agent = klrl.KernelPG("klrl.envs:klrl/Pendulum-v0")
        for request in [
            lambda: klrl.RBF()(x),
            lambda: klrl.RBF().matvec(x, x[:1], np.ones((1, 30_000))),
            lambda: klrl.RBF()(np.broadcast_to(0, (10**9, 1))),
            lambda: klrl.evaluate(agent, agent.env, 10**9),
        ]:
            try:
                request()
            except MemoryError as error:
                print(error)
    """
    lines = run_python(code, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1").splitlines()
    assert len(lines) == 4
    assert all("would need" in line and "may use 2.0 GB" in line for line in lines)


@pytest.mark.portable
def test_worker_processes_do_not_crowd_the_cores():
    workers = 2 * joblib.cpu_count()
    code = f"""
        import os, joblib
        del os.environ["OMP_NUM_THREADS"]
        import klrl
        jobs = [joblib.delayed(klrl.build_info)() for _ in range({workers})]
        print({{info["threads"] for info in joblib.Parallel({min(workers, 8)})(jobs)}})
    """
    assert run_python(code, OMP_NUM_THREADS="") == str(
        {max(joblib.cpu_count() // min(workers, 8), 1)}
    )
