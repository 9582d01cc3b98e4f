"""Sends joblib's work to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

import joblib


@contextmanager
def workers_of(scheduler: str | None, jobs: int) -> Iterator[int]:
    """Yields `n_jobs`: every worker of the cluster if one is named, and else `jobs`."""
    if scheduler is None:
        yield jobs
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask; install klrl with its 'dask' extra") from None
    from joblib._dask import DaskDistributedBackend

    class Cluster(DaskDistributedBackend):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int) -> int:
            """joblib would keep the work here if the cluster has only one thread."""
            return max(int(super().effective_n_jobs(n_jobs)), 2)

    with Client(scheduler), joblib.parallel_config(backend=Cluster()):
        yield -1
