"""Holds BLAS to one thread, since it rounds differently with its number of threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]


class _SharedLimit:
    """A limit that lasts from the first of several overlapping blocks to the last.

    Most libraries have one setting for the process, so a block that restored what it had found
    could restore another block's limit. threadpoolctl wants a limit lifted by the thread that set
    it, so a thread of its own does both.
    """

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock, self._blocks = threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._blocks == 0:
                is_set, self._lift = threading.Event(), threading.Event()
                self._keeper = threading.Thread(
                    target=self._keep, args=(is_set, self._lift), daemon=True
                )
                self._keeper.start()
                is_set.wait()
            self._blocks += 1
        try:
            with self._blas.limit(limits=1):  # for libraries with a setting for each thread
                yield
        finally:
            with self._lock:
                self._blocks -= 1
                if self._blocks == 0:
                    self._lift.set()
                    self._keeper.join()

    def _keep(self, is_set: threading.Event, lift: threading.Event) -> None:
        with self._blas.limit(limits=1):
            is_set.set()
            lift.wait()


_LIMIT = _SharedLimit()


def one_blas_thread() -> AbstractContextManager[None]:
    return _LIMIT.held()
