"""The transfer measurements on a user's task family, learned as one stream."""

from typing import Any

import numpy as np

from klrl._progress import progress
from klrl._seeds import derive_seed
from klrl.lifelong.learner import LifelongPG
from klrl.studies.report import Report
from klrl.studies.runs import Run
from klrl.studies.streams import LEARNERS, Protocol, follow_stream, retention, sizes
from klrl.studies.transfer_plots import plot_atoms, plot_codes, plot_curves
from klrl.studies.transfer_tables import summarise, transfer_tables


def learn_stream(
    run: Run, protocol: Protocol, library: LifelongPG, count: int, *, baselines: bool
) -> tuple[LifelongPG, Report]:
    """Adds `count` tasks to `library`, beside learning each from scratch."""
    first = len(library.tasks)  # so that a saved library meets tasks it has not seen
    tasks = [derive_seed(run.seed, number) for number in range(first, first + count)]
    scratch = run.map("scratch", protocol.scratch, [(task,) for task in tasks])
    references = [trace["reference"] for trace in scratch]

    learners = {method: make(run.seed) for method, make in LEARNERS.items() if baselines}
    learners["library"] = library
    results: dict[str, Any] = {"scratch": {"traces": scratch}}
    for method, start in learners.items():
        checkpoint = run.checkpoints and run.checkpoints / f"{method}.klrl"
        with progress(method, count, shown=run.progress_bar) as report:
            learner, traces = follow_stream(protocol, start, tasks, references, checkpoint, report)
        kept = retention(protocol, learner, tasks, [trace["curve"][-1] for trace in traces])
        results[method] = kept | {"traces": traces, "sizes": [sizes(learner)]}
        learners[method] = learner

    library = learners["library"]
    by_family = {protocol.family.env_id: results}
    summary, skills = summarise(by_family, protocol.steps), library.export()
    params = dict(zip(library.tasks[first:], map(protocol.params, tasks), strict=True))
    return library, Report(
        transfer_tables(summary, protocol.steps),
        {"summary": summary, "params": params, "tasks": by_family},
        {
            "curves": plot_curves(by_family, protocol.curve_steps),
            "atoms": plot_atoms(skills, skills.pool, *_principal_plane(skills.pool)),
            "codes": plot_codes(skills),
        },
    )


def _principal_plane(points: Any) -> tuple[Any, tuple[str, str]]:
    centred = np.zeros((len(points) + 2, points.shape[1] + 2))  # padded, so that a plane exists
    if len(points):
        centred[:-2, :-2] = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)
    directions = np.linalg.svd(centred, full_matrices=False)[2][:2]
    return centred[:-2] @ directions.T, ("pool, component 1", "component 2")
