"""Figures that need no display, and no global state of Matplotlib's."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from klrl._files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def panels(rows: int, columns: int) -> tuple[Figure, Any]:
    """A grid of axes over a shared axis of steps."""
    from matplotlib.figure import Figure  # It is slow to load, and only plots need it.

    size = max(8, 3 * columns), 0.8 + 1.8 * rows
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, squeeze=False)
    for axes in grid.flat:
        axes.grid(alpha=0.25)
    for axes in grid[-1]:
        axes.set_xlabel("Step")
    return figure, grid


def label(setter: Callable[..., object], text: str) -> None:
    """Writes a user's name as it is, dollar signs included."""
    setter(text, parse_math=False, size="medium")


def finished(figure: Figure, path: str | PathLike[str] | None) -> Figure:
    if path is not None:
        write_figure(Path(path), figure)
    return figure


def write_figure(path: Path, figure: Figure) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.lstrip(".") or "png")
