"""`klrl plot MODEL...`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

import klrl
from klrl._checks import Array
from klrl.agents.base import History
from klrl.cli.options import path_option
from klrl.cli.output import Output, printable
from klrl.cli.saved import MODEL_HELP, model_file
from klrl.studies.report import new_figure, write_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURVE_FILE = "curve.png"
_WINDOWS_PER_RUN = 20
_MOST_DOTS = 5000


def plot(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help=MODEL_HELP)],
    out: Annotated[Path, path_option("FILE", "A .png, .svg or .pdf file, or a directory.")] = Path(
        CURVE_FILE
    ),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> Output:
    """Draw the learning curves of one or more agents."""
    target = out / CURVE_FILE if out.is_dir() or not out.suffix else out
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} already exists; choose another --out or --overwrite")
    write_figure(target, learning_curves({str(path): _history_of(path) for path in models}))
    return Output([], None, f"The plot is in {target}")


def learning_curves(
    histories: Mapping[str, History], final_return: float | None = None
) -> "Figure":
    """Each training episode as a dot, under a running mean."""
    figure, axes = new_figure()
    lines, labels = [], [printable(name) for name in histories]
    for history in histories.values():
        steps, returns = history.timesteps, history.returns
        lines += axes.plot(steps, _running_mean(returns))
        shown = slice(None, None, len(steps) // _MOST_DOTS + 1)
        axes.scatter(
            steps[shown], returns[shown], s=6, lw=0, alpha=0.4, color=lines[-1].get_color()
        )
    if final_return is not None:
        lines.append(axes.axhline(final_return, color="black", linestyle="--", linewidth=1))
        labels.append("final policy, without exploration")
    axes.set(xlabel="Environment steps", ylabel="Return of training episodes")
    for text in figure.legend(lines, labels, loc="outside upper center", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def _history_of(path: Path) -> History:
    history = getattr(klrl.load(model_file(path)), "history", None)
    if not isinstance(history, History) or not history:
        raise ValueError(f"{path} holds no training episodes to plot")
    return history


def _running_mean(values: Array) -> Array:
    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - max(len(values) // _WINDOWS_PER_RUN, 5), 0)
    totals = np.append(0, np.cumsum(values))
    means: Array = (totals[ends] - totals[starts]) / (ends - starts)
    return means
