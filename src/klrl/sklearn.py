"""scikit-learn regressors of bounded size, which find their scales in the data."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve  # type: ignore[import-untyped]
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from klrl._checks import Array, as_array, as_count, as_real
from klrl._evidence import column_moments, find_kernel, find_noise
from klrl.gp import OnlineGP
from klrl.kernels import Constant, Kernel, as_kernel
from klrl.pruning import komp

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["KompRegressor", "OnlineGPRegressor"]

# BLAS rounds differently with its number of threads, so it is held to one while fitting.
_BLAS = ThreadpoolController().select(user_api="blas")

# The iterate after t rows counts in the average as t^(power − 1), so the poor early ones fade.
_AVERAGING_POWER = 3
# The iterate and the average share their points. The iterate is noisy, so it has less say in them.
_ITERATE_SHARE = 0.25


class _StreamRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Validation, target scaling and the search for a kernel and noise."""

    kernel: Kernel | None
    noise: float | None
    normalize_y: bool
    tuning_size: int
    random_state: Any
    y_mean_: Array
    y_scale_: Array
    _early_rows: tuple[Array, Array] | None  # all the rows so far, while more tuning is to come
    _next_tuning: int

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from scratch, with y of shape (n,) or (n, outputs)."""
        with self._draft() as draft:
            x, targets = draft._validated(X, y, reset=True)
            draft._flat = targets.ndim == 1
            draft._start_over(x, targets.reshape(len(x), -1))
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn more rows. Until there are `tuning_size`, it starts over whenever they double."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        x, targets = self._validated(X, y, reset=False)
        targets = targets.reshape(len(x), -1)
        if targets.shape[1] != len(self.y_mean_):
            raise ValueError(f"y has {targets.shape[1]} outputs, expected {len(self.y_mean_)}")
        early = self._early_rows
        if early:
            early = np.vstack([early[0], x]), np.vstack([early[1], targets])
        if early and len(early[0]) >= self._next_tuning:
            with self._draft() as draft:
                draft._start_over(*early)
        else:
            self._learn(x, (targets - self.y_mean_) / self.y_scale_)
            self._early_rows = early
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kernel_")

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """A copy that replaces this model only if no error or Ctrl-C comes first."""
        draft = copy.copy(self)
        with _BLAS.limit(limits=1):
            yield draft
        self.__dict__ = dict(vars(draft))

    def _validated(self, X: ArrayLike, y: ArrayLike, *, reset: bool) -> tuple[Array, Array]:
        x, y = validate_data(self, X, y, reset=reset, dtype=np.float64, multi_output=True)
        return as_array(x, "X"), as_array(y, "y")

    def _query(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return as_array(validate_data(self, X, reset=False, dtype=np.float64), "X")

    def _shaped(self, columns: Array) -> Array:
        return columns[:, 0] if self._flat else columns

    def _start_over(self, x: Array, y: Array) -> None:
        self._check_params()
        kernel = None if self.kernel is None else as_kernel(self.kernel)
        noise = None if self.noise is None else as_real(self.noise, "noise", positive=True)
        size = as_count(self.tuning_size, "tuning_size")
        self.y_mean_, self.y_scale_ = (
            column_moments(y) if self.normalize_y else (np.zeros(y.shape[1]), np.ones(y.shape[1]))
        )
        scaled = (y - self.y_mean_) / self.y_scale_
        random = check_random_state(self.random_state)
        sample = random.permutation(len(x))[:size]
        if kernel is None:
            kernel, noise = find_kernel(x[sample], scaled[sample], noise)
        elif noise is None:
            noise = find_noise(kernel, x[sample], scaled[sample])
        self.kernel_, self.noise_ = kernel, noise
        self.noise_std_ = self._shaped(np.sqrt(noise) * self.y_scale_[None])[0]

        adapts = self.normalize_y or self.kernel is None or self.noise is None
        self._early_rows = (x.copy(), y.copy()) if adapts and len(x) < size else None
        self._next_tuning = min(2 * len(x), size)
        self._learn_afresh(x, scaled, random)

    def _check_params(self) -> None:
        raise NotImplementedError

    def _learn_afresh(self, x: Array, y: Array, random: np.random.RandomState) -> None:
        raise NotImplementedError

    def _learn(self, x: Array, y: Array) -> None:
        raise NotImplementedError


class OnlineGPRegressor(_StreamRegressor):
    """Sparse GP regression by `klrl.OnlineGP`, in time linear in the number of rows.

    Parameters
    ----------
    kernel : klrl.Kernel or None
        None finds a Matérn 5/2 kernel with a length scale for each column.
    noise : float or None
        The noise variance of the scaled targets. None finds it.
    max_size, novelty, forgetting
        As in `klrl.OnlineGP`. With forgetting, `fit` keeps the order of the rows.
    normalize_y : bool
        Scale each output to mean 0 and variance 1.
    tuning_size : int
        The most rows on which the marginal likelihood is maximised, at a cubic cost.
    random_state : int, RandomState or None
        Draws those rows, and the order in which `fit` learns.

    Attributes
    ----------
    kernel_, noise_ : what was given or found, for the scaled targets.
    noise_std_ : the noise's standard deviation in the units of y.
    y_mean_, y_scale_ : the scaling of each output.
    gp_ : the `klrl.OnlineGP` of the scaled targets.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        noise: float | None = None,
        *,
        max_size: int = 500,
        novelty: float = 1e-6,
        forgetting: float = 1.0,
        normalize_y: bool = True,
        tuning_size: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.max_size = max_size
        self.novelty = novelty
        self.forgetting = forgetting
        self.normalize_y = normalize_y
        self.tuning_size = tuning_size
        self.random_state = random_state

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The mean, and optionally the deviation of the latent function, both shaped like y."""
        x = self._query(X)
        if not return_std:
            return self._shaped(self.gp_.predict(x) * self.y_scale_ + self.y_mean_)
        mean, std = self.gp_.predict(x, return_std=True)
        return (
            self._shaped(mean * self.y_scale_ + self.y_mean_),
            self._shaped(std[:, None] * self.y_scale_),
        )

    def _prior(self, kernel: Kernel, noise: float) -> OnlineGP:
        return OnlineGP(
            kernel, noise, novelty=self.novelty, max_size=self.max_size, forgetting=self.forgetting
        )

    def _check_params(self) -> None:
        self._prior(Constant(), 1.0)

    def _learn_afresh(self, x: Array, y: Array, random: np.random.RandomState) -> None:
        # Eviction favours recent inputs, which is wrong for a table that happens to be sorted.
        order = random.permutation(len(x)) if self.forgetting == 1 else slice(None)
        self.gp_ = self._prior(self.kernel_, self.noise_).update(x[order], y[order])

    def _learn(self, x: Array, y: Array) -> None:
        self.gp_.update(x, y)


class KompRegressor(_StreamRegressor):
    """Kernel ridge regression by functional SGD, kept small by KOMP.

    It minimises Σ(y − f(x))² + noise·|f|². Each batch takes an implicit gradient step, which is
    stable at any step size, and is then pruned. The prediction is an average of the iterates.

    Parameters
    ----------
    kernel : klrl.Kernel or None
        None finds a Matérn 5/2 kernel with a length scale for each column.
    noise : float or None
        The ridge penalty, which is the noise variance of the scaled targets. None finds it.
    tol, max_size
        As in `klrl.komp`, for the pruning after each batch.
    step_size : float
        The step, in units of 1/noise. After the first epoch it shrinks as 1/epochs.
    batch_size : int
        The most rows in a step.
    n_epochs : int
        Passes that `fit` makes over the rows; `partial_fit` makes one.
    normalize_y, tuning_size, random_state
        As in `OnlineGPRegressor`.

    Attributes
    ----------
    points_, weights_ : the scaled prediction is kernel_(X, points_) @ weights_.
    kernel_, noise_, noise_std_, y_mean_, y_scale_ : as in `OnlineGPRegressor`.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        noise: float | None = None,
        *,
        tol: float = 0.1,
        max_size: int = 500,
        step_size: float = 0.5,
        batch_size: int = 500,
        n_epochs: int = 2,
        normalize_y: bool = True,
        tuning_size: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.tol = tol
        self.max_size = max_size
        self.step_size = step_size
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.normalize_y = normalize_y
        self.tuning_size = tuning_size
        self.random_state = random_state

    def predict(self, X: ArrayLike) -> Array:
        """The averaged function at the rows of X, shaped like y."""
        x = self._query(X)
        scaled = self.kernel_.matvec(x, self.points_, self.weights_)
        return self._shaped(scaled * self.y_scale_ + self.y_mean_)

    def _check_params(self) -> None:
        as_real(self.tol, "tol", minimum=0)
        as_real(self.step_size, "step_size", positive=True)
        for name in ("max_size", "batch_size", "n_epochs"):
            as_count(getattr(self, name), name)

    def _learn_afresh(self, x: Array, y: Array, random: np.random.RandomState) -> None:
        self.points_ = np.empty((0, x.shape[1]))
        self.weights_ = self._iterate = np.empty((0, y.shape[1]))
        self._rows_visited, self._rows_known = 0, len(x)
        for _ in range(int(self.n_epochs)):
            order = random.permutation(len(x))
            self._sweep(x[order], y[order])

    def _learn(self, x: Array, y: Array) -> None:
        with self._draft() as draft:
            draft._rows_known += len(x)
            draft._sweep(x, y)

    def _sweep(self, x: Array, y: Array) -> None:
        batches = -(-len(x) // int(self.batch_size))
        for batch in zip(np.array_split(x, batches), np.array_split(y, batches), strict=True):
            self._step(*batch)

    def _step(self, x: Array, y: Array) -> None:
        """f ← argmin Σ(y − f(x))² + penalty·|f|² + inertia·|f − f_old|², over one batch."""
        epochs = self._rows_visited / self._rows_known
        penalty = self.noise_ * len(x) / self._rows_known
        inertia = self.noise_ / self.step_size * max(epochs, 1) if epochs else 0.0
        kept = self._iterate * (inertia / (inertia + penalty))
        gram = self.kernel_(x)
        gram.flat[:: len(x) + 1] += inertia + penalty + 1e-12 * gram.diagonal()
        added = cho_solve(cho_factor(gram), y - self.kernel_.matvec(x, self.points_, kept))
        iterate = np.vstack([kept, added])

        visited = self._rows_visited + len(x)
        share = 1 - (self._rows_visited / visited) ** _AVERAGING_POWER
        average = share * iterate + (1 - share) * np.vstack([self.weights_, 0 * added])

        points = np.vstack([self.points_, x])
        both = np.hstack([average, _ITERATE_SHARE * iterate])
        pruned = komp(self.kernel_, points, both, self.tol, max_size=self.max_size)
        self.points_, self._rows_visited = points[pruned.indices], visited
        average, iterate = np.hsplit(pruned.weights, 2)
        self.weights_, self._iterate = average.copy(), iterate / _ITERATE_SHARE
