"""Gaussian process regression on a whole table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from klrl import _core
from klrl._checks import (
    Array,
    Mask,
    Seed,
    as_array,
    as_choice,
    as_columns,
    as_count,
    as_points,
    as_real,
    as_seed,
)
from klrl._progress import progress
from klrl._state import Model, entries
from klrl.gp.outliers import MODES
from klrl.gp.output_model import OutputModel
from klrl.gp.rows import Rows, as_weights, column_spreads, without_copies
from klrl.gp.structure import Settings
from klrl.gp.training import train
from klrl.kernels import Kernel, as_any_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_QUERIES_AT_ONCE = 8192
_TYPICAL_ROWS = 300  # that are kept, to say which columns matter
_MAX_NEIGHBOURS, _MAX_SIZE = 1000, 20_000
_MAX_VALUE, _MAX_COLUMNS = 1e100, 1000


class GP(Model, saved_as="GP"):
    """y = f(x) + noise for a whole table, with a model of its own for each output.

    With no `kernel`, it finds a full metric, a linear term and the noise by their evidence. A small
    table gets the exact GP. A large one gets a sparse GP whose points are learned too, and each
    query adds an exact GP of what that leaves at its `neighbours` nearest rows.

    A given `kernel` is used as it is, on the raw columns and with a prior mean of 0. A given
    `noise` is a variance in the units of y, and turns off the search for outliers and the
    calibration of the intervals.

    `max_size` caps the points of the global part, and `neighbours=0` leaves only that part.
    Otherwise the mean also stays within any floor or ceiling at which the targets pile up.
    `outliers` is "auto", "drop" (also a long tail of real values) or "keep". `warp` allows skewed
    columns to pass through asinh. Seasons are tried in `time_column`.
    """

    _saved = entries(
        settings="_settings",
        models="_models",
        flat="_flat",
        typical_rows="_typical_rows",
        outlier_mask="_outlier_mask",
    )

    def __init__(
        self,
        kernel: Kernel | None = None,
        noise: float | None = None,
        *,
        max_size: int | None = None,
        neighbours: int = 128,
        outliers: Literal["auto", "drop", "keep"] = "auto",
        warp: bool = True,
        time_column: int | None = None,
        rng: Seed = 0,
    ) -> None:
        self._settings = Settings(
            None if kernel is None else as_any_kernel(kernel),
            None
            if noise is None
            else as_real(noise, "noise", positive=True, minimum=1e-150, maximum=1e150),
            None if max_size is None else as_count(max_size, "max_size", maximum=_MAX_SIZE),
            as_count(neighbours, "neighbours", minimum=0, maximum=_MAX_NEIGHBOURS),
            as_choice(outliers, "outliers", MODES),
            bool(warp),
            None if time_column is None else as_count(time_column, "time_column", minimum=0),
            as_seed(rng),
        )
        self._models: list[OutputModel] = []
        self._flat = True  # whether y was 1-D
        self._typical_rows: Array = np.empty((0, 0))
        self._outlier_mask: Mask = np.zeros(0, bool)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        warm_start: bool = False,
        progress_bar: bool = False,
    ) -> Self:
        """Learn X (n, d) and y, of shape (n,) or (n, outputs), in place of any earlier table.

        A row's noise variance is divided by its `sample_weight`. `warm_start` starts from the last
        fit's metric, and takes a quarter of the steps. An error or Ctrl-C leaves the last fit.
        """
        x, targets = as_points(X, "X"), as_array(y, "y")
        table = Rows(x, as_columns(targets, "y", len(x), "X"), as_weights(sample_weight, len(x)))
        settings, used, outputs = self._settings, np.flatnonzero(table.weights), table.y.shape[1]
        self._require_fittable(table, len(used), warm_start=warm_start)
        previous = self._models if warm_start and self._models else [None] * outputs

        models: list[OutputModel] = []
        outliers = np.zeros(table.y.shape, bool)
        with progress("Fitting", 100 * outputs, shown=progress_bar) as advance:
            for j, earlier in enumerate(previous):
                rows = table._replace(y=table.y[:, j, None]).take(used)
                rows, places = without_copies(rows, rescale=settings.noise is None)
                order = np.random.default_rng(settings.seed).permutation(len(rows.x))
                rows = rows.take(order)
                model, flags = train(
                    rows, settings, earlier, lambda share: advance(int(100 * (len(models) + share)))
                )
                outliers[used, j] = flags[order.argsort()][places]
                models.append(model)
                advance(100 * len(models))
        with self.lock:
            self._models, self._flat = models, targets.ndim == 1
            self._typical_rows = rows.x[:_TYPICAL_ROWS].copy()
            self._outlier_mask = outliers.reshape(targets.shape)
        return self

    def _require_fittable(self, table: Rows, used: int, *, warm_start: bool) -> None:
        d, outputs, column = table.x.shape[1], table.y.shape[1], self._settings.time_column
        if table.y.size == 0:
            raise ValueError("X and y must have at least one row, and y at least one output")
        if not used:
            raise ValueError("sample_weight must hold at least one weight that is not zero")
        for name, values in (("X", table.x), ("y", table.y)):
            if max(values.max(), -values.min()) > _MAX_VALUE:
                raise ValueError(f"{name} must be at most 1e100 in size; rescale it")
        if d > _MAX_COLUMNS and self._settings.kernel is None:
            raise ValueError(
                f"X has {d} columns, but a kernel is sought for at most {_MAX_COLUMNS}; "
                "pass a kernel, or fewer columns"
            )
        if column is not None and column >= d:
            raise ValueError(f"time_column is {column}, but X has only {d} columns")
        last = self._typical_rows.shape[1], len(self._models)
        if warm_start and self._models and (d, outputs) != last:
            raise ValueError(
                f"warm_start needs the last fit's {last[0]} columns and {last[1]} outputs, "
                f"got {d} and {outputs}"
            )

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...
    @overload
    def predict(
        self, X: ArrayLike, return_std: Literal[True], *, include_noise: bool = False
    ) -> tuple[Array, Array]: ...
    @overload
    def predict(
        self, X: ArrayLike, *, return_cov: Literal[True], include_noise: bool = False
    ) -> tuple[Array, Array]: ...
    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        *,
        return_cov: bool = False,
        include_noise: bool = False,
    ) -> Any:
        """The mean, and optionally f's deviation, both shaped like y.

        `return_cov` gives f's covariance instead: (n, n), or (n, n, outputs). `include_noise` adds
        the noise of a new row of weight 1, which an interval for y needs.
        """
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        models, flat, x = self._fitted(X)
        means, variances = np.empty((2, len(x), len(models)))
        for first in range(0, len(x), _QUERIES_AT_ONCE):
            part = slice(first, first + _QUERIES_AT_ONCE)
            for j, model in enumerate(models):
                if return_std:
                    means[part, j], latent, factors = model.moments(x[part])
                    variances[part, j] = latent + model.noise * factors if include_noise else latent
                else:
                    means[part, j] = model.means(x[part])
        outputs = 0 if flat else slice(None)
        if return_std:
            return means[:, outputs], np.sqrt(variances[:, outputs])
        if not return_cov:
            return means[:, outputs]
        _core.require_memory(16.0 * len(x) ** 2 * (2 + len(models)), "the covariance")
        covariances = [model.covariance(x, include_noise=include_noise) for model in models]
        return means[:, outputs], np.stack(covariances, axis=2)[..., outputs]

    def sample(
        self, X: ArrayLike, n_samples: int = 1, *, include_noise: bool = False, rng: Seed = None
    ) -> Array:
        """Joint draws of f at the rows of X: (n, n_samples), or (n, outputs, n_samples)."""
        count, random = as_count(n_samples, "n_samples"), np.random.default_rng(as_seed(rng))
        models, flat, x = self._fitted(X)
        _core.require_memory(8.0 * len(x) * (count * (len(models) + 2) + 5 * len(x)), "the samples")
        draws = np.empty((len(x), len(models), count))
        for j, model in enumerate(models if len(x) else []):
            covariance = model.covariance(x, include_noise=include_noise)
            rounding = max(1e-15 * covariance.diagonal().max(), 1e-300)
            offsets = _core.correlate(random.standard_normal((count, len(x))), covariance, rounding)
            draws[:, j] = (model.means(x) + offsets).T
        return draws[:, 0] if flat else draws

    def gradient(self, X: ArrayLike) -> Array:
        """d/dx of the mean: (n, d), or (n, outputs, d)."""
        models, flat, x = self._fitted(X)
        gradients = np.stack([model.gradients(x) for model in models], axis=1)
        return gradients[:, 0] if flat else gradients

    def kernel_functions(self) -> list[_core.KernelFunction]:
        """Each output's global part, for compiled code. With `neighbours=0` it is the mean."""
        return [model.kernel_function() for model in self._fitted()[0]]

    @property
    def importances(self) -> Array:
        """Each standardised column's share of the squared slopes: (d,) or (outputs, d)."""
        squares = np.diagonal(self._slope_products(), axis1=1, axis2=2)
        shares: Array = self._by_output(squares / squares.sum(axis=1, keepdims=True).clip(1e-300))
        return shares

    @property
    def directions(self) -> tuple[Array, Array]:
        """Shares of the squared slopes, largest first, and the directions that have them.

        The directions are unit rows over the standardised columns: (d, d), or (outputs, d, d).
        """
        values, vectors = np.linalg.eigh(self._slope_products())
        values, rows = values[:, ::-1].clip(0), vectors.swapaxes(1, 2)[:, ::-1]
        rows = rows * np.sign(np.take_along_axis(rows, np.abs(rows).argmax(2)[..., None], 2))
        shares = values / values.sum(axis=1, keepdims=True).clip(1e-300)
        return self._by_output(shares), self._by_output(rows)

    @property
    def noise_std(self) -> Any:
        """The typical noise deviation for a row of weight 1: a number, or one for each output."""
        return self._by_output(np.array([each.noise_std for each in self._fitted()[0]]))

    @property
    def size(self) -> int:
        """The most points in any output's global part. The exact GP has one for each row."""
        return max((len(each.global_part.posterior.points) for each in self._models), default=0)

    @property
    def outlier_mask(self) -> Mask:
        """Which targets the last fit set aside, shaped like its y."""
        return self._outlier_mask.copy()

    def _fitted(self, X: Any = ...) -> tuple[list[OutputModel], bool, Array]:
        """The models, whether y was 1-D, and X as points for them, or else the typical rows."""
        with self.lock:
            models, flat, typical = self._models, self._flat, self._typical_rows
        if not models:
            raise RuntimeError("this GP has not been fitted; call fit(X, y) first")
        return models, flat, typical if X is ... else as_points(X, "X", typical.shape[1])

    def _by_output(self, values: Array) -> Any:
        return values[0] if self._flat else values

    def _slope_products(self) -> Array:
        """(outputs, d, d): sums of the outer products of the global part's gradients."""
        models, _, x = self._fitted()
        spreads = column_spreads(x) * (np.ptp(x, axis=0) > 0)
        slopes = [
            each.gradients(x, local=False) * spreads / each.scaling.y_scale for each in models
        ]
        return np.stack([_core.matmul(each, each, True) for each in slopes])

    def __getstate__(self) -> dict[str, Any]:
        # The state has only the names of custom kernels. Their classes must reach a worker too.
        kernel = self._settings.kernel
        return super().__getstate__() | {
            "classes": [*map(type, kernel.basic_kernels() if kernel else [])]
        }

    def __repr__(self) -> str:
        settings = dict(vars(self._settings))
        settings["rng"] = settings.pop("seed")
        return f"GP({', '.join(f'{name}={value!r}' for name, value in settings.items())})"
