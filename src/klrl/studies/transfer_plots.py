"""Learning curves, atoms and codes of a library."""

import math

import numpy as np
from matplotlib.figure import Figure

from klrl._checks import Array
from klrl.lifelong.skills import SkillSet
from klrl.studies.report import new_figure
from klrl.studies.transfer_tables import Results

_MAX_ATOMS_DRAWN = 10


def plot_curves(results: Results, steps: list[int], stop: int | None = None) -> Figure:
    """Past `stop` steps, only the learner from scratch was still training."""
    columns = min(len(results), 3)
    figure, axes = new_figure(math.ceil(len(results) / columns), columns, squeeze=False)
    for axis, (family, methods) in zip(axes.flat, results.items(), strict=False):
        for method, result in methods.items():
            curves = np.array([trace["curve"] for trace in result["traces"]])
            mean, margin = curves.mean(axis=0), 2 * curves.std(axis=0) / np.sqrt(len(curves))
            axis.plot(steps, mean, label=method, linewidth=2.5 if method == "library" else 1.2)
            axis.fill_between(steps, mean - margin, mean + margin, alpha=0.15)
        if stop is not None:
            axis.axvline(stop, color="grey", linestyle=":", label="only scratch trains on")
        axis.set_title(family, parse_math=False)
        axis.set(
            xlabel="steps on a new task, and on to the episode's end", ylabel="mean return ± 2 s.e."
        )
    for unused in axes.flat[len(results) :]:
        unused.axis("off")
    handles, labels = axes.flat[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3 * columns, frameon=False)
    return figure


def plot_atoms(
    skills: SkillSet, observations: Array, positions: Array, labels: tuple[str, str]
) -> Figure:
    """The first action of each atom at `observations`, which are drawn at `positions` (n × 2)."""
    count = min(skills.atoms.shape[2], _MAX_ATOMS_DRAWN)
    values = skills.kernel.matvec(observations, skills.pool, skills.atoms[:, 0, :count])
    rows, columns = math.ceil(count / 5), min(count, 5)
    figure, axes = new_figure(rows, columns, squeeze=False, sharex=True, sharey=True)
    figure.set_size_inches(2.8 * columns, 2.5 * rows)
    for atom, axis in enumerate(axes.flat[:count]):
        limit = np.abs(values[:, atom]).max(initial=1e-9)
        colours = {"c": values[:, atom], "cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        dots = axis.scatter(*positions.T, s=14, marker="s", linewidths=0, **colours)
        axis.set_title(f"atom {atom + 1}")
        figure.colorbar(dots, ax=axis)
    for unused in axes.flat[count:]:
        unused.axis("off")
    figure.suptitle("The library's atoms, coloured by what each adds to the (first) action")
    figure.supxlabel(labels[0])
    figure.supylabel(labels[1])
    return figure


def plot_codes(skills: SkillSet) -> Figure:
    codes = np.array([skill.code for skill in skills.skills.values()])
    figure, axis = new_figure()
    figure.set_figwidth(9)
    limit = np.abs(codes).max(initial=1e-9)
    extent = (0.5, len(codes) + 0.5, codes.shape[1] + 0.5, 0.5)
    image = axis.imshow(
        codes.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent
    )
    axis.set_title("Codes: each task's policy as a weighted sum of the atoms")
    axis.set(xlabel="task, in order of arrival", ylabel="atom")
    axis.locator_params(integer=True)
    figure.colorbar(image, ax=axis, label="weight")
    return figure
