"""Results on standard output, as tables or JSON. No text is read as markup."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass

import rich.table
from rich import box
from rich.console import Console

from klrl.studies.report import Table, to_json

_WIDTH_WHEN_PIPED = 200
_STDOUT, _STDERR = 1, 2


@dataclass(frozen=True)
class Output:
    """A command's results."""

    tables: Sequence[Table]
    data: object  # --json prints this in place of the tables.
    notice: str | None = None


def shows_progress() -> bool:
    return sys.stderr.isatty()


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def notify(text: str) -> None:
    print(printable(text), file=sys.stderr)


def divert_stdout() -> None:
    """Sends the process's standard output, a C library's and a child's too, to standard error."""
    sys.stdout.flush()
    os.dup2(_STDERR, _STDOUT)


@contextmanager
def stdout_diverted() -> Iterator[None]:
    original = os.dup(_STDOUT)
    try:
        divert_stdout()
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)  # C's own buffers too
        os.dup2(original, _STDOUT)
        os.close(original)


def show(output: Output, *, as_json: bool) -> None:
    if as_json:
        print(to_json(output.data))
    else:
        _print_tables(output.tables)
    if output.notice:
        notify(output.notice)


def _print_tables(tables: Sequence[Table]) -> None:
    width = None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for table in tables:
        grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False)
        for index, column in enumerate(table.columns):
            grid.add_column(
                printable(column), justify="right" if index else "left", overflow="fold"
            )
        for row in table.rows:
            grid.add_row(*map(printable, row))
        console.print(printable(table.title), style="bold")
        console.print(grid)
        for note in table.notes:
            console.print(printable(note))
        console.print()
