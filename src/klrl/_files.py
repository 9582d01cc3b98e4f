"""Writes a file so that a failure leaves the earlier one, and its permissions stay."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def require_replaceable(path: Path) -> None:
    """Renaming over a read-only file, a device or a pipe would succeed, and destroy it."""
    if not path.exists():
        return
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(f"{path} is a directory, and cannot be replaced by a file")
    if not stat.S_ISREG(mode):
        raise FileExistsError(f"{path} is not a regular file, and will not be replaced")
    if not (mode & 0o222 and os.access(path, os.W_OK)):  # os.access is always true for root.
        raise PermissionError(f"{path} is read-only, and will not be replaced")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` only once it is whole and on disk."""
    require_replaceable(Path(path))
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial, replaces = target.with_name(f".{secrets.token_hex(8)}.partial"), target.exists()
    try:
        partial.touch(mode=0o600 if replaces else 0o666, exist_ok=False)
        with partial.open("wb") as file:
            if replaces:
                _copy_permissions(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    """The mode and any access list, and the group and owner as far as this user may give them."""
    status = source.stat()
    with suppress(OSError):
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)
    shutil.copystat(source, target)
