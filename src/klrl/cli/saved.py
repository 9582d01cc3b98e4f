"""Saved models, named by their file or by the directory of their run."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from klrl.studies.run_directory import CHECKPOINT_FOLDER, RECORD_FILE

MODEL_FILE, LIBRARY_FILE = "model.klrl", "library.klrl"
MODEL_HELP = "A saved model, or the directory of a run."
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)]


def models_in(directory: Path) -> list[Path]:
    """Whichever exist of a run's finished model and its checkpoint."""
    places = directory / MODEL_FILE, directory / CHECKPOINT_FOLDER / MODEL_FILE
    return [place for place in places if place.exists()]


def model_file(path: Path) -> Path:
    """The file itself, or the model or skill library that a run left in a directory."""
    file = path
    if path.is_dir():
        found = [*models_in(path), *path.glob(LIBRARY_FILE)]
        if len(found) > 1 and "vary" in _record(path):  # `lifelong` overwrote a run of `train`
            found.reverse()
        file = found[0] if found else path / MODEL_FILE
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist")
    return file


def recorded_env(path: Path) -> tuple[str | None, dict[str, str]]:
    """The environment's id and arguments, if `klrl train` left the model at `path`."""
    folder = path.parent if path.name == MODEL_FILE else path
    if "agent" not in (settings := _record(folder)):  # another command's run has no one environment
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
