"""Lets one command at a time own a folder. The system frees the lock when that command dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_LOCK_FILE = ".klrl-lock"
_held: set[IO[bytes]] = set()


@contextmanager
def owned(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / _LOCK_FILE
    with _locked(path) as file:
        _held.add(file)
        try:
            yield
        finally:
            _held.discard(file)
            if not file.closed:
                path.unlink(missing_ok=True)


def _locked(path: Path) -> IO[bytes]:
    while True:
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise FileExistsError(
                f"{path.parent} is in use by another command; wait for it, or choose another --out"
            ) from None
        with suppress(FileNotFoundError):  # The last owner may have removed the file.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


def _close_in_child() -> None:
    """A forked worker that outlived the command would keep its lock."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_close_in_child)
