"""GPDyna beside the model-free agents and the published scores, as a table and as learning curves.

python bench/learning/comparison.py smooth contacts --jobs 2 --figure docs/gp-dyna.png

The runs are those of suite.py, and are kept in the same folder.
"""

from pathlib import Path

import numpy as np

from klrl._figures import write_figure
from klrl.cli.output import Output, show
from klrl.studies.report import Table, new_figure
from klrl.studies.statistics import median_estimate
from suite import (
    argument_parser,
    final_scores,
    interquartile_mean,
    named_problems,
    over_seeds,
    run_suite,
)

CHECKS, PANELS_ACROSS = 5, 4
AGENTS = {"GPDyna": "klrl:GPDyna", "KernelPG or GPFittedQ": "model-free"}
PUBLISHED = {"SAC at 50,000 steps": "C2", "TD-MPC2 at 50,000 steps": "C3"}


def row(problem, dyna, model_free):
    return [
        problem.name,
        f"{problem.steps:,}",
        *(
            f"{median_estimate([run['curve'][-1] for run in runs]):.4g}"
            for runs in (dyna, model_free)
        ),
        f"{problem.solved:g}",
        "; ".join(map(str, problem.published)),
        f"{np.median([run['seconds'] for run in dyna]):.0f}",
    ]


def curves(problems, results):
    """Medians, in a band from the worst seed to the best."""
    rows = len(problems) // PANELS_ACROSS + 1
    figure, axes = new_figure(rows, PANELS_ACROSS, squeeze=False)
    figure.set_size_inches(3.0 * PANELS_ACROSS, 2.1 * rows)
    for problem, panel in zip(problems, axes.flat, strict=False):
        marks = np.linspace(0, problem.steps, CHECKS + 1)[1:]
        for label, runs in zip(AGENTS, results, strict=True):
            returns = np.array([run["curve"] for run in runs[problem]])
            (line,) = panel.plot(marks, np.median(returns, axis=0), marker=".", label=label)
            panel.fill_between(
                marks, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.2
            )
        panel.axhline(problem.solved, color="grey", linestyle=":", label="Counts as solved")
        for (label, colour), value in zip(PUBLISHED.items(), problem.published, strict=False):
            panel.axhline(value, color=colour, linestyle="--", linewidth=1, label=label)
        panel.set(title=problem.name, xlim=(0, None))
    for panel in axes.flat[len(problems) :]:
        panel.axis("off")
    lines = {line.get_label(): line for panel in axes.flat for line in panel.get_lines()}
    axes.flat[len(problems)].legend(lines.values(), lines, loc="center", frameon=False)
    figure.supxlabel("Environment steps")
    figure.supylabel("Return")
    return figure


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--figure", type=Path, help="where to draw the curves")
    arguments = parser.parse_args()
    problems = named_problems(arguments.problems)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    results = [
        run_suite(
            problems, name, {}, seeds, folder=arguments.out, checks=CHECKS, jobs=arguments.jobs
        )
        for name in AGENTS.values()
    ]
    columns = ["Problem", "Steps", *AGENTS, "Solved", "SAC; TD-MPC2", "GPDyna's CPU s"]
    rows = [row(problem, *(each[problem] for each in results)) for problem in problems]
    notes = [
        f"{label}: interquartile mean {over_seeds(interquartile_mean, final_scores(each)):.2f}"
        for label, each in zip(AGENTS, results, strict=True)
    ]
    if arguments.figure:
        write_figure(arguments.figure, curves(problems, results))
    table = Table(f"Seeds {seeds[0]} to {seeds[-1]}", columns, rows, notes)
    data = {
        label: {p.name: each[p] for p in problems}
        for label, each in zip(AGENTS, results, strict=True)
    }
    show(Output([table], data), as_json=arguments.json)


if __name__ == "__main__":
    main()
