"""`klrl reproduce mountain-car`."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from klrl.agents.evaluation import evaluate
from klrl.agents.gp_sarsa import GPSARSA
from klrl.studies.kernel_selection import Experiment, compare
from klrl.studies.report import Report, new_figure
from klrl.studies.runs import Run
from klrl.studies.selection_figures import learning_curves, parameter_paths
from klrl.studies.statistics import mean_estimate

FULL = Experiment(
    name="mountain-car",
    title="Mountain Car",
    env_id="klrl/MountainCar-v0",
    steps=3_000_000,
    seeds=10,
    episodes=20_000,
    agent_options={"gamma": 0.99, "epsilon": 0.03, "noise": 1.0, "max_size": 100},
)
QUICK = replace(FULL, steps=60_000, seeds=2, episodes=100)


class PushAlong:
    """Always pushes the way the car moves."""

    def predict(self, observation: Any, deterministic: bool) -> tuple[int, None]:
        return (2 if observation[1] > 0 else 0), None


def reproduce(run: Run) -> Report:
    experiment = QUICK if run.quick else FULL
    comparison = compare(experiment, run)
    pushed = evaluate(PushAlong(), experiment.make_env(), experiment.episodes, rng=run.seed)
    rule = mean_estimate(pushed.returns)
    return Report(
        [comparison.table(f"Always pushing the way the car moves returns {rule:.1f}.")],
        comparison.data() | {"push_along": rule},
        {
            "learning_curves": learning_curves(comparison),
            "kernel_parameters": parameter_paths(comparison, ["position", "velocity", "push"]),
            "value_surface": _value_surface(comparison.typical.champion),
        },
    )


def _value_surface(champion: GPSARSA) -> Figure:
    x, v = np.meshgrid(np.linspace(-1.2, 0.5, 150), np.linspace(-0.07, 0.07, 150))
    values = champion.values(np.column_stack([x.ravel(), v.ravel()])).reshape(*x.shape, 3)
    figure, (surface, policy) = new_figure(1, 2, sharey=True)
    figure.colorbar(surface.contourf(x, v, values.max(axis=2), 16), label="Value")
    colours = ListedColormap(["C0", "0.9", "C1"])
    pushes = policy.pcolormesh(x, v, values.argmax(axis=2), cmap=colours, vmin=-0.5, vmax=2.5)
    figure.colorbar(pushes).set_ticks([0, 1, 2], labels=["left", "coast", "right"])
    surface.set(title="The median champion's values", xlabel="Position", ylabel="Velocity")
    policy.set(title="Its actions", xlabel="Position")
    return figure
