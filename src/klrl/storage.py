"""Saves klrl's objects to files, and loads them."""

import os
from typing import Any

from klrl._archive import FormatError, read_archive, write_archive
from klrl._state import Model, decode, encode

__all__ = ["FormatError", "load", "read", "write"]


def load(
    path: str | os.PathLike[str], env: Any = None, *, baseline: Any = None, reward: Any = None
) -> Any:
    """Open a file written by a model's `save`. It runs no code from the file.

    A loaded agent can act at once. Pass `env`, an environment or its id, to train it further.
    A file cannot hold a GPDyna's `baseline` or `reward` either, so pass those again.
    """
    model: Any = read(path)
    if not isinstance(model, Model):
        raise FormatError(f"{path} holds part of a run, not a model")
    if env is not None:
        if not hasattr(model, "set_env"):
            raise ValueError(f"env is only for agents, and {path} holds a {type(model).__name__}")
        model.set_env(env)
    if baseline is not None:
        if not hasattr(model, "set_baseline"):
            kind = type(model).__name__
            raise ValueError(f"baseline is only for a GPDyna, and {path} holds a {kind}")
        model.set_baseline(baseline)
    if reward is not None:
        if not hasattr(model, "set_reward"):
            kind = type(model).__name__
            raise ValueError(f"reward is only for a GPDyna, and {path} holds a {kind}")
        model.set_reward(reward, is_same=True)
    return model


def write(path: str | os.PathLike[str], value: object) -> None:
    """Save anything that `klrl._state.encode` accepts."""
    write_archive(path, encode(value))


def read(path: str | os.PathLike[str]) -> Any:
    """The value that `write` saved."""
    return read_archive(path, decode)
