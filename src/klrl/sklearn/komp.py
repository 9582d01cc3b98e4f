"""Kernel ridge regression, kept small by KOMP."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from klrl import _core
from klrl._checks import Array, as_count, as_real
from klrl._state import Stateful, entries
from klrl.gp.rows import Rows
from klrl.gp.tuning import Tuning
from klrl.kernels import Kernel
from klrl.pruning import komp
from klrl.sklearn.stream_regressor import Budget, StreamRegressor
from klrl.sklearn.streaming.ridge import Ridge, default_novelty, empty_dictionary
from klrl.sklearn.streaming.stream import Stream

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from klrl.sklearn.adapter import KernelAdapter

_ROWS_FOR_MASSES = 5000


@dataclass(frozen=True)
class KompRecipe(Budget, saved_as="KompRecipe"):
    _saved = entries("step_size", "batch_size")

    step_size: float
    batch_size: int

    @property
    def novelty(self) -> float | None:
        return None if self.tol else 0.0

    def learner(self, ridge: Ridge, in_order: Rows) -> KompExpansion:
        max_size = self.stream_size(ridge, in_order)
        x, _, weights = ridge.rows.take(slice(_ROWS_FOR_MASSES))
        masses = _nearest_masses(ridge.tuning.kernel, ridge.points, x, weights)
        masses *= ridge.rows.weights.sum() / weights.sum()
        return KompExpansion(self, ridge.tuning, ridge.points, ridge.coefficients, masses, max_size)


class KompExpansion(Stateful, saved_as="KompExpansion"):
    """f = k(·, points) @ weights. A point's mass is the weight of the past rows nearest to it."""

    _saved = entries(
        "points",
        "weights",
        recipe="_recipe",
        tuning="_tuning",
        masses="_masses",
        max_size="_max_size",
    )

    def __init__(
        self,
        recipe: KompRecipe,
        tuning: Tuning,
        points: Array,
        weights: Array,
        masses: Array,
        max_size: int,
    ) -> None:
        self._recipe, self._tuning, self._max_size = recipe, tuning, max_size
        self.points, self.weights, self._masses = points, weights, masses

    @property
    def rows_at_once(self) -> int:
        return self._recipe.batch_size

    def predict(self, x: Array) -> Array:
        return np.asarray(self._tuning.kernel.matvec(x, self.points, self.weights), float)

    def predict_with_variance(self, x: Array) -> None:
        return None

    def learn(self, rows: Rows, max_error: float) -> tuple[Array, Array]:
        """One implicit step, which holds f in place as firmly as past rows support it:

        f ← argmin Σ w·(y − f(x))² + Σ mass·(f − f_old)²(point)/step_size + noise·|f − f_old|².
        """
        tuning, n = self._tuning, len(rows.x)
        residuals = rows.y - self.predict(rows.x)
        noises = tuning.output_noises / rows.weights[:, None]
        # Each point is a row whose target is no change. One of no mass is still held a little.
        point_weights = self._masses / self._recipe.step_size + 1e-6 * rows.weights.mean()
        dictionary = empty_dictionary(rows, tuning)
        dictionary.admit_pivots(self.points, 0.0, len(self.points))
        latent = self._latent_variances(dictionary, point_weights, rows.x)
        row_weights = rows.weights
        if max_error:  # a row further off than that counts for little
            excess = (residuals**2 / (noises + latent)).max(axis=1) / max_error**2
            row_weights = row_weights / excess.clip(1, 1e50) ** 2

        points = np.vstack([rows.x, self.points])
        changes = np.vstack([residuals, 0 * self.weights])
        step = Rows(points, changes, np.r_[row_weights, point_weights])
        dictionary.admit_pivots(rows.x, default_novelty(rows, tuning), len(points))
        change = Ridge(dictionary, step, tuning, left_out=n)
        share = row_weights.sum() / step.weights.sum()
        self._prune(change, np.r_[row_weights, self._masses], share)
        without_noise = change.variances[:n] - tuning.output_noises / row_weights[:, None]
        return rows.y - change.errors[:n], without_noise.clip(0, latent)

    def _latent_variances(
        self, dictionary: _core.Dictionary, point_weights: Array, x: Array
    ) -> Array:
        """(n, 1): of a GP that has seen each point with this weight."""
        regression, features = _core.Regression(), dictionary.features(x)
        regression.add(dictionary.features(self.points), point_weights / self._tuning.noises.max())
        regression.factorize(1.0)
        explained = np.einsum("ij,ji->i", features, features.T - regression.solve(features.T))
        variances: Array = (self._tuning.kernel.diag(x) - explained).clip(0)
        return variances[:, None]

    def _prune(self, change: Ridge, masses: Array, share: float) -> None:
        """Adds the change, whose rows have these masses. The steps share `tol`, in squares."""
        kernel, tol = self._tuning.kernel, self._recipe.tol * math.sqrt(share)
        terms = np.vstack([self.points, change.points])
        weights = np.vstack([self.weights, change.coefficients])
        kept = komp(kernel, terms, weights, tol, max_size=self._max_size)
        masses = _nearest_masses(kernel, terms[kept.indices], change.rows.x, masses)
        self.points, self.weights, self._masses = terms[kept.indices], kept.weights, masses


