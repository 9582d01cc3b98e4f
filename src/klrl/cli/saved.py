"""Saved models, named by their file or by the directory of their run."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from klrl.studies.runs import CHECKPOINT_FOLDER, RECORD_FILE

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
        file = next(iter([*models_in(path), *path.glob(LIBRARY_FILE)]), path / MODEL_FILE)
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist")
    return file


def recorded_env(path: Path) -> tuple[str | None, dict[str, str]]:
    """The environment's id and arguments, if `klrl train` left the model at `path`."""
    record = (path.parent if path.name == MODEL_FILE else path) / RECORD_FILE
    if not record.is_file():
        return None, {}
    try:
        settings: Any = json.loads(record.read_bytes())
        if "agent" not in settings:  # another command's run, with no one environment
            return None, {}
        return str(settings["env"]), {
            name: str(text) for name, text in settings["env_args"].items()
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{record} is damaged ({error})") from None
