"""The tables and figures of the spring-mass study."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator, NullFormatter

from klrl._checks import Array
from klrl.studies.report import Report, Table, legend_below, new_figure
from klrl.studies.statistics import mean_estimate

Results = list[dict[str, Any]]  # There is one entry for each run.

_PAPER = {"pSTL": -0.8809, "pLL": -0.8132, "kSTL": -0.2781, "kLL": -0.2307}
_ATOMS = 10
_FEW_ATOMS = 3
_KEY = "STL: each task learned alone.  LL: through the library.  k: RBF kernel.  p: affine policy."


def lifelong_report(
    kernel: Results, linear: Results, optima: list[float], settings: dict[str, Any]
) -> Report:
    rewards = {  # runs × tasks
        "pSTL": np.array([run["rewards"] for run in linear]),
        "pLL, closed form": _collect(linear, "closed form", _ATOMS),
        "pLL, SGD": _collect(linear, "SGD", _ATOMS),
        "kSTL": np.array([run["rewards"] for run in kernel]),
        "kLL, closed form": _collect(kernel, "closed form", _ATOMS),
        "kLL, SGD": _collect(kernel, "SGD", _ATOMS),
        "frozen, first tasks": _collect(kernel, "frozen, first tasks", _ATOMS),
        "frozen, random": _collect(kernel, "frozen, random", _ATOMS),
    }
    optimum = float(np.mean(optima))
    table_2 = {name: mean_estimate(values.mean(axis=1)) for name, values in rewards.items()}
    by_atoms = {
        name: {count: mean_estimate(_collect(kernel, name, count).mean(axis=1)) for count in counts}
        for name, counts in kernel[0]["libraries"].items()
    }
    return Report(
        [_table_2(table_2, optimum, settings), _atoms_table(by_atoms, settings)],
        {
            "settings": settings,
            "table_2": table_2,
            "paper": _PAPER,
            "optimum": optimum,
            "reward_by_atoms": by_atoms,
            "runs": {"kernel": kernel, "linear": linear},
        },
        {
            "figure-2": _convergence(kernel, linear, optimum, settings),
            "figure-3": _per_task(rewards, np.array(optima)),
            "reward-by-atoms": _reward_by_atoms(by_atoms, table_2["kSTL"].value, optimum),
        },
    )


def _collect(runs: Results, library: str, atoms: int, field: str = "rewards") -> Array:
    return np.array([run["libraries"][library][atoms][field] for run in runs])


def _table_2(estimates: dict[str, Any], optimum: float, settings: dict[str, Any]) -> Table:
    baseline = estimates["pSTL"].value
    rows = [
        [
            name,
            f"{estimate:.4f}",
            f"{1 - estimate.value / baseline:.1%}",
            f"{_PAPER[method]:.4f}" if (method := name.split(",")[0]) in _PAPER else "",
        ]
        for name, estimate in estimates.items()
    ]
    notes = [
        f"{settings['runs']} run(s) of {settings['steps_per_task']:,} steps a task, with RBF "
        f"bandwidth {settings['bandwidth']:g}. Brackets are 95% intervals over runs.",
        "The paper gives no time step or budget, so its figures are not comparable with these.",
    ]
    if tuning := settings["tuning"]:
        notes.append(f"Choosing the settings on 8 tasks took {tuning['steps']:,} more steps:")
        notes += [
            f"  {prefix}LL, {update}: μ = {chosen['sparsity']:g}, λ = {chosen['regularization']:g}"
            for prefix, by_update in tuning["penalties"].items()
            for update, chosen in by_update.items()
        ]
    return Table(
        f"Table 2: mean reward per step on the 24 spring-mass tasks, K = {_ATOMS}",
        ["Method", "Reward", "Gain on pSTL", "Paper"],
        [*rows, ["optimum", f"{optimum:.4f}", f"{1 - optimum / baseline:.1%}", ""]],
        notes,
    )


def _atoms_table(by_atoms: dict[str, dict[int, Any]], settings: dict[str, Any]) -> Table:
    return Table(
        "kLL's reward against the number of atoms",
        ["K", *by_atoms],
        [
            [str(count), *(f"{library[count]:.3f}" for library in by_atoms.values())]
            for count in settings["atom_counts"]
        ],
        [f"SGD makes {settings['sgd_passes']} passes over the tasks, and the others make one."],
    )


def _cost_axis(axis: Any) -> None:
    """Rewards span two decades below zero, so their size is drawn on a downward log scale."""
    axis.set_yscale("log")
    axis.invert_yaxis()
    low, high = sorted(axis.get_ylim())
    ticks = [tick for tick in (0.15, 0.2, 0.3, 0.5, 1, 2, 5, 10, 20, 50) if low <= tick <= high]
    axis.set_yticks(ticks)
    axis.yaxis.set_major_formatter(FormatStrFormatter("−%g"))
    axis.yaxis.set_minor_formatter(NullFormatter())
    axis.set_ylabel("mean reward per step (log scale)")


def _convergence(
    kernel: Results, linear: Results, optimum: float, settings: dict[str, Any]
) -> Figure:
    figure, (single, library) = new_figure(1, 2)
    for name, runs in {"kSTL": kernel, "pSTL": linear}.items():
        costs = -np.array([run["curve"] for run in runs])
        single.plot(settings["curve_steps"], costs.mean(axis=0), label=name)
        single.fill_between(
            settings["curve_steps"], costs.min(axis=0), costs.max(axis=0), alpha=0.2
        )
    single.axhline(-optimum, color="black", linestyle=":", label="optimum")
    _cost_axis(single)
    single.set(title="(a) Single-task learning: mean and range of runs", xlabel="steps a task")
    legend_below(single, columns=3)

    for colour, atoms in (("C0", _ATOMS), ("C1", _FEW_ATOMS)):
        objective = _collect(kernel, "SGD", atoms, "objective").mean(axis=0)
        library.plot(range(1, len(objective) + 1), objective, colour, label=f"SGD, K = {atoms}")
        closed = _collect(kernel, "closed form", atoms, "objective").mean()
        library.axhline(closed, color=colour, linestyle="--", label=f"closed form, K = {atoms}")
    library.set(
        title="(b) kLL: fitting K atoms to the tasks' policies",
        xlabel="passes over the tasks",
        ylabel="library's loss: misfit + penalties\n(the paper's equation 8)",
        yscale="log",
    )
    library.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(library, columns=2)
    return _with_key(figure)


def _per_task(rewards: dict[str, Array], optima: Array) -> Figure:
    figure, axes = new_figure(1, 2, sharey=True)
    tasks = np.arange(1, len(optima) + 1)
    for axis, panel, other in zip(axes, "ab", ("kSTL", "pLL, closed form"), strict=True):
        for shift, name in ((-0.18, "kLL, closed form"), (0.18, other)):
            mean, spread = rewards[name].mean(axis=0), rewards[name].std(axis=0)
            axis.errorbar(tasks + shift, mean, spread, fmt="o", markersize=3, label=name)
        axis.hlines(optima, tasks - 0.45, tasks + 0.45, "black", linewidth=0.8, label="optimum")
        axis.set(title=f"({panel}) Each task: mean ± sd of runs", xlabel="task")
        legend_below(axis, columns=3)
    axes[0].set_ylabel("mean reward per step")
    return _with_key(figure)


def _reward_by_atoms(by_atoms: dict[str, dict[int, Any]], single: float, optimum: float) -> Figure:
    figure, axis = new_figure()
    for name, estimates in by_atoms.items():
        axis.plot(list(estimates), [-each.value for each in estimates.values()], "o-", label=name)
    axis.axhline(-single, color="grey", linestyle="--", label="each task alone")
    axis.axhline(-optimum, color="black", linestyle=":", label="optimum")
    _cost_axis(axis)
    axis.set(title="The library's policies (kLL), by how it is updated", xlabel="K, its atoms")
    axis.set_xticks(list(by_atoms["SGD"]))
    legend_below(axis, columns=3)
    return figure


def _with_key(figure: Figure) -> Figure:
    figure.supxlabel(_KEY, size="small", color="0.3")
    return figure
