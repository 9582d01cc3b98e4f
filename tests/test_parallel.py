import joblib
import pytest

from klrl import _core
from klrl._parallel import parallel_map, worker_count

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("backend", ["sequential", "threading", "multiprocessing", "loky"])
@pytest.mark.parametrize("n_jobs", [None, 1, 2])
def test_every_backend_gives_the_results_in_order(backend, n_jobs):
    with joblib.parallel_config(backend=backend):
        results = parallel_map(lambda x: x * x, [(x,) for x in range(20)], n_jobs)
        assert list(results) == [x * x for x in range(20)]


def test_every_cpu_means_those_of_the_quota(monkeypatch):
    monkeypatch.setattr(_core, "usable_cpus", lambda: 1)
    assert [worker_count(n_jobs) for n_jobs in (-1, -2, 3)] == [1, 1, 3]
    with joblib.parallel_config(n_jobs=-1):
        assert worker_count(None) == 1


def test_worker_processes_share_the_cpus(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_core, "usable_cpus", lambda: 2)
    with joblib.parallel_config(backend="multiprocessing"):
        assert set(parallel_map(lambda: _core.num_threads(), [()] * 2, 2)) == {1}
