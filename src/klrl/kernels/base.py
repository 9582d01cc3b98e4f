"""The base class of kernels, and the sums, products and constants that `+` and `*` make."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import (
    Array,
    Floats,
    as_columns,
    as_count,
    as_readable,
    as_real,
    shaped_as_points,
)
from klrl._state import Stateful

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

Dims: TypeAlias = "int | Iterable[int] | None"

_KINDS: dict[str, type[Kernel]] = {}


class Kernel(Stateful, saved_as="Kernel"):
    """A positive semidefinite function k(x, y). Each row of an array is one point."""

    kind_name: ClassVar[str]
    # These parameters have derivatives, which the core returns in this order.
    continuous_params: tuple[str, ...] = ("variance",)
    _calls_python = False
    _arguments: dict[str, Any]
    native: _core.Kernel
    __array_ufunc__ = None  # This makes `np.float64(2) * k` call __rmul__.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind_name" in vars(cls):
            _KINDS.setdefault(cls.kind_name, cls)

    def __init__(self, **arguments: Any) -> None:
        if not hasattr(self, "kind_name"):
            raise TypeError("to define a kernel, subclass klrl.CustomKernel")
        vars(self)["_arguments"] = arguments
        vars(self).update(arguments, native=_core.Kernel.from_state(self._state()))

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, *, out: Floats | None = None
    ) -> Floats:
        """The Gram matrix k(X, Y), or k(X, X). It is float32 if all inputs are float32."""
        # For a row or two, the checks below would cost more than the arithmetic.
        if out is None and (gram := self.native.gram_if_readable(X, Y)) is not None:
            return gram
        x = _points(X, "X")
        y = x if Y is None else _points(Y, "Y", x.shape[1])
        if x.dtype is not y.dtype:
            x, y = _in_one_type(x, y)
        if out is None:
            return self.native.gram(x, y, None)
        _require_usable_out(out, x, y)
        if out.flags.c_contiguous and out.flags.aligned:
            return self.native.gram(x, y, out)
        out[...] = self.native.gram(x, y, None)
        return out

    def diag(self, X: ArrayLike) -> Floats:
        """k(x, x) for each row of X."""
        return self.native.diagonal(_points(X, "X"))

    def matvec(self, X: ArrayLike, Y: ArrayLike, W: ArrayLike) -> Floats:
        """k(X, Y) @ W, without storing the Gram matrix. W has shape (m,) or (m, outputs)."""
        x, weights = _points(X, "X"), as_readable(W, "W")
        y = _points(Y, "Y", x.shape[1])
        product = self.native.matvec(*_in_one_type(x, y, as_columns(weights, "W", len(y), "Y")))
        return product[:, 0] if weights.ndim == 1 else product

    def gradient(self, X: ArrayLike, Y: ArrayLike, w: ArrayLike) -> Array:
        """The gradient of k(x, Y) @ w with respect to x, at each row of X.

        Its shape is (n, d), or (n, outputs, d) if w has shape (m, outputs).
        """
        x, weights = _points(X, "X"), as_readable(w, "w")
        y = _points(Y, "Y", x.shape[1])
        flat = self.native.gradient(*_as_doubles(x, y, as_columns(weights, "w", len(y), "Y")))
        return flat.reshape(len(x), *weights.shape[1:], x.shape[1])

    def parameter_gradient(self, X: ArrayLike, Y: ArrayLike, W: ArrayLike) -> dict[str, Any]:
        """The gradient of (k(X, Y) * W).sum() with respect to each continuous parameter's log."""
        x, weights = _points(X, "X"), as_readable(W, "W")
        y = _points(Y, "Y", x.shape[1])
        if weights.shape != (len(x), len(y)):
            raise ValueError(f"W must have shape {len(x), len(y)}, got {weights.shape}")
        return self.split_parameters(self.native.parameter_gradient(*_as_doubles(x, y, weights)))

    def parameter_vector(self) -> Array:
        """The continuous parameters, concatenated into one vector."""
        params = self.params
        return np.hstack([params[name] for name in self.continuous_params])

    def split_parameters(self, vector: Array) -> dict[str, Any]:
        """Splits a vector like `parameter_vector()` into a number or array for each parameter."""
        params, named, start = self.params, {}, 0
        for name in self.continuous_params:
            many = isinstance(params[name], tuple)
            end = start + (len(params[name]) if many else 1)
            named[name], start = vector[start:end] if many else float(vector[start]), end
        return named

    @property
    def params(self) -> dict[str, Any]:
        """The parameters by name. In a sum or product, the names start with `k1__` or `k2__`."""
        return dict(self._arguments)

    def with_params(self, **params: Any) -> Self:
        """A copy with some of `params` changed."""
        if unknown := params.keys() - self.params.keys():
            raise ValueError(
                f"{self!r} has no parameter {min(unknown)!r}; it has {', '.join(self.params)}"
            )
        return self.with_unchecked_params(params)

    def with_unchecked_params(self, params: dict[str, Any]) -> Self:
        return type(self)(**self._arguments | params)

    def _scaled(self, factor: float) -> Kernel:
        return self.with_unchecked_params({"variance": factor * self._arguments["variance"]})

    def __add__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Real):  # Adding 0 is allowed, because the built-in sum() starts at 0.
            return self if other == 0 else Sum(self, Constant(float(other)))
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Real):
            return self._scaled(as_real(other, "a kernel's scale", positive=True))
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._arguments == self._arguments

    def __hash__(self) -> int:
        return hash((self.kind_name, *self._arguments.values()))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"kernels are immutable; use with_params({name}=...)")

    def __repr__(self) -> str:
        shown = (f"{name}={value}" for name, value in self._arguments.items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"

    def _state(self) -> dict[str, Any]:
        """The saved state, from which the core also builds its own kernel."""
        state: dict[str, Any] = {"kind": self.kind_name}
        for name, value in self._arguments.items():
            if isinstance(value, Kernel):
                state[name] = value._state()
            elif value is not None:
                state[name] = np.atleast_1d(value) if name in ("length_scale", "dims") else value
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Kernel:
        arguments: dict[str, Any] = {
            name: kernel_from_state(value) if isinstance(value, dict) else value
            for name, value in state.items()
            if name != "kind"
        }
        return cls(**arguments)

    def _restore(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(kernel_from_state(state)))

    def basic_kernels(self) -> list[Kernel]:
        """The leaves of this kernel's tree of sums and products, from left to right."""
        return [self]


class Constant(Kernel, saved_as="Constant"):
    """k(x, y) = variance. Adding a number to a kernel adds a constant kernel."""

    kind_name = "constant"
    variance: float

    def __init__(self, variance: float = 1.0) -> None:
        super().__init__(variance=as_real(variance, "variance", positive=True))


class _Pair(Kernel):
    k1: Kernel
    k2: Kernel

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        super().__init__(k1=as_any_kernel(k1, "k1"), k2=as_any_kernel(k2, "k2"))
        vars(self)["continuous_params"] = tuple(
            f"{side}__{name}"
            for side, part in self._arguments.items()
            for name in part.continuous_params
        )

    def basic_kernels(self) -> list[Kernel]:
        return self.k1.basic_kernels() + self.k2.basic_kernels()

    @property
    def params(self) -> dict[str, Any]:
        return {
            f"{side}__{name}": value
            for side, part in self._arguments.items()
            for name, value in part.params.items()
        }

    def with_unchecked_params(self, params: dict[str, Any]) -> Self:
        changes: dict[str, dict[str, Any]] = {"k1": {}, "k2": {}}
        for path, value in params.items():
            side, name = path.split("__", 1)
            changes[side][name] = value
        return type(self)(
            self.k1.with_unchecked_params(changes["k1"]),
            self.k2.with_unchecked_params(changes["k2"]),
        )


class Sum(_Pair, saved_as="Sum"):
    """k1 + k2."""

    kind_name = "sum"

    def _scaled(self, factor: float) -> Kernel:
        return Sum(factor * self.k1, factor * self.k2)

    def __repr__(self) -> str:
        return f"({self.k1!r} + {self.k2!r})"


class Product(_Pair, saved_as="Product"):
    """k1 · k2."""

    kind_name = "product"

    def _scaled(self, factor: float) -> Kernel:
        return Product(factor * self.k1, self.k2)

    def __repr__(self) -> str:
        return f"{self.k1!r} * {self.k2!r}"


def kernel_from_state(state: dict[str, Any]) -> Kernel:
    """The kernel that a saved state, or a core kernel's `state()`, describes."""
    return _KINDS[state["kind"]]._from_state(state)


def as_any_kernel(value: object, name: str = "kernel") -> Kernel:
    """Checks that the core can evaluate `value`, if necessary by calling back into Python."""
    if not isinstance(value, Kernel):
        raise TypeError(f"{name} must be a klrl kernel such as klrl.RBF(1.0), got {value!r}")
    for method in ("__call__", "diag", "matvec", "gradient"):
        if getattr(type(value), method) is not getattr(Kernel, method):
            raise TypeError(
                f"{name} overrides {method}, which klrl's compiled code would ignore; "
                "subclass klrl.CustomKernel and define `gram` instead"
            )
    return value


def as_kernel(value: object, name: str = "kernel") -> Kernel:
    """Checks that `value` is a kernel that can run without the GIL."""
    kernel = as_any_kernel(value, name)
    for part in kernel.basic_kernels():
        if part._calls_python:
            raise TypeError(
                f"{name} runs without the GIL here, so {type(part).__name__} needs a `compiled` "
                "function in place of `gram`"
            )
    return kernel


def basic_arguments(variance: float, dims: Dims) -> dict[str, Any]:
    """Checks `variance` and `dims`, which all kernels take except constants, sums and products."""
    columns = None
    if dims is not None:
        listed = [dims] if isinstance(dims, int | np.integer) else dims
        columns = tuple(as_count(column, "dims", minimum=0) for column in listed)
        if not columns:
            raise ValueError("dims must name at least one column, or be None for all")
    return {"variance": as_real(variance, "variance", positive=True), "dims": columns}


def _points(value: ArrayLike, name: str, width: int | None = None) -> Floats:
    return shaped_as_points(as_readable(value, name), name, width)


def _as_doubles(*arrays: Floats) -> list[Array]:
    return [array.astype(np.float64, copy=False) for array in arrays]


def _in_one_type(*arrays: Floats) -> list[Floats]:
    dtype = np.result_type(*arrays)
    return [array.astype(dtype, copy=False) for array in arrays]


def _require_usable_out(out: object, x: Floats, y: Floats) -> None:
    shape = (len(x), len(y))
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype != x.dtype:
        raise ValueError(f"out must be a {x.dtype} array of shape {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if np.may_share_memory(out, x) or np.may_share_memory(out, y):
        raise ValueError("out must not overlap X or Y")