def _nearest_masses(kernel: Kernel, points: Array, x: Array, masses: Array) -> Array:
    """The total mass of the rows of x that are nearest to each point, in the kernel's own space."""
    if not len(points):
        return np.zeros(0)
    nearest = (kernel.diag(points) - 2 * kernel(x, points)).argmin(axis=1)
    return np.bincount(nearest, masses, len(points)).astype(float)


class KompRegressor(StreamRegressor):
    """Kernel ridge regression, kept small by KOMP.

    It minimises Σ(y − f(x))² + noise·|f|². `fit` solves that and prunes the result. `partial_fit`
    takes an implicit gradient step on each batch, which is stable at any step size, and prunes.

    Parameters
    ----------
    kernel : klrl.Kernel or None
        None finds a Matérn 5/2 kernel with a length scale for each column.
    noise : float, one for each output, or None
        The ridge penalty, which is the noise variance of the scaled targets. None finds it.
    tol : float
        As in `klrl.komp`. The steps of a stream share it.
    step_size : float
        At 1, new rows count as much as earlier ones. Above 1 they count more.
    batch_size : int
        The most rows in a step.
    max_size, normalize_y, outliers, tuning_size, random_state
        As in `OnlineGPRegressor`.

    Attributes
    ----------
    points_, weights_
        The scaled prediction is kernel_(warp_(X), points_) @ weights_.
    kernel_, warp_, noise_, noise_std_, y_mean_, y_scale_, outlier_mask_
        As in `OnlineGPRegressor`.
    """

    _stream: Stream[KompExpansion]

    def __init__(
        self,
        kernel: Kernel | KernelAdapter | None = None,
        noise: ArrayLike | None = None,
        *,
        tol: float = 0.1,
        max_size: int | None = None,
        step_size: float = 1.0,
        batch_size: int = 500,
        normalize_y: bool = True,
        outliers: Literal["auto", "drop", "keep"] = "auto",
        tuning_size: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.tol = tol
        self.max_size = max_size
        self.step_size = step_size
        self.batch_size = batch_size
        self.normalize_y = normalize_y
        self.outliers = outliers
        self.tuning_size = tuning_size
        self.random_state = random_state

    def predict(self, X: ArrayLike) -> Array:
        """The function at the rows of X, shaped like y."""
        x = self._kernel_inputs(X)
        return self._unscaled(self._stream.learner.predict(x))

    @property
    def points_(self) -> Array:
        return self._stream.learner.points

    @property
    def weights_(self) -> Array:
        return self._stream.learner.weights

    def _recipe(self) -> KompRecipe:
        return KompRecipe(
            self._max_size(),
            as_real(self.tol, "tol", minimum=0),
            as_real(self.step_size, "step_size", positive=True),
            as_count(self.batch_size, "batch_size"),
        )
