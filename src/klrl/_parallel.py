"""Independent jobs, through joblib, so that `joblib.parallel_config` can send them to Dask."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs

from klrl._checks import as_count

Result = TypeVar("Result")


def as_jobs(n_jobs: int | None) -> int | None:
    """A number of workers as joblib counts them: −1 is every CPU, None its configured default."""
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0; use 1 for no workers or -1 for every CPU")
    return None if n_jobs is None else as_count(n_jobs, "n_jobs", minimum=-1024, maximum=65536)


def worker_count(n_jobs: int | None) -> int:
    return int(effective_n_jobs(as_jobs(n_jobs)))


def parallel_map(
    function: Callable[..., Result], arguments: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[Result]:
    """function(*each) in order, as the results arrive. A job may run twice, so keep it pure."""
    results: Iterator[Result] = Parallel(n_jobs=as_jobs(n_jobs), return_as="generator")(
        delayed(function)(*each) for each in arguments
    )
    return results
