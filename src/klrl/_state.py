"""An object's state as arrays and plain values, which saving, pickling and copying all use."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections import ChainMap
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from klrl import _core
from klrl._migrations import FORMAT_VERSION, migrate

if TYPE_CHECKING:
    from collections.abc import Callable
    from os import PathLike

_CLASSES: dict[str, type[Stateful]] = {}
_LAZY_CLASSES: dict[str, Callable[[], object]] = {}
_LIVE_MODELS: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()


def entries(*public: str, **attributes: str) -> dict[str, str]:
    """Maps each saved entry's name to its attribute. A `public` one is saved under its own name."""
    return {name: name for name in public} | attributes


class Stateful:
    """An object whose state is the `entries` that its classes list in `_saved`.

    They may hold plain values, arrays, lists, tuples, dicts, NumPy generators, objects of the
    core and other `Stateful` objects. An object that is reached twice is restored as two.

    A class declares its name in files as `saved_as=`. One that does not is saved as its parent.
    """

    _saved: ClassVar[dict[str, str]] = {}
    _saved_as: ClassVar[str]

    def __init_subclass__(cls, saved_as: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if saved_as is not None:
            cls._saved_as, _CLASSES[saved_as] = saved_as, cls

    @classmethod
    def _entries(cls) -> dict[str, str]:
        return dict(ChainMap(*(vars(base).get("_saved", {}) for base in cls.__mro__)))

    def _state(self) -> dict[str, Any]:
        return {name: getattr(self, attribute) for name, attribute in self._entries().items()}

    def _restore(self, state: dict[str, Any]) -> None:
        """Runs in place of `__init__`. Extend it to rebuild what is not saved."""
        for name, attribute in self._entries().items():
            object.__setattr__(self, attribute, state[name])

    def _snapshot(self) -> dict[str, Any]:
        return {name: encode(value) for name, value in self._state().items()}

    def __getstate__(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "state": self._snapshot()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if pickled["version"] > FORMAT_VERSION:
            raise ValueError(f"this {type(self).__name__} was pickled by a newer klrl; upgrade")
        tree = {"$object": self._saved_as, "state": pickled["state"]}
        self._restore(decode(migrate(tree, pickled["version"])["state"]))


class Model(Stateful):
    """A `Stateful` that users save. Its public methods hold `lock`."""

    lock: threading.RLock | _OrphanedLock

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        model.lock = threading.RLock()
        _LIVE_MODELS[id(model)] = model
        return model

    def _snapshot(self) -> dict[str, Any]:
        with self.lock:
            return super()._snapshot()

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file for `klrl.load`. A failure leaves any earlier file at `path` intact."""
        from klrl._archive import write_archive  # This keeps zipfile out of `import klrl`.

        write_archive(path, encode(self))


class _OrphanedLock:
    """Replaces a lock that another thread held at a fork. Its model may be half updated."""

    def __enter__(self) -> None:
        raise RuntimeError(
            "another thread was using this model when the process forked; fork a copy of it, or "
            "start processes with 'spawn'"
        )

    def __exit__(self, *details: object) -> None:
        pass


def _replace_orphaned_locks() -> None:
    for model in list(_LIVE_MODELS.values()):
        if isinstance(model.lock, _OrphanedLock):
            continue
        if model.lock.acquire(blocking=False):
            model.lock.release()
        else:
            model.lock = _OrphanedLock()


os.register_at_fork(after_in_child=_replace_orphaned_locks)


def encode(value: Any) -> Any:
    """A copy of `value` made of JSON values and arrays, with `$` keys for all else."""
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"$float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype.kind in "biuf":
            return np.array(value, order="C")
        case list():
            return [encode(item) for item in value]
        case tuple():
            return {"$tuple": [encode(item) for item in value]}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
        case dict():
            return {"$dict": [[encode(key), encode(item)] for key, item in value.items()]}
        case np.random.Generator():
            return {"$generator": value.bit_generator.state}
        case Stateful():
            return {"$object": value._saved_as, "state": value._snapshot()}
    if type(value).__module__ == _core.__name__ and hasattr(value, "from_state"):
        return {"$core": type(value).__name__, "state": encode(value.state())}
    raise TypeError(f"a {type(value).__name__} cannot be part of a saved state")


def decode(tree: Any) -> Any:
    """The inverse of `encode`. It builds only klrl's own classes."""
    match tree:
        case list():
            return [decode(item) for item in tree]
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(decode(item) for item in items)
        case {"$dict": pairs}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"$generator": state}:
            generator = np.random.Generator(np.random.PCG64(0))
            generator.bit_generator.state = state
            return generator
        case {"$core": name, "state": state}:
            return vars(_core)[name].from_state(decode(state))
        case {"$object": name, "state": state}:
            cls = _class_named(name)
            restored = cls.__new__(cls)
            restored._restore(decode(state))
            return restored
        case dict():
            return {key: decode(item) for key, item in tree.items()}
    return tree


def register_lazy_class(name: str, load: Callable[[], object]) -> None:
    """`load()` imports the class that is saved as `name`, and with it the classes of its parts."""
    _LAZY_CLASSES[name] = load


def _class_named(name: str) -> type[Stateful]:
    if name not in _CLASSES and name in _LAZY_CLASSES:
        _LAZY_CLASSES[name]()
    if name not in _CLASSES:
        raise ValueError(f"{name!r} is not a kind of object that klrl saves")
    return _CLASSES[name]
