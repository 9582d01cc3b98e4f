"""The folder of a run, which never loses another run's results.

A run that overwrites another works in a folder of its own inside it. Only when it has finished do
its files replace the old ones.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from klrl._files import atomic_write, require_replaceable
from klrl.runtime import __version__
from klrl.studies.folder_lock import owned
from klrl.studies.report import to_json, write_json

RECORD_FILE, CHECKPOINT_FOLDER = "run.json", "klrl-checkpoints"
_REPLACEMENTS, _FINISHED = "klrl-replacements", "finished"
# In a finished replacement, it lists the old files that the new run did not write.
_OBSOLETE_FILE = ".obsolete.json"


@dataclass(frozen=True)
class RunDirectory:
    """Where a run writes. `outputs` are the glob patterns of its files."""

    path: Path
    outputs: Sequence[str]

    @property
    def checkpoints(self) -> Path:
        return self.path / CHECKPOINT_FOLDER

    @property
    def record(self) -> Path:
        return self.path / RECORD_FILE

    def saved_files(self) -> list[Path]:
        patterns = [*self.outputs, f"{CHECKPOINT_FOLDER}/*.klrl"]
        return [file for pattern in patterns for file in self.path.glob(pattern)]

    def discard_checkpoints(self) -> None:
        _remove(self.checkpoints)


@contextmanager
def claim_directory(
    path: Path,
    settings: dict[str, Any],
    *,
    outputs: Sequence[str],
    overwrite: bool,
    clears: bool = False,
) -> Iterator[RunDirectory]:
    """Owns `path` for the run that `settings` identify, and yields where it writes or goes on.

    The run has finished if the block raises nothing. With `clears`, overwriting also removes the
    old `outputs` that the new run did not write.
    """
    identity = json.loads(to_json({"klrl": __version__, **settings}))
    home = RunDirectory(path, outputs)
    with _removed_if_unused(path), owned(path):
        _install_finished(path)
        run = _directory_for(home, identity, overwrite)
        for file in [*home.saved_files(), *([home.record] if run != home else [])]:
            require_replaceable(file)
        try:
            if not run.record.exists():
                write_json(run.record, identity)
            yield run
        except BaseException:
            if not run.saved_files():  # An empty run must not block a corrected command.
                _release(run, home)
            raise
        run.discard_checkpoints()
        if run != home:
            if clears:
                old = (file.relative_to(path) for file in home.saved_files())
                obsolete = [str(name) for name in old if not (run.path / name).exists()]
                write_json(run.path / _OBSOLETE_FILE, obsolete)
            run.path.rename(run.path.with_name(_FINISHED))
            _install_finished(path)


@contextmanager
def _removed_if_unused(path: Path) -> Iterator[None]:
    """A mistyped command leaves no empty folder."""
    is_new = not path.exists()
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):  # The folder is not empty.
                path.rmdir()


def _directory_for(home: RunDirectory, identity: dict[str, Any], overwrite: bool) -> RunDirectory:
    """`home` itself, a new replacement inside it, or a stopped replacement of the same run."""
    replacements = home.path / _REPLACEMENTS
    numbers = sorted(int(each.name) for each in replacements.glob("*") if each.name.isdecimal())
    taken = home.saved_files()
    if overwrite:
        if not (home.record.exists() or taken or numbers):
            return home
        return RunDirectory(replacements / str(max(numbers, default=0) + 1), home.outputs)
    for number in reversed(numbers):
        stopped = RunDirectory(replacements / str(number), home.outputs)
        if stopped.record.exists() and _difference(stopped.record, identity) is None:
            return stopped
    if home.record.exists():
        if difference := _difference(home.record, identity):
            raise FileExistsError(
                f"{home.path} holds a different run ({difference}); choose another --out or "
                "--overwrite"
            )
    elif taken:
        raise FileExistsError(f"{taken[0]} already exists; choose another --out or --overwrite")
    return home


def _difference(record: Path, identity: dict[str, Any]) -> str | None:
    """The first setting that differs. The version is ignored, since later ones can resume."""
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (ValueError, TypeError):
        earlier = {}
    for name in {**identity, **earlier}:
        if name != "klrl" and earlier.get(name) != identity.get(name):
            return f"{name} was {earlier.get(name)!r}, and is now {identity.get(name)!r}"
    return None


def _release(run: RunDirectory, home: RunDirectory) -> None:
    """Removes the traces of a run that saved nothing."""
    if run == home:
        run.record.unlink(missing_ok=True)
        return
    _remove(run.path)
    with suppress(OSError):  # The folder holds other stopped runs.
        run.path.parent.rmdir()


def _install_finished(path: Path) -> None:
    """Puts a finished replacement's files in place. If it is cut short, it can be run again."""
    finished = path / _REPLACEMENTS / _FINISHED
    if not (record := finished / RECORD_FILE).exists():
        _remove(finished)
        return
    files = [file for file in finished.rglob("[!.]*") if file.is_file() and file != record]
    write_json(path / RECORD_FILE, {"replacing": True})  # The two runs' files are now mixed.
    _remove(path / CHECKPOINT_FOLDER)
    if (obsolete := finished / _OBSOLETE_FILE).exists():
        for name in json.loads(obsolete.read_bytes()):
            _remove_file(path, Path(name))
    for file in [*files, record]:
        place = path / file.relative_to(finished)
        with file.open("rb") as source, atomic_write(place) as target:
            shutil.copyfileobj(source, target)
    for stopped in finished.parent.iterdir():
        if stopped != finished:
            _remove(stopped)
    record.unlink()
    _remove(finished.parent)


def _remove_file(home: Path, name: Path) -> None:
    """Removes the file, and the folders inside `home` that this leaves empty."""
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f"{home / _REPLACEMENTS} is damaged: it names the file {name}")
    (home / name).unlink(missing_ok=True)
    for folder in name.parents[:-1]:
        with suppress(OSError):
            (home / folder).rmdir()


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
