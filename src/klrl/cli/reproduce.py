"""`klrl reproduce STUDY`."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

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
from klrl.studies.report import REPORT_FILES
from klrl.studies.runs import Run, RunDirectory


class Study(StrEnum):
    lifelong = "lifelong"
    transfer = "transfer"
    mountain_car = "mountain-car"
    sailboat = "sailboat"
    capture_go = "capture-go"


def reproduce(
    study: Annotated[Study, typer.Argument(help="The experiment to run.")],
    quick: Annotated[bool, typer.Option("--quick", help="A small run, in seconds.")] = False,
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose the lifelong study's settings as its paper does.")
    ] = False,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Run a study: print its tables, and write its JSON and figures.

    If it is stopped, the same command goes on from its checkpoints.
    """
    if tune and study is not Study.lifelong:
        raise ValueError("--tune is only for the lifelong study")
    name = f"{study}{'-quick' * quick}{'-tuned' * tune}{f'-seed{seed}' * bool(seed)}"
    directory = RunDirectory(
        out or Path("results", name),
        {"study": study, "quick": quick, "tune": tune, "seed": seed},
        outputs=REPORT_FILES,
        overwrite=overwrite,
    )
    run = Run(seed, quick, jobs, directory.checkpoints, shows_progress())
    module = import_module(f"klrl.studies.{study.name}")
    with directory.released_if_empty(), workers_of(scheduler):
        report = module.reproduce(run, tune=True) if tune else module.reproduce(run)
    report.write(directory.path)
    directory.discard_checkpoints()
    show(report.tables, report.data, as_json=as_json)
    typer.echo(printable(f"Results and figures are in {directory.path}"), err=True)
