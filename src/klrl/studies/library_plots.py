"""Pictures for reading a library of models."""

import math
from collections.abc import Mapping
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from klrl.lifelong.learner import LifelongPG
from klrl.studies.model_tables import trained_method
from klrl.studies.report import new_figure
from klrl.studies.transfer_tables import Results

_MAX_POLICIES, _PANELS_ACROSS = 8, 4
_LINES: dict[str, dict[str, Any]] = {
    "scratch": {"color": "grey", "label": "from scratch"},
    "nearest": {"color": "C1", "label": "from the nearest stored task"},
    "library": {"color": "C0", "label": "with the library", "linewidth": 2.5},
    "trained": {"color": "black", "label": "a trained policy", "linestyle": "--", "linewidth": 1},
}


def plot_first_episodes(results: Results) -> Figure:
    """The mean reward at each step of the new tasks' first episodes. It is 0 after an ending."""
    figure, axes = _panels(len(results), 3)
    for axis, (family, methods) in zip(axes, results.items(), strict=True):
        episodes = {name: [t["first_episode"] for t in m["traces"]] for name, m in methods.items()}
        episodes["trained"] = [t["trained"] for t in methods[trained_method(methods)]["traces"]]
        for name, rewards in episodes.items():
            axis.plot(np.mean([*zip_longest(*rewards, fillvalue=0)], axis=1), **_LINES[name])
        axis.set_title(family, parse_math=False)
        axis.set(xlabel="step of the first episode", ylabel="mean reward")
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_codes_by_parameter(learner: LifelongPG, params: Mapping[Any, Mapping[str, Any]]) -> Figure:
    """For each of the tasks' parameters, the entry of their codes that follows it best."""
    every = learner.codes
    names, codes = [*next(iter(params.values()))], np.array([every[task] for task in params])
    figure, axes = _panels(len(names))
    for name, axis in zip(names, axes, strict=True):
        values = [each[name] for each in params.values()]
        if not all(isinstance(value, Real) for value in values):
            values = [str(value).replace("$", r"\$") for value in values]
        axis.set_xlabel(name, parse_math=False)
        if codes.shape[1]:
            # The entry that moves least between tasks that are next to each other in the parameter.
            steps = np.diff(codes[np.argsort(values, kind="stable")], axis=0)
            atom = int((np.square(steps).sum(axis=0) / (codes.var(axis=0) + 1e-300)).argmin())
            axis.scatter(values, codes[:, atom])
            axis.set_ylabel(f"code of atom {atom + 1}")
    figure.suptitle("Codes against the tasks' parameters, which the learner never sees")
    return figure


def plot_policies(learner: LifelongPG) -> Figure:
    """Each task's first action at its stored steps, over the two inputs that affect it most."""
    names = learner.tasks[:_MAX_POLICIES]
    figure, axes = _panels(len(names))
    for name, axis in zip(names, axes, strict=True):
        task = learner.library.tasks[name]
        observed, actions = task.interface.observations.size, task.interface.actions
        states = task.steps.states
        slopes = task.policy.gradients(states)[:, :observed] * states[:, :observed].std(axis=0)
        x, y = np.resize(np.sort(np.argsort(-np.abs(slopes).mean(axis=0))[:2]), 2)
        outputs = task.policy(states)
        chosen = outputs.argmax(axis=1) if actions.count else actions.applied(outputs)[:, 0]
        dots = axis.scatter(states[:, x], states[:, y], c=chosen, s=10, cmap="coolwarm")
        axis.set(xlabel=f"observation[{x}]", ylabel=f"observation[{y}]")
        axis.set_title(name if isinstance(name, str) else f"task {name}", parse_math=False)
        figure.colorbar(dots, ax=axis, label="action")
    figure.suptitle("Each policy's action at the steps that its task remembers")
    return figure


def _panels(count: int, across: int = _PANELS_ACROSS) -> tuple[Figure, list[Any]]:
    rows, columns = math.ceil(count / across), min(count, across)
    figure, axes = new_figure(rows, columns, squeeze=False)
    figure.set_size_inches(max(3.4 * columns, 6), 2.9 * rows)
    for unused in axes.flat[count:]:
        unused.axis("off")
    return figure, [*axes.flat[:count]]
