"""`klrl info [MODEL]`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import klrl
from klrl.cli.options import JsonOption
from klrl.cli.output import Output
from klrl.cli.saved import MODEL_HELP, model_file, recorded_env, runs_in
from klrl.studies.report import Table

# Labels for the attributes that some kinds of model have.
_ATTRIBUTES = {
    "seed": "seed",
    "steps": "num_timesteps",
    "episodes": "num_episodes",
    "samples": "n_samples",
    "points": "size",
    "tasks": "tasks",
}


def info(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    as_json: JsonOption = False,
) -> Output:
    """Describe a saved model or, without one, this installation."""
    facts = klrl.build_info() if model is None else _describe_all(model)
    rows = [[name, str(value)] for name, value in facts.items()]
    return Output([Table(str(model or "klrl"), ["Property", "Value"], rows)], facts)


def _describe_all(path: Path) -> dict[str, Any]:
    """For a run with several seeds, a value that differs between them becomes a list."""
    runs = [_describe(run) for run in runs_in(path)]
    lists = {name: [run.get(name) for run in runs] for name in runs[0]}
    return {
        name: values[0] if values.count(values[0]) == len(values) else values
        for name, values in lists.items()
    }


def _describe(path: Path) -> dict[str, Any]:
    file = model_file(path)
    model = klrl.load(file)
    env_id, env_args = recorded_env(path)
    facts: dict[str, Any] = {
        "kind": type(model).__name__,
        "env": env_id,
        "env_args": env_args or None,
    }
    if interface := getattr(model, "interface", None):
        facts["observations"] = str(interface.observations.space)
        facts["actions"] = str(interface.actions.space)
    facts |= {label: getattr(model, name, None) for label, name in _ATTRIBUTES.items()}
    kernel = getattr(getattr(model, "champion", model), "kernel", None)
    facts |= {"kernel": kernel and repr(kernel), "bytes": file.stat().st_size}
    return {name: value for name, value in facts.items() if value is not None}
