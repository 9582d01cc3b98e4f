"""The online GP as a scikit-learn regressor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from sklearn.utils import check_random_state

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp import OnlineGP
from klrl.gp.rows import Rows
from klrl.gp.tuning import Tuning
from klrl.kernels import Constant, Kernel
from klrl.sklearn.stream_regressor import Budget, StreamRegressor
from klrl.sklearn.streaming.ridge import FIRST_SIZE, Ridge
from klrl.sklearn.streaming.stream import Stream

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from klrl.sklearn.adapter import KernelAdapter

# Once there are a few hundred, a point joins a stream's dictionary for this share of the noise.
_LARGE_NOISE_SHARE = 0.05


class GroupGPs(Stateful, saved_as="GroupGPs"):
    """An online GP for each group of outputs."""

    rows_at_once = 48
    _saved = entries("gps", groups="_groups")

    def __init__(self, gps: list[OnlineGP], tuning: Tuning) -> None:
        self.gps, self._groups = gps, tuning.groups

    def joined(self, parts: list[Array]) -> Array:
        """One array from each GP's, whose second axis is its outputs, or has length 1."""
        count = sum(map(len, self._groups))
        if len(parts) == 1 and parts[0].shape[1] == count:
            return parts[0]
        whole = np.empty((len(parts[0]), count, *parts[0].shape[2:]))
        for outputs, part in zip(self._groups, parts, strict=True):
            whole[:, outputs] = part
        return whole

    def predict(self, x: Array) -> Array:
        return self.joined([gp.predict(x) for gp in self.gps])

    def predict_with_variance(self, x: Array) -> tuple[Array, Array]:
        return self._moments([gp.predict(x, True) for gp in self.gps])

    def learn(self, rows: Rows, max_error: float) -> tuple[Array, Array]:
        (x, y, weights), predictions = rows, []
        for gp, outputs in zip(self.gps, self._groups, strict=True):
            predictions.append(gp.update_robustly(x, y.take(outputs, axis=1), weights, max_error))
        return self._moments(predictions)

    def _moments(self, predictions: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        variances = [(std * std)[:, None] for _, std in predictions]
        return self.joined([mean for mean, _ in predictions]), self.joined(variances)


@dataclass(frozen=True)
class OnlineGPRecipe(Budget, saved_as="OnlineGPRecipe"):
    _saved = entries("novelty", "forgetting")

    novelty: float | None
    forgetting: float

    def learner(self, ridge: Ridge, in_order: Rows) -> GroupGPs:
        tuning, novelty, size = ridge.tuning, self.novelty, self.stream_size(ridge, in_order)
        if novelty is None and len(ridge.points) >= FIRST_SIZE // 2:
            prior = float(tuning.kernel.diag(ridge.points).mean())
            share = _LARGE_NOISE_SHARE * tuning.noises.min() / ridge.rows.weights.mean() / prior
            novelty = min(share, _LARGE_NOISE_SHARE) if share > 1e-10 else None
        gps = [
            OnlineGP(
                tuning.kernel, noise, novelty=novelty, max_size=size, forgetting=self.forgetting
            )
            for noise in tuning.noises
        ]
        if self.forgetting < 1:  # the order matters, so the batch's sums will not do
            for gp, outputs in zip(gps, tuning.groups, strict=True):
                gp.update(in_order.x, in_order.y[:, outputs], noise=gp.noise / in_order.weights)
            return GroupGPs(gps, tuning)
        for gp, (regression, projection, at_zero) in zip(gps, ridge.sums, strict=True):
            information = regression.state()["gram"]
            gp.condition_on_moments(
                ridge.dictionary, information, projection, len(in_order.x), at_zero
            )
        return GroupGPs(gps, tuning)


class OnlineGPRegressor(StreamRegressor):
    """Sparse GP regression by `klrl.OnlineGP`, in time linear in the number of rows.

    Parameters
    ----------
    kernel : klrl.Kernel or None
        None finds a Matérn 5/2 kernel with a length scale for each column.
    noise : float, one for each output, or None
        The noise variance of the scaled targets. None finds it, ignores outliers, and keeps the
        intervals true to the errors that the model makes.
    max_size : int or None
        The most points. None keeps what the data need: up to 4000 in `fit`, and 1000 in a stream.
    novelty, forgetting
        As in `klrl.OnlineGP`. With forgetting, `fit` keeps the order of the rows.
    normalize_y : bool
        Scale each output to mean 0 and variance 1.
    outliers : "auto", "drop" or "keep"
        As in `klrl.GP`.
    tuning_size : int
        The most rows for the exact marginal likelihood, whose cost is cubic. More are taken in
        blocks. A stream keeps up to three times this many rows, to retune on.
    random_state : int, RandomState or None
        Draws the blocks, and the candidates for the dictionary.

    Attributes
    ----------
    kernel_, noise_
        What was given or found, for the scaled targets.
    warp_
        The function that X passes through before the kernel. It changes only skewed columns.
    noise_std_
        Each output's noise deviation in the units of y, for a row of weight 1.
    y_mean_, y_scale_
        The scaling of each output.
    outlier_mask_
        Which rows of `fit`, or of the first `partial_fit`, were set aside.
    gps_
        A `klrl.OnlineGP` of the scaled targets for each level of noise. `gp_` is the only one.
    """

    _stream: Stream[GroupGPs]

    def __init__(
        self,
        kernel: Kernel | KernelAdapter | None = None,
        noise: ArrayLike | None = None,
        *,
        max_size: int | None = None,
        novelty: float | None = None,
        forgetting: float = 1.0,
        normalize_y: bool = True,
        outliers: Literal["auto", "drop", "keep"] = "auto",
        tuning_size: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.max_size = max_size
        self.novelty = novelty
        self.forgetting = forgetting
        self.normalize_y = normalize_y
        self.outliers = outliers
        self.tuning_size = tuning_size
        self.random_state = random_state

    def predict(self, X: ArrayLike, return_std: bool = False, return_cov: bool = False) -> Any:
        """The mean, and optionally the deviation of the latent function, both shaped like y.

        `return_cov` gives its covariance instead: (n, n), or (n, n, outputs).
        """
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        x = self._kernel_inputs(X)
        learner = self._stream.learner
        if not (return_std or return_cov):
            return self._unscaled(learner.predict(x))
        (factor, level), unit = self._stream.latent_adjustment(), self._stream.tuning.y_scale
        if return_std:
            mean, variance = learner.predict_with_variance(x)
            return self._unscaled(mean), self._shaped(np.sqrt(factor * variance + level) * unit)
        by_group = [gp.predict(x, return_cov=True)[1][:, None] for gp in learner.gps]
        covariance = factor * learner.joined(by_group).swapaxes(1, 2) + level
        return self._unscaled(learner.predict(x)), self._shaped(covariance * unit**2)

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Joint draws of the latent function: (n, n_samples), or (n, outputs, n_samples)."""
        x = self._kernel_inputs(X)
        learner, random = self._stream.learner, check_random_state(random_state)
        draws = learner.joined(
            [gp.sample(x, n_samples, rng=random.randint(2**31)) for gp in learner.gps]
        )
        mean, (factor, level) = learner.predict(x), self._stream.latent_adjustment()
        offsets = np.sqrt(factor) * (np.moveaxis(draws, 2, 0) - mean)
        offsets += np.sqrt(level) * random.standard_normal((len(offsets), 1, len(level)))
        return np.moveaxis(self._unscaled(mean + offsets), 0, -1)

    @property
    def gps_(self) -> list[OnlineGP]:
        return self._stream.learner.gps

    @property
    def gp_(self) -> OnlineGP:
        if len(self.gps_) > 1:
            raise AttributeError("the outputs have several levels of noise; use gps_")
        return self.gps_[0]

    def _recipe(self) -> OnlineGPRecipe:
        checked = OnlineGP(Constant(), novelty=self.novelty, forgetting=self.forgetting)
        return OnlineGPRecipe(self._max_size(), 0.0, checked.novelty, checked.forgetting)
