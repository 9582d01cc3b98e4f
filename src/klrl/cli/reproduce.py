"""`klrl reproduce STUDY`."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from klrl.cli.cluster import workers_of
from klrl.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    SchedulerOption,
    SeedOption,
)
from klrl.cli.output import Output, shows_progress
from klrl.studies.report import REPORT_FILES
from klrl.studies.run_directory import claim_directory
from klrl.studies.runs import Run


class Study(StrEnum):
    lifelong = "lifelong"
    transfer = "transfer"
    policy_transfer = "policy-transfer"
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
) -> Output:
    """Run a study: print its tables, and write its JSON and figures.

    If it is stopped, the same command goes on from its checkpoints.
    """
    if tune and study is not Study.lifelong:
        raise ValueError("--tune is only for the lifelong study")
    name = f"{study}{'-quick' * quick}{'-tuned' * tune}{f'-seed{seed}' * bool(seed)}"
    path = out or Path("results", name)
    settings = {"study": study, "quick": quick, "tune": tune, "seed": seed}
    settings["measures"] = "first episodes" if study is Study.transfer else None
    module = import_module(f"klrl.studies.{study.name}")
    with (
        claim_directory(path, settings, outputs=REPORT_FILES, overwrite=overwrite) as directory,
        workers_of(scheduler, jobs) as n_jobs,
    ):
        run = Run(seed, quick, n_jobs, directory.checkpoints, shows_progress())
        report = module.reproduce(run, tune=True) if tune else module.reproduce(run)
        report.write(directory.path)
    return Output(report.tables, report.data, f"Results and figures are in {path}")
