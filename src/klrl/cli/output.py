"""Results on standard output, as tables or JSON. No text is read as markup."""

import sys
from collections.abc import Sequence

import rich.table
from rich import box
from rich.console import Console

from klrl.studies.report import Table, to_json

_WIDTH_WHEN_PIPED = 200


def shows_progress() -> bool:
    return sys.stderr.isatty()


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def show(tables: Sequence[Table], data: object, *, as_json: bool) -> None:
    if as_json:
        print(to_json(data))
        return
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
