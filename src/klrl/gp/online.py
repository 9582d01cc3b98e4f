"""Gaussian process regression on a stream."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from klrl import _core
from klrl._checks import Array, Seed, as_array, as_columns, as_count, as_points, as_real, as_seed
from klrl._state import Model, entries
from klrl.kernels import Kernel, as_any_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# By default a point is admitted for this share of k(x, x), or this share of the noise.
NOVELTY, NOISE_SHARE = 1e-6, 0.01


class OnlineGP(Model, saved_as="OnlineGP"):
    """y = f(x) + N(0, noise) with f ~ GP(0, kernel), learned a sample at a time.

    A point joins the dictionary if the others leave more than `novelty`·k(x, x) of it
    unexplained; by default, more than 1e-6·k(x, x) or a hundredth of the noise. Past `max_size`,
    the point that matters least to the mean is evicted. Each sample costs O(size²), however long
    the stream. `forgetting` below 1 moves the posterior back towards the prior before each sample,
    to track a function that drifts.

    The first update fixes the number of input columns and of outputs.
    """

    _saved = entries(kernel="_kernel", options="_options", flat="_flat", native="_native")

    def __init__(
        self,
        kernel: Kernel,
        noise: float = 1e-2,
        *,
        novelty: float | None = None,
        max_size: int = 500,
        forgetting: float = 1.0,
    ) -> None:
        self._kernel = as_any_kernel(kernel)
        self._options: dict[str, Any] = {
            "noise": as_real(noise, "noise", positive=True, minimum=1e-150, maximum=1e150),
            "novelty": None if novelty is None else as_real(novelty, "novelty", minimum=0),
            "max_size": as_count(max_size, "max_size"),
            "forgetting": as_real(forgetting, "forgetting", positive=True, maximum=1),
        }
        if novelty is not None and novelty >= 1:
            raise ValueError(f"novelty is a share of k(x, x) and must be below 1, got {novelty}")
        self._flat = True  # whether the first targets were 1-D
        self._native: _core.OnlineGP | None = None

    # The core takes contiguous float64 arrays as they are and declines all else, so a stream of
    # single rows pays for no conversion here. It has a lock of its own; `lock` guards its making.

    def update(self, X: ArrayLike, y: ArrayLike, *, noise: ArrayLike | None = None) -> Self:
        """Learn the rows of X (n, d) in order, with targets y of shape (n,) or (n, outputs).

        `noise` gives these rows a variance, or one each, in place of the model's.
        """
        if self._native is None or noise is not None or not self._native.update(X, y, None):
            self._learn_converted(_core.OnlineGP.update, X, y, noise)
        return self

    @overload
    def predict_update(
        self,
        X: ArrayLike,
        y: ArrayLike,
        return_std: Literal[False] = False,
        *,
        noise: ArrayLike | None = None,
    ) -> Array: ...
    @overload
    def predict_update(
        self,
        X: ArrayLike,
        y: ArrayLike,
        return_std: Literal[True],
        *,
        noise: ArrayLike | None = None,
    ) -> tuple[Array, Array]: ...
    def predict_update(
        self,
        X: ArrayLike,
        y: ArrayLike,
        return_std: bool = False,
        *,
        noise: ArrayLike | None = None,
    ) -> Any:
        """`update`, returning what `predict` gave for each row just before it was learned."""
        if self._native is not None and noise is None:
            result = self._native.predict_update(X, y, None, return_std, 0.0)
            if result is not None:
                return result
        return self._learn_converted(_core.OnlineGP.predict_update, X, y, noise, return_std, 0.0)

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...
    @overload
    def predict(self, X: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...
    @overload
    def predict(self, X: ArrayLike, *, return_cov: Literal[True]) -> tuple[Array, Array]: ...
    def predict(self, X: ArrayLike, return_std: bool = False, *, return_cov: bool = False) -> Any:
        """The posterior mean, with the rank of the targets, and optionally f's deviation (n,).

        `return_cov` gives f's covariance (n, n) instead. Both leave out the noise, and are the same
        for every output.
        """
        if return_cov:
            if return_std:
                raise ValueError("ask for return_std or return_cov, not both")
            model, x = self._model_and_points(X)
            return model.predict(x, self._flat, False), model.covariance(x)
        native = self._native
        if native is not None and (result := native.predict(X, self._flat, return_std)) is not None:
            return result
        native, x = self._model_and_points(X)
        return native.predict(x, self._flat, return_std)

    def sample(self, X: ArrayLike, n_samples: int = 1, *, rng: Seed = None) -> Array:
        """Joint draws of f at the rows of X: (n, n_samples), or (n, outputs, n_samples)."""
        count, random = as_count(n_samples, "n_samples"), np.random.default_rng(as_seed(rng))
        x = self._model_and_points(X)[1]
        mean, covariance = self.predict(x, return_cov=True)
        if not len(x):
            return np.empty((*mean.shape, count))
        _core.require_memory(24.0 * mean.size * count, "the samples")
        normals = random.standard_normal((mean.size // len(x) * count, len(x)))
        rounding = max(1e-15 * self._kernel.diag(x).max(), 1e-300)
        draws = _core.correlate(normals, covariance, rounding)
        return mean[..., None] + draws.T.reshape(*mean.shape, count)

    @overload
    def gradient(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...
    @overload
    def gradient(self, X: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def gradient(self, X: ArrayLike, return_std: bool = False) -> Any:
        """d/dx of the mean, (n, d) or (n, outputs, d), and optionally of the deviation, (n, d)."""
        native, x = self._model_and_points(X)
        slopes = native.mean_gradient(x)
        if not self._flat:
            slopes = slopes.reshape(len(x), native.outputs, x.shape[1])
        return (slopes, native.std_gradient(x)) if return_std else slopes

    def _model_and_points(self, X: ArrayLike) -> tuple[_core.OnlineGP, Array]:
        """The core's model, which is the prior before any update, and X as points for it."""
        native = self._native
        x = as_points(X, "X", native.dimension if native else None)
        return native or self._prior(x.shape[1], 1), x

    def _prior(self, dimension: int, outputs: int) -> _core.OnlineGP:
        options = self._options
        if options["novelty"] is None:
            options = options | {"novelty": NOVELTY, "noise_share": NOISE_SHARE}
        return _core.OnlineGP(self._kernel.native, dimension, outputs, **options)

    def condition_on_moments(
        self,
        dictionary: _core.Dictionary,
        information: Array,
        projection: Array,
        rows: int,
        log_likelihood_of_zero: float,
    ) -> Self:
        """Starts from a batch's sums over `dictionary`, as `OnlineGP::condition` describes."""
        native = self._fix_shapes(dictionary.points.shape[1], projection.shape[1], flat=False)
        native.condition(dictionary, information, projection, rows, log_likelihood_of_zero)
        return self

    def update_robustly(self, x: Array, y: Array, weights: Array, max_error: float) -> Any:
        """`predict_update` with deviations, for float64 matrices and a model that has its shapes.

        A row further off than `max_error` deviations gets the noise that would explain it.
        """
        assert self._native is not None
        return self._native.predict_update(x, y, self._options["noise"] / weights, True, max_error)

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
            with self.lock:
                if self._native is None:  # unless another thread came first
                    self._flat, self._native = flat, self._prior(dimension, outputs)
        return self._native_for(dimension, outputs)

    def _learn_converted(
        self, method: Any, X: ArrayLike, y: ArrayLike, noise: ArrayLike | None, *arguments: float
    ) -> Any:
        x = as_points(X, "X", self._native.dimension if self._native else None)
        targets = np.atleast_1d(as_array(y, "y"))
        columns = as_columns(targets, "y", len(x), "X")
        if columns.shape[1] == 0:
            raise ValueError("y must have at least one output")
        noises = None if noise is None else _as_row_noises(noise, len(x))
        native = self._native_for(x.shape[1], columns.shape[1])
        if native is not self._native and len(x):  # a refused or empty batch fixes no shapes
            native.require_learnable(x, columns)
            native = self._fix_shapes(x.shape[1], columns.shape[1], flat=targets.ndim == 1)
        return method(native, x, targets, noises, *arguments)

    @property
    def kernel(self) -> Kernel:
        """The prior covariance."""
        return self._kernel

    @property
    def noise(self) -> float:
        """The noise variance."""
        return float(self._options["noise"])

    @property
    def novelty(self) -> float | None:
        """The unexplained share of k(x, x) that admits a point; None follows the noise."""
        novelty: float | None = self._options["novelty"]
        return novelty

    @property
    def max_size(self) -> int:
        """The most points that the dictionary keeps."""
        return int(self._options["max_size"])

    @property
    def forgetting(self) -> float:
        """The share of the posterior that each sample keeps; 1 forgets nothing."""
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
        with self.lock:
            weights = self._native.coefficients() if self._native else np.empty((0, 1))
            return weights[:, 0] if self._flat else weights

    def __getstate__(self) -> dict[str, Any]:
        # The state has only the names of custom kernels. Their classes must reach a worker too.
        return super().__getstate__() | {
            "classes": [type(part) for part in self._kernel.basic_kernels()]
        }

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._options.items())
        return f"OnlineGP({self._kernel!r}, {options})"


def _as_row_noises(noise: ArrayLike, rows: int) -> Array:
    noises = as_array(noise, "noise")
    if noises.shape not in ((), (rows,)):
        raise ValueError(f"noise must be a number or have shape ({rows},), got {noises.shape}")
    if not ((noises >= 1e-150) & (noises <= 1e150)).all():
        raise ValueError("noise must hold positive variances, between 1e-150 and 1e150")
    return np.full(rows, noises)
