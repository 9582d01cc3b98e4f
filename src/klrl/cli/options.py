"""Options that several commands share."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from klrl._checks import MAX_COUNT
from klrl._files import require_replaceable

_NUMBER = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+(?:_\d+)*(?:\.\d*)?(?:e[+-]?\d{1,2})?)([km]?)")
_SCALES = {"": 1, "k": 10**3, "m": 10**6}


def count_option(help: str, *, minimum: int = 1, maximum: int = MAX_COUNT) -> Any:
    """A whole number, written as 100000, 100_000, 100,000, 1e5, 100k or 0.1M."""

    def parse(text: str | int) -> int:
        match = _NUMBER.fullmatch(str(text).strip().lower().removeprefix("+"))
        number = Decimal(match[1].replace(",", "")) * _SCALES[match[2]] if match else None
        if number is None or not minimum <= number <= maximum or number != int(number):
            bounds = f"from {minimum}" + f" to {maximum:,}" * (maximum < MAX_COUNT)
            raise typer.BadParameter(f"{text!r} is not a whole number {bounds}")
        return int(number)

    return typer.Option(parser=parse, metavar="N", help=help)


def path_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, callback=_expand_home, help=help)


def output_file(out: Path, default_name: str, overwrite: bool) -> Path:
    """The file to write, for an `--out` that names a file or a directory."""
    file = out / default_name if out.is_dir() or not out.suffix else out
    require_free(file, overwrite)
    return file


def require_free(file: Path, overwrite: bool) -> None:
    if file.exists() and not overwrite:
        raise FileExistsError(f"{file} already exists; choose another --out or --overwrite")
    require_replaceable(file)


def _expand_home(path: Path | None) -> Path | None:
    """A shell leaves the tilde in `--out=~/runs`."""
    return path and path.expanduser()


SeedOption = Annotated[int, count_option("Seed for everything random.", minimum=0)]
JobsOption = Annotated[int, typer.Option(help="Workers; -1 uses every CPU.")]
OutOption = Annotated[
    Path | None, path_option("DIR", "Where results go; by default under results/.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Start afresh, and then replace what is in --out.")
]
OverwriteFileOption = Annotated[bool, typer.Option("--overwrite", help="Replace the file.")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
