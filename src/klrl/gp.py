"""Gaussian process regression on a stream."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from klrl import _core
from klrl._checks import Array, as_array, as_columns, as_count, as_points, as_real
from klrl._state import Model, entries
from klrl.kernels import Kernel, as_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class OnlineGP(Model, saved_as="OnlineGP"):
    """y = f(x) + N(0, noise) with f ~ GP(0, kernel), learned a sample at a time.

    A point joins the dictionary if the others leave more than `novelty`·k(x, x) of it
    unexplained. Past `max_size`, the point that matters least to the mean is evicted. Each sample
    costs O(size²), however long the stream. `forgetting` below 1 moves the posterior back towards
    the prior before each sample, to track a function that drifts.

    The first update fixes the number of input columns and of outputs.
    """

    _saved = entries(kernel="_kernel", options="_options", flat="_flat", native="_native")

    def __init__(
        self,
        kernel: Kernel,
        noise: float = 1e-2,
        *,
        novelty: float = 1e-6,
        max_size: int = 500,
        forgetting: float = 1.0,
    ) -> None:
        self._kernel = as_kernel(kernel)
        self._options: dict[str, Any] = {
            "noise": as_real(noise, "noise", positive=True, minimum=1e-150, maximum=1e150),
            "novelty": as_real(novelty, "novelty", minimum=0),
            "max_size": as_count(max_size, "max_size"),
            "forgetting": as_real(forgetting, "forgetting", positive=True, maximum=1),
        }
        if novelty >= 1:
            raise ValueError(f"novelty is a share of k(x, x) and must be below 1, got {novelty}")
        self._flat = True  # whether the first targets were 1-D
        self._native: _core.OnlineGP | None = None

    # The core takes contiguous float64 arrays as they are and declines all else, so a stream of
    # single rows pays for no conversion here. It has a lock of its own; `_lock` guards its making.

    def update(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the rows of X (n, d) in order, with targets y of shape (n,) or (n, outputs)."""
        if self._native is None or not self._native.update(X, y):
            self._learn_converted(_core.OnlineGP.update, X, y)
        return self

    @overload
    def predict_update(
        self, X: ArrayLike, y: ArrayLike, return_std: Literal[False] = False
    ) -> Array: ...
    @overload
    def predict_update(
        self, X: ArrayLike, y: ArrayLike, return_std: Literal[True]
    ) -> tuple[Array, Array]: ...
    def predict_update(self, X: ArrayLike, y: ArrayLike, return_std: bool = False) -> Any:
        """`update`, returning what `predict` gave for each row just before it was learned."""
        native = self._native
        if native is not None and (result := native.predict_update(X, y, return_std)) is not None:
            return result
        return self._learn_converted(_core.OnlineGP.predict_update, X, y, return_std)

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...
    @overload
    def predict(self, X: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The posterior mean, with the rank of the targets, and optionally f's deviation (n,).

        The deviation leaves out the noise, and is the same for every output.
        """
        native = self._native
        if native is not None and (result := native.predict(X, self._flat, return_std)) is not None:
            return result
        x = as_points(X, "X", native.dimension if native else None)
        return (native or self._prior(x.shape[1], 1)).predict(x, self._flat, return_std)

    def _prior(self, dimension: int, outputs: int) -> _core.OnlineGP:
        return _core.OnlineGP(self._kernel._native, dimension, outputs, **self._options)

    def _native_for(self, dimension: int, outputs: int) -> _core.OnlineGP:
        """The core's model, which must have these shapes, or a new one if there is none yet."""
        native = self._native or self._prior(dimension, outputs)
        if dimension != native.dimension:
            raise ValueError(f"X has {dimension} columns, expected {native.dimension}")
        if outputs != native.outputs:
            raise ValueError(f"y has {outputs} outputs, expected {native.outputs}")
        return native

    def _fix_shapes(self, dimension: int, outputs: int, *, flat: bool) -> _core.OnlineGP:
        if self._native is None:
            with self._lock:
                if self._native is None:  # unless another thread came first
                    self._flat, self._native = flat, self._prior(dimension, outputs)
        return self._native_for(dimension, outputs)

    def _learn_converted(self, method: Any, X: ArrayLike, y: ArrayLike, *arguments: bool) -> Any:
        x = as_points(X, "X", self._native.dimension if self._native else None)
        targets = np.atleast_1d(as_array(y, "y"))
        columns = as_columns(targets, "y", len(x), "X")
        if columns.shape[1] == 0:
            raise ValueError("y must have at least one output")
        native = self._native_for(x.shape[1], columns.shape[1])
        if native is not self._native and len(x):  # a refused or empty batch fixes no shapes
            native.require_learnable(x, columns)
            native = self._fix_shapes(x.shape[1], columns.shape[1], flat=targets.ndim == 1)
        return method(native, x, targets, *arguments)

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def noise(self) -> float:
        return float(self._options["noise"])

    @property
    def novelty(self) -> float:
        return float(self._options["novelty"])

    @property
    def max_size(self) -> int:
        return int(self._options["max_size"])

    @property
    def forgetting(self) -> float:
        return float(self._options["forgetting"])

    @property
    def size(self) -> int:
        """The number of points in the dictionary."""
        return self._native.size if self._native else 0

    @property
    def n_samples(self) -> int:
        """The number of rows learned. After Ctrl-C, it tells where to go on from."""
        return self._native.samples if self._native else 0

    @property
    def log_likelihood(self) -> float:
        """Σ log p(yₜ | earlier samples). For an exact GP it is the log marginal likelihood."""
        return self._native.log_likelihood if self._native else 0.0

    @property
    def points(self) -> Array:
        """The dictionary (size, d), oldest point first."""
        return self._native.points() if self._native else np.empty((0, 0))

    @property
    def weights(self) -> Array:
        """W of the mean, kernel(x, points) @ W."""
        with self._lock:
            weights = self._native.coefficients() if self._native else np.empty((0, 1))
            return weights[:, 0] if self._flat else weights

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._options.items())
        return f"OnlineGP({self._kernel!r}, {options})"
