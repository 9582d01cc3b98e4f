"""`klrl lifelong ENV_ID --vary NAME=LOW:HIGH`."""

import hashlib
from pathlib import Path
from typing import Annotated, Any

import typer

from klrl._checks import as_real
from klrl._parallel import as_jobs
from klrl.cli.environments import (
    ENV_ID_HELP,
    EnvArgOption,
    directory_name,
    make_env,
    parse_value,
    parse_values,
    split_pairs,
)
from klrl.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    SchedulerOption,
    SeedOption,
    workers_of,
)
from klrl.cli.output import printable, show, shows_progress
from klrl.cli.saved import LIBRARY_FILE
from klrl.envs.families import TaskFamily
from klrl.lifelong.learner import LifelongPG
from klrl.storage import load
from klrl.studies.report import REPORT_FILES
from klrl.studies.runs import Run, RunDirectory
from klrl.studies.streams import Protocol


def lifelong(
    env_id: Annotated[str, typer.Argument(metavar="ENV_ID", help=ENV_ID_HELP)],
    vary: Annotated[
        list[str],
        typer.Option(metavar="NAME=LOW:HIGH|A,B", help="A range or choices; may be repeated."),
    ],
    tasks: Annotated[int, typer.Option(min=1, max=100_000, help="Tasks to learn.")] = 20,
    steps: Annotated[int, typer.Option(min=1, help="Environment steps a task.")] = 20_000,
    env_arg: EnvArgOption = None,
    library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A saved library to add the tasks to.")
    ] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Also fine-tuning, stored policies and PG-ELLA.")
    ] = False,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes to score a policy on.")] = 10,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Learn a stream of tasks with one library, beside learning each from scratch.

    If it is stopped, the same command goes on from the last task that it finished.
    """
    from klrl.studies.own_stream import learn_stream  # which loads Matplotlib

    varied, fixed = split_pairs(vary, "--vary"), split_pairs(env_arg, "--env-arg")
    if both := varied.keys() & fixed.keys():
        raise ValueError(f"{min(both)} is given by both --vary and --env-arg")
    ranges = {name: _parse_range(name, text) for name, text in varied.items()}
    family = TaskFamily(env_id, ranges, parse_values(fixed), make_env)
    learner = LifelongPG(rng=seed) if library is None else _load_library(library)
    with family.make(family.draw(seed)) as env:
        learner._require_spaces_of(env)

    suffix = f"-from{len(learner.tasks)}" * bool(library) + f"-seed{seed}" * bool(seed)
    settings = {
        "env": env_id,
        "vary": varied,
        "env_args": fixed,
        "tasks": tasks,
        "steps": steps,
        "library": library and hashlib.sha256(library.read_bytes()).hexdigest(),
        "baselines": baselines,
        "episodes": episodes,
        "seed": seed,
    }
    as_jobs(jobs)
    directory = RunDirectory(
        out or Path("results", f"lifelong-{directory_name(env_id)}{suffix}"),
        settings,
        outputs=[LIBRARY_FILE, *REPORT_FILES],
        overwrite=overwrite,
    )
    run = Run(seed, n_jobs=jobs, checkpoints=directory.checkpoints, progress_bar=shows_progress())
    with directory.released_if_empty(), workers_of(scheduler):
        protocol = Protocol(family, steps, episodes)
        learner, report = learn_stream(run, protocol, learner, tasks, baselines=baselines)
    learner.save(directory.path / LIBRARY_FILE)
    report.write(directory.path)
    directory.discard_checkpoints()
    show(report.tables, report.data, as_json=as_json)
    typer.echo(printable(f"The library, results and figures are in {directory.path}"), err=True)


def _parse_range(name: str, text: str) -> tuple[float, float] | list[Any]:
    separator = "," if "," in text or ":" not in text else ":"
    values = [parse_value(part.strip()) for part in text.split(separator)]
    if separator == "," and len(values) > 1:
        return values
    if len(values) != 2:
        raise ValueError(f"--vary takes {name}=LOW:HIGH or {name}=A,B,..., got {text!r}")
    low = as_real(values[0], f"the low end of --vary {name}")
    return low, as_real(values[1], f"the high end of --vary {name}", minimum=low)


def _load_library(path: Path) -> LifelongPG:
    model = load(path)
    if not isinstance(model, LifelongPG):
        raise ValueError(
            f"--library must hold a LifelongPG, and {path} holds a {type(model).__name__}"
        )
    return model
