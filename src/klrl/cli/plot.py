"""`klrl plot MODEL...`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import klrl
from klrl._checks import Array
from klrl._figures import write_figure
from klrl.agents.history import History
from klrl.cli.options import OverwriteFileOption, output_file, path_option
from klrl.cli.output import Output, printable
from klrl.cli.saved import MODEL_HELP, model_file, runs_in
from klrl.studies.report import new_figure
from klrl.studies.statistics import student_half_width

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

CURVE_FILE = "curve.png"
_WINDOWS_PER_RUN = 20
_FEW_DOTS, _MOST_DOTS = 50, 5000
_STEPS_IN_BAND = 200
_PANELS_PER_ROW = 3
_TITLES = {
    "reward": "Reward per step",
    "noise": "Exploration noise",
    "critic_error": "Critic error",
    "step_length": "Step length",
    "dictionary_size": "Dictionary size",
    "saturated": "Share of actions saturated",
    "endings": "Terminations per step",
    "champion": "Champion's return",
    "effective_particles": "Effective particles",
    "model_error": "Model error",
    "reward_error": "Reward model's error",
    "replay_share": "Share of steps rejoining the replay",
    "memory_size": "Memory taps",
    "lead": "Lead over the baseline",
    "library_error": "Library's model error",
}


def plot(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help=MODEL_HELP)],
    out: Annotated[Path, path_option("FILE", "A .png, .svg or .pdf file, or a directory.")] = Path(
        CURVE_FILE
    ),
    overwrite: OverwriteFileOption = False,
) -> Output:
    """Draw the learning curves and diagnostics of one or more agents."""
    target = output_file(out, CURVE_FILE, overwrite)
    histories = {str(path): [*map(_history_of, runs_in(path))] for path in models}
    write_figure(target, learning_curves(histories))
    return Output([], None, f"The plot is in {target}")


def learning_curves(
    histories: Mapping[str, History | Sequence[History]], final_return: float | None = None
) -> "Figure":
    """Each training episode as a dot, under a running mean; then a panel for each diagnostic.

    The histories of several seeds share a colour, and their mean has a 95% interval.
    """
    groups = [[each] if isinstance(each, History) else each for each in histories.values()]
    updates = [history.updates for group in groups for history in group]
    names = list(dict.fromkeys(name for each in updates for name in each if name != "timestep"))
    rows, columns = len(names) // _PANELS_PER_ROW + 1, min(len(names) + 1, _PANELS_PER_ROW)
    figure, _ = new_figure(rows, columns, sharex=True)
    if names:
        figure.set_size_inches(4.0 * columns, 2.7 * rows)
    axes, *panels = figure.axes
    for unused in panels[len(names) :]:
        unused.remove()
    lines, labels = [], [printable(name) for name in histories]
    for index, group in enumerate(groups):
        lines.append(_draw_returns(axes, group))
        labels[index] += f" (mean of {len(group)} seeds, 95% interval)" * (len(group) > 1)
        style: dict[str, Any] = {"color": lines[-1].get_color(), "alpha": len(group) ** -0.5}
        for diagnostics in (history.updates for history in group):
            for name, panel in zip(names, panels, strict=False):
                if name in diagnostics:
                    panel.plot(diagnostics["timestep"], diagnostics[name], linewidth=1, **style)
    for name, panel in zip(
        ["Training returns, and their running mean", *names], figure.axes, strict=True
    ):
        panel.set_title(_TITLES.get(name, printable(name)), parse_math=False, size="medium")
        panel.tick_params(labelbottom=True)
        panel.locator_params(axis="x", nbins=5)
    if final_return is not None:
        lines.append(axes.axhline(final_return, color="black", linestyle="--", linewidth=1))
        labels.append("final policy, without exploration")
    figure.supxlabel("Environment steps", size="medium")
    for text in figure.legend(lines, labels, loc="outside upper center", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def _draw_returns(axes: "Axes", seeds: Sequence[History]) -> "Line2D":
    if len(seeds) == 1:
        (line,) = axes.plot(seeds[0].timesteps, _running_mean(seeds[0].returns))
    else:
        steps, means, half_widths = _band(seeds)
        (line,) = axes.plot(steps, means)
        colour = line.get_color()
        axes.fill_between(steps, means - half_widths, means + half_widths, fc=colour, alpha=0.2)
    for history in seeds:
        shown = slice(None, None, len(seeds) * len(history) // _MOST_DOTS + 1)
        steps_shown, returns = history.timesteps[shown], history.returns[shown]
        size = 6 if len(returns) > _FEW_DOTS else 20
        axes.scatter(steps_shown, returns, s=size, lw=0, alpha=0.4, color=line.get_color())
    return line


def _band(seeds: Sequence[History]) -> tuple[Array, Array, Array]:
    """The steps that all seeds' curves cover, their mean there, and half of Student's interval."""
    first = max(each.timesteps[0] if each else np.inf for each in seeds)
    last = min(each.timesteps[-1] if each else 0 for each in seeds)
    if first > last:
        return np.empty(0), np.empty(0), np.empty(0)
    steps = np.linspace(first, last, _STEPS_IN_BAND)
    curves = [np.interp(steps, each.timesteps, _running_mean(each.returns)) for each in seeds]
    return steps, np.mean(curves, axis=0), student_half_width(np.array(curves))


def _history_of(path: Path) -> History:
    history = getattr(klrl.load(model_file(path)), "history", None)
    if not isinstance(history, History) or not (history or history.updates):
        raise ValueError(f"{path} holds no training episodes to plot")
    return history


def _running_mean(values: Array) -> Array:
    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - max(len(values) // _WINDOWS_PER_RUN, 5), 0)
    totals = np.append(0, np.cumsum(values))
    means: Array = (totals[ends] - totals[starts]) / (ends - starts)
    return means
