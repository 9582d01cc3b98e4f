"""`klrl reproduce capture-go`."""

from dataclasses import replace

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from klrl.control.evaluation import Evaluation, evaluate
from klrl.studies.kernel_selection import FULL_METHOD, Comparison, Experiment, compare
from klrl.studies.report import Report, new_figure
from klrl.studies.runs import Run
from klrl.studies.selection_figures import learning_curves, parameter_paths
from klrl.studies.statistics import median_estimate


def percent_won(evaluation: Evaluation) -> float:
    return 100 * float(np.mean(evaluation.returns > 0))


FULL = Experiment(
    name="random",
    title="Capture Go, random opponent",
    env_id="klrl/CaptureGo-v0",
    steps=400_000,
    seeds=6,
    episodes=4000,
    agent_options={"gamma": 0.99, "max_size": 100},
    measure=percent_won,
    measure_name="Games won (%)",
)
QUICK = replace(
    FULL, steps=7000, seeds=2, episodes=100, agent_options=FULL.agent_options | {"max_size": 40}
)
# A point is named by how many edges of the board it touches.
_POINT_NAMES = [
    ("inner points", "edges", "corners")[(row in (0, 4)) + (column in (0, 4))]
    for row, column in np.ndindex(5, 5)
]


def reproduce(run: Run) -> Report:
    easy = QUICK if run.quick else FULL
    hard = replace(
        easy,
        name="tactical",
        title="Capture Go, tactical opponent",
        env_options={"opponent": "tactical"},
    )
    random, tactical = compare(easy, run), compare(hard, run)
    unprepared = median_estimate(
        [
            percent_won(evaluate(outcome.champion, hard.make_env(), hard.episodes, rng=run.seed))
            for outcome in random.outcomes[FULL_METHOD]
        ]
    )
    note = f"{FULL_METHOD} trained only against the random opponent wins {unprepared:.1f}% here."
    return Report(
        [random.table(), tactical.table(note)],
        {"random": random.data(), "tactical": tactical.data(), "random_on_tactical": unprepared},
        {
            "learning_curves": learning_curves(random, tactical),
            "kernel_parameters": parameter_paths(random, _POINT_NAMES),
            "board": _boards(random, tactical),
        },
    )


def _boards(*comparisons: Comparison) -> Figure:
    """The full method's kernel weights 1/(2ℓ²) and its values, as medians over the seeds."""
    figure, axes = new_figure(len(comparisons), 2)
    for (left, right), comparison in zip(axes, comparisons, strict=True):
        champions = [outcome.champion for outcome in comparison.outcomes[FULL_METHOD]]
        lengths = np.median([c.kernel.params["length_scale"] for c in champions], axis=0)
        openings = np.median([c.values(np.zeros(25))[:25] for c in champions], axis=0)
        weights = left.imshow(0.5 / lengths.reshape(5, 5) ** 2, norm=LogNorm())
        figure.colorbar(weights, label="Kernel weight")
        figure.colorbar(right.imshow(openings.reshape(5, 5)), label="Value of the first move")
        for board in (left, right):
            board.set(title=comparison.experiment.title, xticks=[], yticks=[])
    return figure
