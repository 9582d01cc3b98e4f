"""The transfer measurements on a user's task family, learned as one stream."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from klrl._progress import progress
from klrl._seeds import derive_seed
from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.dyna.agent import GPDyna
from klrl.lifelong.learner import LifelongPG
from klrl.parts.task_names import TaskName
from klrl.studies.library_plots import plot_codes_by_parameter, plot_first_episodes, plot_policies
from klrl.studies.model_tables import model_tables
from klrl.studies.report import Report, Table
from klrl.studies.runs import Run
from klrl.studies.streams import (
    LEARNERS,
    Protocol,
    Trace,
    follow_stream,
    retention,
    sizes,
    stored_size,
)
from klrl.studies.transfer_plots import plot_atoms, plot_codes, plot_curves
from klrl.studies.transfer_tables import Results, summarise, transfer_tables

_LISTED_TASKS = 10


Params = dict[TaskName, dict[str, Any]]


class _Study(NamedTuple):
    """The parts of the comparison that depend on what the tasks share."""

    controls: Mapping[str, Callable[[int], LifelongPG]]
    measure_task: Callable[[LifelongPG], Trace]
    sizes: Callable[[LifelongPG, list[Trace]], dict[str, int]]
    report: Callable[[LifelongPG, Params, Results, int], Report]


def learn_stream(
    run: Run, protocol: Protocol, library: LifelongPG, count: int, *, baselines: bool
) -> tuple[LifelongPG, Report]:
    """Add `count` tasks to `library`, and learn each from scratch for comparison."""
    first = len(library.tasks)  # A saved library must meet tasks that it has not seen.
    tasks = [derive_seed(run.seed, number) for number in range(first, first + count)]
    scratch = run.map("scratch", protocol.scratch, [(task,) for task in tasks])
    references = [trace["reference"] for trace in scratch]

    study = _STUDIES[library.agent]
    learners = {method: make(run.seed) for method, make in study.controls.items() if baselines}
    learners["library"] = library
    results: dict[str, Any] = {"scratch": {"traces": scratch}}
    for method, start in learners.items():
        checkpoint = run.checkpoints and run.checkpoints / f"{method}.klrl"
        with progress(method, count, shown=run.progress_bar) as report:
            learner, traces = follow_stream(
                protocol, start, tasks, references, checkpoint, report, study.measure_task
            )
        kept = retention(protocol, learner, tasks, [trace["curve"][-1] for trace in traces])
        results[method] = kept | {"traces": traces, "sizes": [study.sizes(learner, traces)]}
        learners[method] = learner

    library, by_family = learners["library"], {protocol.family.env_id: results}
    params = dict(zip(library.tasks[first:], map(protocol.params, tasks), strict=True))
    own = study.report(library, params, by_family, protocol.steps)
    data = {"params": params, "tasks": by_family, **own.data}
    figures = {"curves": plot_curves(by_family, protocol.curve_steps), **own.figures}
    return library, Report(own.tables, data, figures)


def _policy_report(learner: LifelongPG, params: Params, results: Results, steps: int) -> Report:
    summary, skills = summarise(results, steps), learner.export()
    atoms = plot_atoms(skills, skills.pool, *_principal_plane(skills.pool))
    figures = {"atoms": atoms, "codes": plot_codes(skills)}
    return Report(transfer_tables(summary, steps), {"summary": summary}, figures)


def _model_report(learner: LifelongPG, params: Params, results: Results, steps: int) -> Report:
    resemblance = {name: learner.resemblance(name) for name in params}
    tables = [*model_tables(results), _neighbours(params, resemblance)]
    figures = {
        "first-episode": plot_first_episodes(results),
        "codes": plot_codes_by_parameter(learner, params),
        "policies": plot_policies(learner),
    }
    return Report(tables, {"resemblance": resemblance}, figures)


def _model_sizes(learner: LifelongPG, traces: list[Trace]) -> dict[str, int]:
    stored = int(np.mean([trace["stored"] for trace in traces]) * len(learner.tasks))
    return {"tasks": len(learner.tasks), "library": learner.nbytes, "stored": stored}


_STUDIES = {
    KernelPG: _Study(LEARNERS, lambda _: {}, lambda learner, _: sizes(learner), _policy_report),
    GPDyna: _Study(
        {"nearest": lambda seed: LifelongPG(agent=GPDyna, start="nearest", rng=seed)},
        lambda learner: {"stored": stored_size(learner)},
        _model_sizes,
        _model_report,
    ),
}


def _neighbours(params: Params, resemblance: dict[Any, dict[Any, float]]) -> Table:
    rows = [
        [
            str(name),
            ", ".join(
                f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
                for key, value in params[name].items()
            ),
            ", ".join(
                f"{other} ({share:.0%})" for other, share in [*resemblance[name].items()][:2]
            ),
        ]
        for name in [*params][-_LISTED_TASKS:]
    ]
    return Table("The latest tasks", ["Task", "Parameters", "It most resembles"], rows)


def _principal_plane(points: Any) -> tuple[Any, tuple[str, str]]:
    centred = np.zeros((len(points) + 2, points.shape[1] + 2))  # Padding makes a plane exist.
    if len(points):
        centred[:-2, :-2] = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)
    directions = np.linalg.svd(centred, full_matrices=False)[2][:2]
    return centred[:-2] @ directions.T, ("states, principal component 1", "component 2")
