"""The figures that every kernel selection study draws."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from klrl.studies.kernel_selection import CONTROL, FULL_METHOD, Comparison
from klrl.studies.report import new_figure

_COLOURS = {"GP-SARSA": "C0", "RKRL": "C1", "EP-RKRL": "C2", "Population": "0.4"}


def learning_curves(*comparisons: Comparison) -> Figure:
    """Each champion on fresh episodes: the median seed, with the quartiles shaded."""
    figure, axes = new_figure(1, len(comparisons), squeeze=False)
    for panel, comparison in zip(axes.flat, comparisons, strict=True):
        experiment, highest, lowest = comparison.experiment, [], []
        for method, outcomes in comparison.outcomes.items():
            low, median, high = np.quantile([o.curve for o in outcomes], [0.25, 0.5, 0.75], axis=0)
            colour = _COLOURS[method.split(",")[0]]
            style = ":" if method == CONTROL else "--" if "basic" in method else "-"
            panel.plot(experiment.checkpoints, median, style, color=colour, label=method)
            panel.fill_between(experiment.checkpoints, low, high, color=colour, alpha=0.1, lw=0)
            highest.append(high.max())
            lowest.append(median[len(median) // 3 :].min())
        # The first, failing policies would squash the differences that matter.
        margin = 0.08 * (max(highest) - min(lowest)) + 1e-9
        panel.set(
            title=experiment.title,
            xlabel="Environment steps, validation included",
            ylabel=experiment.measure_name,
            xscale="log",
            ylim=(min(lowest) - margin, max(highest) + margin),
        )
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.tick_params(axis="x", which="minor", labelbottom=False)
    handles, labels = axes.flat[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, fontsize=7, frameon=False)
    return figure


def parameter_paths(comparison: Comparison, names: list[str]) -> Figure:
    """The full method's factors: in bold for its median seed, and faint for the others."""
    figure, panel = new_figure()
    for outcome in comparison.outcomes[FULL_METHOD]:
        bold = outcome is comparison.typical
        for name, factors in zip(names, outcome.path.T, strict=False):
            colour, label = f"C{sorted(set(names), key=names.index).index(name)}", name * bold
            panel.plot(
                factors,
                color=colour,
                lw=1.5 if bold else 0.6,
                alpha=1 if bold else 0.2,
                label=label,
            )
    handles, labels = panel.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    figure.legend(
        once.values(), once, loc="outside lower center", ncols=5, fontsize=8, frameon=False
    )
    panel.set(
        title=f"{FULL_METHOD}: the particles' centre\n(bold: the median seed)",
        xlabel="Generation",
        ylabel="Factor on the default length scale",
        yscale="log",
    )
    panel.locator_params(axis="x", integer=True)
    return figure
