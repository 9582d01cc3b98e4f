"""`klrl reproduce mountain-car`."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from klrl.agents.sarsa.agent import GPSARSA
from klrl.control.evaluation import evaluate
from klrl.selection.rkrl import RKRL
from klrl.studies.kernel_selection import Experiment, compare
from klrl.studies.report import Report, Table, new_figure
from klrl.studies.runs import Run
from klrl.studies.selection_figures import learning_curves, parameter_paths
from klrl.studies.statistics import mean_estimate, median_estimate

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
    jobs = [(experiment, run.seed + number) for number in range(experiment.seeds)]
    returns, gains = np.transpose(run.map("defaults", _with_defaults, jobs))
    defaults = Table(
        "RKRL with all its defaults",
        ["Return", "Gain on that rule", "The least gain of any seed"],
        [
            [
                f"{median_estimate(returns):.1f}",
                f"{median_estimate(gains):+.1f}",
                f"{min(gains):+.1f}",
            ]
        ],
    )
    return Report(
        [comparison.table(f"Always pushing the way the car moves returns {rule:.1f}."), defaults],
        comparison.data() | {"push_along": rule, "defaults": {"scores": returns, "gains": gains}},
        {
            "learning_curves": learning_curves(comparison),
            "kernel_parameters": parameter_paths(comparison, ["position", "velocity", "push"]),
            "value_surface": _value_surface(comparison.typical.champion),
        },
    )


def _with_defaults(experiment: Experiment, seed: int) -> list[float]:
    """RKRL's return, and its gain over `PushAlong` on the same episodes."""
    env = experiment.make_env()
    agent = RKRL(env, rng=seed).learn(experiment.steps)
    own, rule = (
        evaluate(each, env, experiment.episodes, rng=seed).mean for each in (agent, PushAlong())
    )
    return [own, own - rule]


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
