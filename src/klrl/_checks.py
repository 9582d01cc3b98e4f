"""Turns arguments into clean arrays and numbers, or says what is wrong with them."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from klrl import _core

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Array: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.floating[Any]]]
Seed: TypeAlias = "int | np.integer[Any] | np.random.Generator | None"
_AnyFloats = TypeVar("_AnyFloats", bound=Floats)

MAX_COUNT = 2**62


def as_floats(value: ArrayLike, name: str) -> Floats:
    """A finite, C-contiguous array: float32 if `value` is, else float64. It may be `value`."""
    if _core.is_clean(value):
        return value
    if _core.is_readable(value) and _core.is_clean(copy := _core.contiguous(value)):
        return copy
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill or drop them")
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got dtype {array.dtype}")
        _core.require_memory(8 * array.size, name)
        dtype = np.float32 if array.dtype.char == "f" else np.float64
        array = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a dense array of real numbers: {error}") from None
    if not _core.is_clean(array):
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return array


def as_readable(value: ArrayLike, name: str) -> Floats:
    """Floats in any layout, for a routine of the core that itself refuses NaN and infinity."""
    return value if _core.is_readable(value) else as_floats(value, name)


def as_float_points(value: ArrayLike, name: str, width: int | None = None) -> Floats:
    """Points as rows; a 1-D array is n scalar points. Keeps float32."""
    return shaped_as_points(as_floats(value, name), name, width)


def shaped_as_points(points: Floats, name: str, width: int | None = None) -> Floats:
    flat = points.ndim == 1
    if flat:
        points = points[:, None]
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"{name} must have shape (n, d) or (n,), got {points.shape}")
    if width is not None and points.shape[1] != width:
        hint = f"; a 1-D array is n scalar points, so pass one point as [{name}]" if flat else ""
        raise ValueError(f"{name} has {points.shape[1]} columns, expected {width}{hint}")
    return points


def as_array(value: ArrayLike, name: str) -> Array:
    """A finite, C-contiguous float64 array of any rank."""
    return as_floats(value, name).astype(np.float64, copy=False)


def as_points(value: ArrayLike, name: str, width: int | None = None) -> Array:
    """Points as float64 rows; a 1-D array is n scalar points."""
    return as_float_points(value, name, width).astype(np.float64, copy=False)


def as_columns(values: _AnyFloats, name: str, rows: int, of: str) -> _AnyFloats:
    """Targets or weights, one row for each of the `rows` points in `of`, as a matrix."""
    if values.ndim not in (1, 2) or len(values) != rows:
        raise ValueError(
            f"{name} must have shape ({rows},) or ({rows}, outputs) to match {of}, "
            f"got {values.shape}"
        )
    return cast("_AnyFloats", values[:, None]) if values.ndim == 1 else values


def as_real(
    value: object,
    name: str,
    *,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    positive: bool = False,
) -> float:
    """A finite number within the closed bounds."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}")
    if positive and number <= 0:
        raise ValueError(f"{name} must be positive, got {number}")
    _require_within(number, name, minimum, maximum)
    return number


def as_count(value: object, name: str, *, minimum: int = 1, maximum: int = MAX_COUNT) -> int:
    """A whole number within the closed bounds; 1e4 counts as one."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        count = int(value)
    elif (number := as_real(value, name)).is_integer():
        count = int(number)
    else:
        raise ValueError(f"{name} must be a whole number, got {number}")
    _require_within(count, name, minimum, maximum)
    return count


def _require_within(number: float, name: str, minimum: float, maximum: float) -> None:
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    if number > maximum:
        raise ValueError(f"{name} must be at most {maximum}, got {number}")


def as_choice(value: object, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return str(value)


def as_seed(rng: Seed) -> int:
    """An integer seed from an integer, a NumPy generator, or None for fresh entropy."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(MAX_COUNT))
    if not isinstance(rng, int | np.integer):
        raise TypeError(f"rng must be an integer, a numpy.random.Generator or None, got {rng!r}")
    return as_count(rng, "rng", minimum=0, maximum=2**64 - 1)
