"""Kernels: immutable values that combine with `+` and `*`."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import (
    Floats,
    as_array,
    as_columns,
    as_count,
    as_float_points,
    as_floats,
    as_real,
)
from klrl._state import Stateful

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

Dims: TypeAlias = "int | Iterable[int] | None"


class Kernel(Stateful, saved_as="Kernel"):
    """A positive semidefinite function k(x, y) of points, which are rows."""

    _kind: ClassVar[str]
    _arguments: dict[str, Any]
    _native: _core.Kernel
    __array_ufunc__ = None  # makes `np.float64(2) * k` call __rmul__

    def __init__(self, **arguments: Any) -> None:
        vars(self)["_arguments"] = arguments
        vars(self).update(arguments, _native=_core.Kernel.from_state(self._state()))

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, *, out: Floats | None = None
    ) -> Floats:
        """The Gram matrix k(X, Y), or k(X, X). It is float32 if all the input is."""
        # For a row or two, the checks below would cost more than the arithmetic.
        if out is None and (gram := self._native.gram_if_clean(X, Y)) is not None:
            return gram
        x = as_float_points(X, "X")
        y = x if Y is None else as_float_points(Y, "Y", x.shape[1])
        if x.dtype is not y.dtype:
            x, y = _in_one_type(x, y)
        if out is None:
            return self._native.gram(x, y, None)
        _require_usable_out(out, x, y)
        if out.flags.c_contiguous and out.flags.aligned:
            return self._native.gram(x, y, out)
        out[...] = self._native.gram(x, y, None)
        return out

    def diag(self, X: ArrayLike) -> Floats:
        """k(x, x) for each row of X."""
        return self._native.diagonal(as_float_points(X, "X"))

    def matvec(self, X: ArrayLike, Y: ArrayLike, W: ArrayLike) -> Floats:
        """k(X, Y) @ W without the matrix, for W of shape (m,) or (m, outputs)."""
        x = as_float_points(X, "X")
        y = as_float_points(Y, "Y", x.shape[1])
        weights = as_floats(W, "W")
        product = self._native.matvec(*_in_one_type(x, y, as_columns(weights, "W", len(y), "Y")))
        return product[:, 0] if weights.ndim == 1 else product

    @property
    def params(self) -> dict[str, Any]:
        """The parameters by name. Those of a sum's or product's parts start `k1__` or `k2__`."""
        return dict(self._arguments)

    def with_params(self, **params: Any) -> Self:
        """A copy with some of `params` changed."""
        if unknown := params.keys() - self.params.keys():
            raise ValueError(
                f"{self!r} has no parameter {min(unknown)!r}; it has {', '.join(self.params)}"
            )
        return self._changed(params)

    def _changed(self, params: dict[str, Any]) -> Self:
        return type(self)(**self._arguments | params)

    def _scaled(self, factor: float) -> Kernel:
        return self._changed({"variance": factor * self._arguments["variance"]})

    def __add__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Real):
            return self if other == 0 else Sum(self, Constant(float(other)))  # 0 starts sum()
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
        return hash((self._kind, *self._arguments.values()))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"kernels are immutable; use with_params({name}=...)")

    def __repr__(self) -> str:
        shown = (f"{name}={value}" for name, value in self._arguments.items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"

    def _state(self) -> dict[str, Any]:
        """The state that the core reads too."""
        state: dict[str, Any] = {"kind": self._kind}
        for name, value in self._arguments.items():
            if isinstance(value, Kernel):
                state[name] = value._state()
            elif value is not None:
                state[name] = np.atleast_1d(value) if name in ("length_scale", "dims") else value
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(kernel_from_state(state)))


class RBF(Kernel, saved_as="RBF"):
    """variance·exp(−r²/2), r = |(x − y)/length_scale|, with one length scale or one a column."""

    _kind = "rbf"
    length_scale: float | tuple[float, ...]
    variance: float

    def __init__(
        self, length_scale: ArrayLike = 1.0, variance: float = 1.0, *, dims: Dims = None
    ) -> None:
        super().__init__(**_stationary_arguments(length_scale, variance, dims))


class Matern(Kernel, saved_as="Matern"):
    """variance·p(s)·exp(−s), s = √(2ν)·|(x − y)/length_scale|.

    p(s) is 1, 1 + s and 1 + s + s²/3 for ν = 0.5, 1.5 and 2.5.
    """

    _kind = "matern"
    length_scale: float | tuple[float, ...]
    nu: float
    variance: float

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        nu: float = 2.5,
        variance: float = 1.0,
        *,
        dims: Dims = None,
    ) -> None:
        super().__init__(
            **_stationary_arguments(length_scale, variance, dims), nu=as_real(nu, "nu")
        )


class Polynomial(Kernel, saved_as="Polynomial"):
    """variance·(x·y + offset)^degree."""

    _kind = "polynomial"
    degree: int
    offset: float
    variance: float

    def __init__(
        self, degree: int = 2, offset: float = 1.0, variance: float = 1.0, *, dims: Dims = None
    ) -> None:
        super().__init__(
            degree=as_count(degree, "degree"),
            offset=as_real(offset, "offset", minimum=0),
            **_basic_arguments(variance, dims),
        )


class Linear(Kernel, saved_as="Linear"):
    """variance·x·y."""

    _kind = "linear"
    variance: float

    def __init__(self, variance: float = 1.0, *, dims: Dims = None) -> None:
        super().__init__(**_basic_arguments(variance, dims))


class Delta(Kernel, saved_as="Delta"):
    """variance where x equals y exactly, and 0 elsewhere."""

    _kind = "delta"
    variance: float

    def __init__(self, variance: float = 1.0, *, dims: Dims = None) -> None:
        super().__init__(**_basic_arguments(variance, dims))


class Constant(Kernel, saved_as="Constant"):
    """variance everywhere. Adding a number to a kernel adds one of these."""

    _kind = "constant"
    variance: float

    def __init__(self, variance: float = 1.0) -> None:
        super().__init__(variance=as_real(variance, "variance", positive=True))


class _Pair(Kernel):
    k1: Kernel
    k2: Kernel

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        super().__init__(k1=as_kernel(k1, "k1"), k2=as_kernel(k2, "k2"))

    @property
    def params(self) -> dict[str, Any]:
        return {
            f"{side}__{name}": value
            for side, part in self._arguments.items()
            for name, value in part.params.items()
        }

    def _changed(self, params: dict[str, Any]) -> Self:
        changes: dict[str, dict[str, Any]] = {"k1": {}, "k2": {}}
        for path, value in params.items():
            side, name = path.split("__", 1)
            changes[side][name] = value
        return type(self)(self.k1._changed(changes["k1"]), self.k2._changed(changes["k2"]))


class Sum(_Pair, saved_as="Sum"):
    """k1 + k2."""

    _kind = "sum"

    def _scaled(self, factor: float) -> Kernel:
        return Sum(factor * self.k1, factor * self.k2)

    def __repr__(self) -> str:
        return f"({self.k1!r} + {self.k2!r})"


class Product(_Pair, saved_as="Product"):
    """k1 · k2."""

    _kind = "product"

    def _scaled(self, factor: float) -> Kernel:
        return Product(factor * self.k1, self.k2)

    def __repr__(self) -> str:
        return f"{self.k1!r} * {self.k2!r}"


_KINDS: dict[str, type[Kernel]] = {
    cls._kind: cls for cls in (RBF, Matern, Polynomial, Linear, Delta, Constant, Sum, Product)
}


def kernel_from_state(state: dict[str, Any]) -> Kernel:
    """The kernel that a saved state, or a core kernel's `state()`, describes."""
    arguments: dict[str, Any] = {
        name: kernel_from_state(value) if isinstance(value, dict) else value
        for name, value in state.items()
    }
    return _KINDS[arguments.pop("kind")](**arguments)


