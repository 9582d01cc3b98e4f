"""A study's tables, data and figures, and how they are written to disk."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from klrl._figures import write_figure
from klrl._files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RESULTS_FILE = "results.json"
REPORT_FILES = (RESULTS_FILE, "*.png")


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    data: dict[str, Any]  # It may hold JSON values, arrays and dataclasses.
    figures: dict[str, Figure]  # The keys are file names without a suffix.

    def write(self, directory: Path) -> None:
        """`results.json`, and a PNG for each figure."""
        write_json(directory / RESULTS_FILE, self.data)
        for name, figure in self.figures.items():
            write_figure(directory / f"{name}.png", figure)


def new_figure(rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, Any]:
    """A figure and its axes. It bypasses pyplot, so it needs no display and leaves no state."""
    from matplotlib.figure import Figure  # It is slow to import, and seldom needed.

    figure = Figure(figsize=(5.2 * columns, 3.8 * rows), dpi=130, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend_below(panel: Any, columns: int) -> None:
    """Under the panel's x label, where it can cover no data."""
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4}
    panel.legend(ncols=columns, frameon=False, fontsize="small", **place)


def to_json(data: object) -> str:
    """Strict JSON: arrays become lists, dataclasses objects, NaN or infinity null, others text."""

    def plain(value: Any) -> Any:
        if is_dataclass(type(value)):
            return asdict(value)
        return value.tolist() if hasattr(value, "tolist") else str(value)

    finite = json.loads(json.dumps(data, default=plain), parse_constant=lambda _: None)
    return json.dumps(finite, indent=1)


def write_json(path: Path, data: object) -> None:
    with atomic_write(path) as file:
        file.write(f"{to_json(data)}\n".encode())
