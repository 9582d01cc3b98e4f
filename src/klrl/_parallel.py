"""Independent jobs, through joblib, so that `joblib.parallel_config` can send them to Dask."""

import os
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, starmap
from typing import Any, TypeVar

import cloudpickle
from joblib import Parallel, delayed, effective_n_jobs, parallel

from klrl import _core
from klrl._checks import as_count

Result = TypeVar("Result")

WORKER_NOTE = "raised in a worker at "

_LOCAL_BACKENDS = (parallel.LokyBackend, parallel.MultiprocessingBackend, parallel.ThreadingBackend)
_ROUND_PER_WORKER = 4


def as_jobs(n_jobs: int | None) -> int | None:
    """A number of workers as joblib counts them: −1 is every CPU, None its configured default."""
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0; use 1 for no workers or -1 for every CPU")
    return None if n_jobs is None else as_count(n_jobs, "n_jobs", minimum=-1024, maximum=65536)


def worker_count(n_jobs: int | None) -> int:
    backend, configured = parallel.get_active_backend()
    asked = as_jobs(n_jobs) or configured or backend.default_n_jobs
    count = int(effective_n_jobs(asked))
    # joblib does not see the CPU quota of a nested control group.
    if asked < 0 and isinstance(backend, _LOCAL_BACKENDS):
        return max(min(count, _core.usable_cpus() + 1 + int(asked)), 1)
    return count


def parallel_map(
    function: Callable[..., Result], arguments: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[Result]:
    """function(*each) in order, as the results arrive. A job may run twice, so keep it pure."""
    workers, backend = worker_count(n_jobs), parallel.get_active_backend()[0]
    if workers == 1:
        return starmap(function, arguments)
    threads = None
    is_local = isinstance(backend, parallel.LokyBackend | parallel.MultiprocessingBackend)
    if is_local and not (backend.inner_max_num_threads or os.environ.get("OMP_NUM_THREADS")):
        threads = max(_core.usable_cpus() // workers, 1)
    jobs = ((function, each, threads) for each in arguments)
    if not backend.supports_return_generator:
        return _in_rounds(jobs, workers)
    results: Iterator[Result] = Parallel(n_jobs=workers, return_as="generator")(
        starmap(delayed(_run_job), jobs)
    )
    return results


def _in_rounds(jobs: Iterator[tuple[Any, ...]], workers: int) -> Iterator[Any]:
    """For backends like `multiprocessing`, which returns only lists and cannot pickle a lambda."""
    with Parallel(n_jobs=workers) as pool:
        while batch := list(islice(jobs, _ROUND_PER_WORKER * workers)):
            pickled = pool(delayed(_run_pickled_job)(cloudpickle.dumps(job)) for job in batch)
            yield from map(pickle.loads, pickled)


def _run_pickled_job(job: bytes) -> bytes:
    return bytes(cloudpickle.dumps(_run_job(*pickle.loads(job))))


def _run_job(function: Callable[..., Result], each: tuple[Any, ...], threads: int | None) -> Result:
    """`threads` is a worker process's share of this machine's CPUs."""
    if threads is not None:
        _core.set_num_threads(min(threads, _core.num_threads()))
    try:
        return function(*each)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        error.add_note(f"{WORKER_NOTE}{place.filename}:{place.lineno}")
        raise