def as_kernel(value: object, name: str = "kernel") -> Kernel:
    if not isinstance(value, Kernel):
        raise TypeError(f"{name} must be a klrl kernel such as klrl.RBF(1.0), got {value!r}")
    return value


def _basic_arguments(variance: float, dims: Dims) -> dict[str, Any]:
    columns = None
    if dims is not None:
        listed = [dims] if isinstance(dims, int | np.integer) else dims
        columns = tuple(as_count(column, "dims", minimum=0) for column in listed)
        if not columns:
            raise ValueError("dims must name at least one column, or be None for all")
    return {"variance": as_real(variance, "variance", positive=True), "dims": columns}


def _stationary_arguments(length_scale: ArrayLike, variance: float, dims: Dims) -> dict[str, Any]:
    lengths = as_array(length_scale, "length_scale")
    if lengths.ndim > 1 or lengths.size == 0 or lengths.min() <= 0:
        raise ValueError(
            f"length_scale must be a positive number or one for each column, got {length_scale!r}"
        )
    basic = _basic_arguments(variance, dims)
    if basic["dims"] and lengths.size not in (1, len(basic["dims"])):
        raise ValueError(f"length_scale has {lengths.size} values for {len(basic['dims'])} dims")
    return {
        "length_scale": lengths.item() if lengths.size == 1 else tuple(lengths.tolist())
    } | basic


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
