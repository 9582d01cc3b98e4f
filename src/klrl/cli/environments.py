"""Environments as the command line names them."""

import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import typer
from gymnasium.envs import registration

from klrl.cli.saved import recorded_env
from klrl.cli.values import Kinds, expected_kinds, parse_values, split_pairs
from klrl.envs.adapter import Env

ENV_ID_HELP = "A Gymnasium id, or module:Id to import the module that registers it."
RunsEnvArgument = Annotated[
    str | None, typer.Argument(metavar="[ENV_ID]", help=f"{ENV_ID_HELP} By default the run's.")
]
EnvArgOption = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="NAME=VALUE", help="For gymnasium.make; may be repeated."),
]


def make_env(env_id: str, arguments: Mapping[str, Any]) -> Env:
    with _making(env_id) as caught:
        env = gymnasium.make(env_id, **arguments)
    for warning in caught:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    return env


def env_for(model: Path, env_id: str | None, pairs: list[str] | None) -> tuple[str, dict[str, Any]]:
    """The id and arguments that were given, or else those of the model's run."""
    env_id, texts = (env_id, {}) if env_id else recorded_env(model)
    if env_id is None:
        raise ValueError(f"{model} does not record its environment; give ENV_ID")
    return env_id, parse_values(texts | split_pairs(pairs, "--env-arg"), env_kinds(env_id))


def env_kinds(env_id: str) -> Kinds:
    """What the arguments of `gymnasium.make` expect for this id."""
    with _making(env_id):
        spec = registration._find_spec(env_id)  # The public `spec` does not import modules.
        maker: Any = spec.entry_point
        if isinstance(maker, str):
            maker = registration.load_env_creator(maker)
    return expected_kinds([gymnasium.make, maker], spec.kwargs)


def directory_name(env_id: str) -> str:
    return re.sub(r"[^\w.-]+", "-", env_id.rpartition(":")[2])


@contextmanager
def _making(env_id: str) -> Iterator[list[warnings.WarningMessage]]:
    """Defers warnings, so that a failure prints only one line."""
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # An installed command does not search there.
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield caught
        except Exception as error:
            raise ValueError(f"cannot make {env_id}: {type(error).__name__}: {error}") from error
