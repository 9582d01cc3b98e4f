"""Saved models, named by their file or by the directory of their run."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from klrl.control.policy import Policy
from klrl.studies.run_directory import CHECKPOINT_FOLDER, RECORD_FILE

MODEL_FILE, LIBRARY_FILE = "model.klrl", "library.klrl"
MODEL_HELP = "A saved model, or the directory of a run."
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
TaskOption = Annotated[str | None, typer.Option(help="Which task of a skill library.")]


def models_in(directory: Path) -> list[Path]:
    """Whichever exist of a run's finished model and its checkpoint."""
    places = directory / MODEL_FILE, directory / CHECKPOINT_FOLDER / MODEL_FILE
    return [place for place in places if place.exists()]


def seed_folder(directory: Path, seed: int) -> Path:
    return directory / f"seed-{seed}"


def has_seeds(path: Path) -> bool:
    """Whether it is the directory of `train --seeds`."""
    return "seeds" in _record(path)


def holds_policy_library(path: Path) -> bool:
    """Whether it is the directory of a `lifelong` run with KernelPG."""
    return "vary" in (record := _record(path)) and not record.get("shares")


def seeds_in(directory: Path) -> dict[int, Path]:
    """The folders of the seeds that have saved a model, in order."""
    names = (re.fullmatch(r"seed-([0-9]+)", each.name) for each in directory.glob("seed-*"))
    folders = {int(name[1]): directory / name[0] for name in names if name}
    return {seed: folders[seed] for seed in sorted(folders) if models_in(folders[seed])}


def runs_in(path: Path) -> list[Path]:
    """The run of each seed, or else `path` alone."""
    seeds = seeds_in(path) if has_seeds(path) else {}
    return [*seeds.values()] or [path]


def model_file(path: Path) -> Path:
    """The file itself, or the model or skill library that a run left in a directory."""
    file = path
    if (runs := runs_in(path)) != [path]:
        raise ValueError(f"{path} holds a run for each seed; name one, such as {runs[0]}")
    if path.is_dir():
        found = [*models_in(path), *path.glob(LIBRARY_FILE)]
        if len(found) > 1 and "vary" in _record(path):  # `lifelong` overwrote a `train` run.
            found.reverse()
        file = found[0] if found else path / MODEL_FILE
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist")
    return file


def policy_of(model: Any, task: str | None) -> Policy:
    kind = type(model).__name__
    if hasattr(model, "tasks"):
        names = {str(name): name for name in model.tasks}
        if task not in names:
            raise ValueError(f"--task must be one of this {kind}'s tasks: {', '.join(names)}")
        policy: Policy = model.policy(names[task])
        return policy
    if not isinstance(model, Policy):
        raise ValueError(f"the model is of class {kind}, which does not act")
    if task is not None:
        raise ValueError(f"--task is only for skill libraries, and the model is of class {kind}")
    return model


def recorded_env(path: Path) -> tuple[str | None, dict[str, str]]:
    """The environment's id and arguments, if `klrl train` left the model at `path`."""
    folder = path.parent if path.name == MODEL_FILE else path
    if "agent" not in (settings := _record(folder)):  # Only `train` records one environment.
        return None, {}
    try:
        return str(settings["env"]), {
            name: str(text) for name, text in settings["env_args"].items()
        }
    except (KeyError, AttributeError) as error:
        raise ValueError(f"{folder / RECORD_FILE} is damaged ({error})") from None


def _record(folder: Path) -> dict[str, Any]:
    record = folder / RECORD_FILE
    try:
        return dict(json.loads(record.read_bytes())) if record.is_file() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{record} is damaged ({error})") from None
