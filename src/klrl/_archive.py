"""The file format: an uncompressed zip of one JSON document and its arrays."""

from __future__ import annotations

import json
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from klrl import _core
from klrl._files import atomic_write
from klrl._migrations import FORMAT_VERSION, migrate

_DOCUMENT = "klrl.json"

# Reading a damaged archive, or rebuilding objects from a wrong state, can raise any of these.
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    EOFError,
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    AssertionError,
    RuntimeError,
)


class FormatError(ValueError):
    """A file is not klrl's, is damaged, or comes from a newer release."""

    __module__ = "klrl"


def write_archive(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a tree of JSON values and arrays."""
    arrays: dict[str, NDArray[Any]] = {}

    def set_aside(array: NDArray[Any]) -> dict[str, str]:
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = array
        return {"$array": name}

    document = {"format": "klrl", "version": FORMAT_VERSION, "content": tree}
    text = json.dumps(document, default=set_aside, allow_nan=False)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(path: str | os.PathLike[str], decode: Callable[[Any], Any]) -> Any:
    """`decode` of the file's tree in the present format. Any failure is a `FormatError`."""
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise FormatError(f"{path} is not a klrl file")
        try:
            with zipfile.ZipFile(file) as archive:
                _require_plausible_sizes(archive, os.fstat(file.fileno()).st_size)
                return decode(_read_content(archive, path))
        except FormatError:
            raise
        except _DAMAGE_ERRORS as error:
            cause = f"{type(error).__name__}: {error}"
            raise FormatError(f"{path} is truncated or damaged ({cause})") from error


def _require_plausible_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    if _DOCUMENT not in archive.namelist():
        raise FormatError(f"{archive.filename} is not a klrl file: it has no {_DOCUMENT}")
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members, and klrl writes none")
    if sum(max(member.file_size, member.compress_size) for member in members) > file_size:
        raise ValueError("its members claim more bytes than the file has")
    _core.require_memory(2 * file_size, "opening this file")


def _read_content(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> Any:
    text = archive.read(_DOCUMENT)
    header = json.loads(text)
    if header["format"] != "klrl":
        raise FormatError(f"{path} is not a klrl file")
    if header["version"] > FORMAT_VERSION:
        raise FormatError(
            f"{path} has format version {header['version']}, newer than this release's "
            f"{FORMAT_VERSION}; upgrade klrl"
        )
    unread = {member.filename: member for member in archive.infolist()}

    def fetch_array(entry: dict[str, Any]) -> Any:
        return _read_array(archive, unread.pop(entry["$array"])) if "$array" in entry else entry

    return migrate(json.loads(text, object_hook=fetch_array)["content"], header["version"])


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as stream:
        npy.read_magic(stream)
        shape, _, dtype = npy.read_array_header_1_0(stream)
        size = math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or stream.tell() + size != member.file_size:
            raise ValueError(f"{member.filename} does not hold the {dtype} {shape} that it claims")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
