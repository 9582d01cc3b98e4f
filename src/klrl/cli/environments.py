"""Environments and `name=value` arguments as the command line gives them."""

import ast
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import typer

from klrl.envs.adapter import Env

ENV_ID_HELP = "A Gymnasium id, or module:Id to import the module that registers it."
EnvArgOption = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="NAME=VALUE", help="For gymnasium.make; may be repeated."),
]

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def split_pairs(pairs: Sequence[str] | None, option: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not (equals and name.isidentifier()):
            raise ValueError(f"{option} takes name=value, got {pair!r}")
        if name in texts:
            raise ValueError(f"{option} gives {name} twice")
        texts[name] = text
    return texts


def parse_values(texts: Mapping[str, str]) -> dict[str, Any]:
    return {name: parse_value(text) for name, text in texts.items()}


def make_env(env_id: str, arguments: Mapping[str, Any]) -> Env:
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # an installed command does not look there by itself
    with warnings.catch_warnings(record=True) as caught:  # so that a failure is one line
        try:
            env = gymnasium.make(env_id, **arguments)
        except Exception as error:
            raise ValueError(f"cannot make {env_id}: {type(error).__name__}: {error}") from error
    for warning in caught:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    return env


def directory_name(env_id: str) -> str:
    return re.sub(r"[^\w.-]+", "-", env_id.rpartition(":")[2])


def parse_value(text: str) -> Any:
    """A Python literal, or true, false or none in any case. Anything else stays text."""
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
