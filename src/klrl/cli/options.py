"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import joblib
import typer

SeedOption = Annotated[int, typer.Option(min=0, max=2**62, help="Seed for everything random.")]
JobsOption = Annotated[int, typer.Option(help="Workers; -1 uses every CPU.")]
OutOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where results go; by default under results/.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Start afresh, replacing what is in --out.")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]


@contextmanager
def workers_of(scheduler: str | None) -> Iterator[None]:
    """Sends joblib's work to a Dask cluster, if one is named."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask; install klrl with its 'dask' extra") from None
    with Client(scheduler), joblib.parallel_config(backend="dask"):
        yield
