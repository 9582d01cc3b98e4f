"""Copies of environments, for threads, workers and pickled agents. A copy behaves the same."""

import inspect
import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import cloudpickle
import gymnasium
from gymnasium.utils import EzPickle

from klrl.envs.callbacks import Callback
from klrl.envs.layers import Env

Value = TypeVar("Value")

_EZPICKLE_STATE: Any = EzPickle.__getstate__


def dump_env(env: Env) -> bytes:
    """`env` with its wrappers, their statistics, and any attribute set since it was made."""
    return _dump(env, "env", _EnvPickler)


def load_env(pickled: bytes) -> Env:
    env: Env = _load(pickled, "env")
    return env


class Parcel(Generic[Value]):
    """An argument of which each job gets its own copy, whether it runs in a thread or elsewhere."""

    def __init__(self, value: Value, name: str) -> None:
        self._name, self._pickled = name, _dump(value, name, _EnvPickler)
        self._copy_here: Callable[[], Value] | None = _copier(value, name)

    def open(self) -> Value:
        value: Value = self._copy_here() if self._copy_here else _load(self._pickled, self._name)
        return value

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy_here": None}


class _EnvPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles all attributes, where `EzPickle` keeps only a base class's constructor arguments."""

    def reducer_override(self, value: Any) -> Any:
        cls: Any = type(value)
        if not issubclass(cls, gymnasium.Env) or cls.__getstate__ is not _EZPICKLE_STATE:
            return super().reducer_override(value)
        state = {name: item for name, item in vars(value).items() if _can_pickle(item, value)}
        finish = _set_attributes if len(state) == len(vars(value)) else _reconstruct
        return object.__new__, (cls,), state, None, None, finish


class _LocalPickler(_EnvPickler):
    """Shares classes and compiled code. Unpickling a class would replace the original's methods."""

    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, type | Callback):
            return None
        self._shared.append(value)
        return len(self._shared) - 1


def _dump(value: object, name: str, pickler: type[_EnvPickler], *options: Any) -> bytes:
    file = io.BytesIO()
    try:
        pickler(file, *options).dump(value)
    except Exception as error:
        raise ValueError(
            f"{name} cannot be pickled, so workers cannot have a copy ({error}); use one job"
        ) from error
    return file.getvalue()


def _load(pickled: bytes, name: str) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise ValueError(f"{name} cannot be unpickled in this process ({error!r})") from error


def _copier(value: Value, name: str) -> Callable[[], Value]:
    """Makes copies of `value` as it is now."""
    shared: list[Any] = []
    pickled = _dump(value, name, _LocalPickler, shared)

    class LocalUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    return lambda: LocalUnpickler(io.BytesIO(pickled)).load()


def _can_pickle(attribute: object, owner: Env) -> bool:
    pickler = cloudpickle.Pickler(io.BytesIO())
    pickler.persistent_id = lambda value: 0 if value is owner else None
    with suppress(Exception):
        pickler.dump(attribute)
        return True
    return False


def _set_attributes(env: Env, state: dict[str, Any]) -> None:
    vars(env).update(state)


def _reconstruct(env: Env, state: dict[str, Any]) -> None:
    """Rebuilds unpicklable attributes with the first constructor that takes the saved arguments."""
    arguments, options = state["_ezpickle_args"], state["_ezpickle_kwargs"]
    constructors = [vars(cls)["__init__"] for cls in type(env).mro() if "__init__" in vars(cls)]
    for constructor in constructors:
        try:
            inspect.signature(constructor).bind(env, *arguments, **options)
        except TypeError:
            continue
        constructor(env, *arguments, **options)
        break
    _set_attributes(env, state)
