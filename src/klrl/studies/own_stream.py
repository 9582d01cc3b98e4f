"""The transfer measurements on a user's task family, learned as one stream."""

from collections.abc import Callable
from typing import Any

import numpy as np

from klrl._progress import progress
from klrl._seeds import derive_seed
from klrl.lifelong.models.learner import LifelongDyna
from klrl.studies.library_plots import plot_codes_by_parameter, plot_policies
from klrl.studies.model_tables import model_tables
from klrl.studies.report import Report, Table
from klrl.studies.runs import Run
from klrl.studies.streams import LEARNERS, Learner, Protocol, Trace, follow_stream, retention, sizes
from klrl.studies.transfer_plots import plot_atoms, plot_codes, plot_curves
from klrl.studies.transfer_tables import summarise, transfer_tables

_LISTED_TASKS = 10


def learn_stream(
    run: Run, protocol: Protocol, library: Learner, count: int, *, baselines: bool
) -> tuple[Learner, Report]:
    """Adds `count` tasks to `library`, beside learning each from scratch."""
    first = len(library.tasks)  # so that a saved library meets tasks it has not seen
    tasks = [derive_seed(run.seed, number) for number in range(first, first + count)]
    scratch = run.map("scratch", protocol.scratch, [(task,) for task in tasks])
    references = [trace["reference"] for trace in scratch]

    controls: dict[str, Callable[[int], Learner]] = {**LEARNERS}
    if isinstance(library, LifelongDyna):
        controls = {"nearest": lambda seed: LifelongDyna(start="nearest", rng=seed)}
    learners = {method: make(run.seed) for method, make in controls.items() if baselines}
    learners["library"] = library
    results: dict[str, Any] = {"scratch": {"traces": scratch}}
    for method, start in learners.items():
        checkpoint = run.checkpoints and run.checkpoints / f"{method}.klrl"
        with progress(method, count, shown=run.progress_bar) as report:
            learner, traces = follow_stream(protocol, start, tasks, references, checkpoint, report)
        kept = retention(protocol, learner, tasks, [trace["curve"][-1] for trace in traces])
        results[method] = kept | {"traces": traces, "sizes": [_sizes(learner, traces)]}
        learners[method] = learner

    library, by_family = learners["library"], {protocol.family.env_id: results}
    params = dict(zip(library.tasks[first:], map(protocol.params, tasks), strict=True))
    data: dict[str, Any] = {"params": params, "tasks": by_family}
    figures = {"curves": plot_curves(by_family, protocol.curve_steps)}
    if isinstance(library, LifelongDyna):
        data["resemblance"] = {name: library.resemblance(name) for name in params}
        tables = [
            *model_tables(by_family, 1, protocol.steps),
            _neighbours(params, data["resemblance"]),
        ]
        figures["codes"] = plot_codes_by_parameter(library, params)
        figures["policies"] = plot_policies(library)
    else:
        data["summary"], skills = summarise(by_family, protocol.steps), library.export()
        tables = transfer_tables(data["summary"], protocol.steps)
        figures["atoms"] = plot_atoms(skills, skills.pool, *_principal_plane(skills.pool))
        figures["codes"] = plot_codes(skills)
    return library, Report(tables, data, figures)


def _sizes(learner: Learner, traces: list[Trace]) -> dict[str, int]:
    if not isinstance(learner, LifelongDyna):
        return sizes(learner)
    stored = int(np.mean([trace["stored"] for trace in traces]) * len(learner.tasks))
    return {"tasks": len(learner.tasks), "library": learner.nbytes, "stored": stored}


def _neighbours(
    params: dict[Any, dict[str, Any]], resemblance: dict[Any, dict[Any, float]]
) -> Table:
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
    centred = np.zeros((len(points) + 2, points.shape[1] + 2))  # padded, so that a plane exists
    if len(points):
        centred[:-2, :-2] = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)
    directions = np.linalg.svd(centred, full_matrices=False)[2][:2]
    return centred[:-2] @ directions.T, ("states, principal component 1", "component 2")
