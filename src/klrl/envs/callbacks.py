"""Users' compiled functions: their addresses, checked against a signature, and their pickles."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any, Self

import cloudpickle

from klrl import _core

# Each function returns an int and takes pointers to these, spelled as Cython's capsules do.
_ARGUMENTS = {
    "reset": ("double const", "double const", "double", "double"),
    "step": ("double const", "double const", "double const", "double", "double", "double"),
    "legal_actions": ("double const", "double const", "unsigned char"),
    "afterstates": ("double const", "double const", "double", "unsigned char"),
}

NUMBA_SIGNATURES = {
    role: "int32({})".format(
        ", ".join(f"CPointer({'float64' if 'double' in kind else 'uint8'})" for kind in arguments)
    )
    for role, arguments in _ARGUMENTS.items()
}


class Callback:
    """One function of an environment. It pickles as its Cython name or its Python source."""

    def __init__(self, function: Any, role: str) -> None:
        if type(function).__name__ == "PyCapsule":
            function = _exported_name(function, role)
        elif isinstance(function := getattr(function, "py_func", function), FunctionType):
            function = _compile_with_numba(function, role)
        if isinstance(function, str):
            self.address = _cython_address(function, role)
        elif hasattr(function, "ctypes") and hasattr(function, "address"):
            self.address = _cfunc_address(function, role)
        else:
            raise TypeError(
                f"{role} must be 'module:name' of a Cython `cdef api` function, a numba cfunc, "
                f"or a function that numba can compile, got {function!r}"
            )
        self._function, self.role = function, role

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._function, str):
            return Callback, (self._function, self.role)
        return _recompiled, (cloudpickle.dumps(self._function.__wrapped__), self.role)

    def __deepcopy__(self, memo: object) -> Self:
        return self


@cache  # A worker receives the same environment many times.
def _recompiled(pickled: bytes, role: str) -> Callback:
    return Callback(cloudpickle.loads(pickled), role)


def _compile_with_numba(function: FunctionType, role: str) -> Any:
    given, expected = function.__code__.co_argcount, len(_ARGUMENTS[role])
    if given != expected:
        raise TypeError(f"{role} takes {given} arguments, expected {expected}")
    return import_module("numba").cfunc(NUMBA_SIGNATURES[role])(function)


def _cfunc_address(cfunc: Any, role: str) -> int:
    expected = [
        ctypes.POINTER(ctypes.c_double if "double" in kind else ctypes.c_uint8)
        for kind in _ARGUMENTS[role]
    ]
    if cfunc.ctypes.restype is not ctypes.c_int32 or list(cfunc.ctypes.argtypes) != expected:
        raise TypeError(f"{role} must be a cfunc with the signature {NUMBA_SIGNATURES[role]}")
    return int(cfunc.address)


def _cython_address(path: str, role: str) -> int:
    module, _, name = path.partition(":")
    exported = getattr(import_module(module), "__pyx_capi__", {}) if module and name else {}
    if name not in exported:
        raise ValueError(f"{role}={path!r} is not 'module:name' of a Cython `cdef api` function")
    address, signature = _core.open_capsule(exported[name])
    expected = f"int ({', '.join(f'{kind} *' for kind in _ARGUMENTS[role])})"
    if signature != expected:
        raise TypeError(f"{role}={path!r} has the signature {signature}, expected {expected}")
    return address


def _exported_name(capsule: object, role: str) -> str:
    for module in list(sys.modules.values()):
        for name, exported in getattr(module, "__dict__", {}).get("__pyx_capi__", {}).items():
            if exported is capsule:
                return f"{module.__name__}:{name}"
    raise ValueError(f"{role} is a capsule that no Cython module exports")
