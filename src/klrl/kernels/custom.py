"""Kernels that users define, in Python or as compiled functions."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from klrl import _core
from klrl._checks import Array, as_array, as_real
from klrl.kernels.base import Dims, Kernel, basic_arguments

if TYPE_CHECKING:
    from collections.abc import Callable

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_ARGUMENT_TYPES = (_DOUBLES, _DOUBLES, ctypes.c_ssize_t, _DOUBLES)
_CYTHON_SIGNATURE = "double (double const *, double const *, Py_ssize_t, double const *)"

# This lists the subclasses by name. A notebook or a factory may define several with one name.
_DEFINITIONS: defaultdict[str, list[type[CustomKernel]]] = defaultdict(list)


class CustomKernel(Kernel, saved_as="CustomKernel"):
    """Your own positive semidefinite function, times `variance`. A subclass defines one of:

    - `gram(X, Y, **parameters)`, a static method that returns the matrix (len(X), len(Y));
    - `compiled`, a numba cfunc, ctypes function or Cython capsule for one pair of points:
      `double k(const double* x, const double* y, Py_ssize_t d, const double* parameters)`.

    Its `parameters` maps names to defaults, which are positive numbers. Derivatives are computed
    by central differences. A saved file holds only the class's name, so the class must be defined
    before the file is loaded.
    """

    NUMBA_SIGNATURE = "float64(CPointer(float64), CPointer(float64), intp, CPointer(float64))"

    parameters: ClassVar[dict[str, float]] = {}
    gram: ClassVar[Callable[..., Any]]
    compiled: ClassVar[Any] = None
    variance: float

    kind_name = "custom"
    _definition: ClassVar[int]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._definition = len(_DEFINITIONS[cls.__name__])
        _DEFINITIONS[cls.__name__].append(cls)

    def __init__(self, variance: float = 1.0, *, dims: Dims = None, **parameters: float) -> None:
        name = type(self).__name__
        if self.compiled is None and not hasattr(self, "gram"):
            raise TypeError(f"{name} must define `gram` or `compiled`")
        if unknown := parameters.keys() - self.parameters.keys():
            raise TypeError(f"{name} has no parameter {min(unknown)!r}; list it in `parameters`")
        if reserved := self.parameters.keys() & {"variance", "dims"}:
            raise TypeError(f"every kernel has {min(reserved)!r}; take it out of `parameters`")
        values = {
            key: as_real(value, key, positive=True)
            for key, value in (self.parameters | parameters).items()
        }
        vars(self).update(
            continuous_params=("variance", *values), _calls_python=self.compiled is None
        )
        super().__init__(**basic_arguments(variance, dims), **values)

    def with_unchecked_params(self, params: dict[str, Any]) -> Self:
        return self._from_arguments(self._arguments | params)

    @classmethod
    def _from_arguments(cls, arguments: dict[str, Any]) -> Self:
        """Makes an instance without the subclass's `__init__`, which may take other arguments."""
        kernel = cls.__new__(cls)
        CustomKernel.__init__(kernel, **arguments)
        return kernel

    def _state(self) -> dict[str, Any]:
        dims = self._arguments["dims"]
        return {
            "kind": self.kind_name,
            "name": type(self).__name__,
            "definition": self._definition,
            "variance": self._arguments["variance"],
            "parameters": np.array([self._arguments[name] for name in self.parameters], float),
        } | ({"dims": np.array(dims)} if dims else {})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Kernel:
        defined = _class_of(state)
        values = dict(zip(defined.parameters, state["parameters"], strict=True))
        return defined._from_arguments(
            {"variance": state["variance"], "dims": state.get("dims")} | values
        )

    def _restore(self, state: dict[str, Any]) -> None:
        object.__setattr__(self, "__class__", _class_of(state))
        super()._restore(state)


def find_function(state: dict[str, Any]) -> tuple[object, int]:
    """The core calls this to get the function that a kernel's state names, and its address.

    The address is 0 for a Python function.
    """
    defined = _class_of(state)
    if defined.compiled is not None:
        return defined.compiled, _address(defined.compiled, f"{defined.__name__}.compiled")

    def gram(x: Array, y: Array, values: Array) -> Array:
        result = defined.gram(x, y, **dict(zip(defined.parameters, values.tolist(), strict=True)))
        matrix = as_array(result, f"the result of {defined.__name__}.gram")
        if matrix.shape != (len(x), len(y)):
            raise ValueError(
                f"{defined.__name__}.gram must return shape {len(x), len(y)}, got {matrix.shape}"
            )
        return matrix

    return gram, 0


def _class_of(state: dict[str, Any]) -> type[CustomKernel]:
    name = state["name"]
    if not (defined := _DEFINITIONS.get(name)):
        raise ValueError(f"the custom kernel {name} is not defined; import its class first")
    same = (cls for cls in reversed(defined) if cls._definition == state["definition"])
    found = next(same, defined[-1])
    if len(found.parameters) != len(state["parameters"]):
        raise ValueError(f"the custom kernel {name} was saved with other `parameters`")
    return found


def _address(function: Any, name: str) -> int:
    if type(function).__name__ == "PyCapsule":
        address, signature = _core.open_capsule(function)
        if signature == _CYTHON_SIGNATURE:
            return address
    else:
        pointer = getattr(function, "ctypes", function)
        returns, takes = getattr(pointer, "restype", None), getattr(pointer, "argtypes", None)
        if returns is ctypes.c_double and tuple(takes or ()) == _ARGUMENT_TYPES:
            return ctypes.cast(pointer, ctypes.c_void_p).value or 0
    raise TypeError(
        f"{name} must be a numba cfunc, a ctypes function or a Cython capsule with the signature "
        f"{_CYTHON_SIGNATURE}, got {function!r}"
    )
