"""Long runs that survive being killed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from klrl import storage
from klrl._parallel import parallel_map
from klrl._progress import progress

Result = TypeVar("Result")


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
