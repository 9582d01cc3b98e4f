"""Long runs that survive being killed, and never overwrite another run's results."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from klrl import storage
from klrl._parallel import parallel_map
from klrl._progress import progress
from klrl.runtime import __version__
from klrl.studies.report import to_json, write_json

Result = TypeVar("Result")

RECORD_FILE, CHECKPOINT_FOLDER = "run.json", "klrl-checkpoints"


class RunDirectory:
    """A directory that belongs to one run, which `run.json` identifies by its settings.

    `outputs` are the glob patterns of the files that the run will write.
    """

    def __init__(
        self, path: Path, settings: dict[str, Any], *, outputs: Sequence[str], overwrite: bool
    ) -> None:
        self.path = path
        self.checkpoints = path / CHECKPOINT_FOLDER
        self._outputs = outputs
        record = self._record = path / RECORD_FILE
        identity = json.loads(to_json({"klrl": __version__, **settings}))
        if not overwrite and record.exists():
            _require_same_run(record, identity)
            return
        if (taken := self._written()) and not overwrite:
            raise FileExistsError(f"{taken[0]} already exists; choose another --out or --overwrite")
        self.discard_checkpoints()
        write_json(record, identity)

    @contextmanager
    def released_if_empty(self) -> Iterator[None]:
        """A run that fails with nothing saved does not stand in the way of a corrected command."""
        try:
            yield
        except BaseException:
            if not self._written() and not any(self.checkpoints.glob("*.klrl")):
                self._record.unlink(missing_ok=True)
            raise

    def _written(self) -> list[Path]:
        return [file for pattern in self._outputs for file in self.path.glob(pattern)]

    def discard_checkpoints(self) -> None:
        if self.checkpoints.exists():
            shutil.rmtree(self.checkpoints)


def _require_same_run(record: Path, identity: dict[str, Any]) -> None:
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (ValueError, TypeError):
        earlier = {}
    for name in {**identity, **earlier}:
        if earlier.get(name) != identity.get(name):
            raise FileExistsError(
                f"{record.parent} holds a different run ({name} was {earlier.get(name)!r}, and is "
                f"now {identity.get(name)!r}); choose another --out or --overwrite"
            )


@dataclass(frozen=True)
class Run:
    """How to run a study. Only `seed` and `quick` change its results."""

    seed: int = 0
    quick: bool = False
    n_jobs: int | None = None
    checkpoints: Path | None = None
    progress_bar: bool = False

    def map(
        self, stage: str, function: Callable[..., Result], arguments: Sequence[tuple[Any, ...]]
    ) -> list[Result]:
        """function(*each) for all arguments, in parallel, skipping those already checkpointed.

        `stage` must be unique within the run, and results must be savable.
        """

        def checkpoint(index: int) -> Path | None:
            return self.checkpoints and self.checkpoints / f"{stage}-{index}.klrl"

        results = {
            index: storage.read(path)
            for index in range(len(arguments))
            if (path := checkpoint(index)) and path.exists()
        }
        missing = [index for index in range(len(arguments)) if index not in results]
        with progress(stage, len(arguments), shown=self.progress_bar) as report:
            arriving = parallel_map(function, [arguments[index] for index in missing], self.n_jobs)
            for index, result in zip(missing, arriving, strict=True):
                if path := checkpoint(index):
                    storage.write(path, result)
                results[index] = result
                report(len(results))
        return [results[index] for index in range(len(arguments))]
