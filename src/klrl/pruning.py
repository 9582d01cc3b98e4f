"""Destructive kernel orthogonal matching pursuit (KOMP)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from klrl import _core
from klrl._checks import MAX_COUNT, Array, as_array, as_columns, as_count, as_points, as_real
from klrl.kernels import Kernel, as_any_kernel

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


class KompResult(NamedTuple):
    """The pruned function Σ k(points[indices[i]], ·)·weights[i]."""

    indices: NDArray[np.int64]
    """The rows kept, ascending."""
    weights: Array
    """Their new weights, of the rank given."""
    error: float
    """The RKHS distance to the original over all outputs, rounded up by what is uncertain."""


def komp(
    kernel: Kernel,
    points: ArrayLike,
    weights: ArrayLike,
    tol: float = 0.0,
    *,
    max_size: int | None = None,
) -> KompResult:
    """Prunes f = Σ k(points[i], ·)·weights[i], for weights of shape (n,) or (n, outputs).

    It drops the point that adds the least error after projecting f on the rest, for as long as
    the RKHS distance to f (not its square) stays within `tol`. `max_size` overrides `tol`, and
    `error` then gives the distance. A `tol` smaller than the rounding error keeps the points.
    """
    native = as_any_kernel(kernel).native
    x = as_points(points, "points")
    given = as_array(weights, "weights")
    indices, kept, error = _core.komp(
        native,
        x,
        as_columns(given, "weights", len(x), "points"),
        as_real(tol, "tol", minimum=0),
        MAX_COUNT if max_size is None else as_count(max_size, "max_size", minimum=0),
    )
    return KompResult(indices, kept[:, 0] if given.ndim == 1 else kept, error)
