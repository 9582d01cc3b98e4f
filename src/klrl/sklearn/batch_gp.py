"""The GP for whole tables as a scikit-learn regressor."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from klrl._checks import Array
from klrl.gp import GP
from klrl.sklearn.columns import first_time_column, sources
from klrl.sklearn.regressor import KernelRegressor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from klrl._checks import Mask
    from klrl.kernels import Kernel
    from klrl.sklearn.adapter import KernelAdapter


class GPRegressor(KernelRegressor):
    """`klrl.GP` for arrays and for pandas, Polars and Arrow tables.

    Columns may hold numbers, dates, durations, labels and missing values.

    Parameters
    ----------
    kernel : klrl.Kernel or None
        None finds a Matérn kernel with a full metric, and a linear term. A given one is used as it
        is, with a prior mean of 0.
    noise : float or None
        The noise variance, in the units of y. None finds it, and lets it vary with X.
    max_size, neighbours, outliers
        As in `klrl.GP`.
    progress_bar : bool
        Show the progress of `fit` on standard error.
    random_state : int, RandomState or None
        Draws the rows that are tuned on.

    Attributes
    ----------
    gp_
        The `klrl.GP` of the encoded columns.
    feature_importances_
        Each column's share of the mean's squared slopes, averaged over the outputs.
    noise_std_
        Each output's typical noise deviation, for a row of weight 1.
    outlier_mask_
        Which targets were set aside, shaped like y.
    """

    def __init__(
        self,
        kernel: Kernel | KernelAdapter | None = None,
        noise: float | None = None,
        *,
        max_size: int | None = None,
        neighbours: int = 128,
        outliers: Literal["auto", "drop", "keep"] = "auto",
        progress_bar: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.max_size = max_size
        self.neighbours = neighbours
        self.outliers = outliers
        self.progress_bar = progress_bar
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn y of shape (n,) or (n, outputs). `sample_weight` divides a row's noise variance."""
        draft = copy.copy(self)  # It replaces this model only if no error or Ctrl-C comes first.
        x, targets = draft._first_table(X, y, sample_weight)
        draft.gp_ = GP(
            self._given_kernel(),
            self.noise,
            max_size=self.max_size,
            neighbours=self.neighbours,
            outliers=self.outliers,
            time_column=first_time_column(draft._encodings or []),
            rng=int(check_random_state(self.random_state).randint(2**31)),
        ).fit(x, targets, sample_weight, progress_bar=self.progress_bar)
        self.__dict__ = dict(vars(draft))
        return self

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = False,
    ) -> Any:
        """The mean, and optionally the deviation or covariance of the function, as in `klrl.GP`.

        `include_noise` adds the noise of a new row, which an interval for y needs.
        """
        gp: Any = self._gp()
        return gp.predict(
            self._later_table(X), return_std, return_cov=return_cov, include_noise=include_noise
        )

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Joint draws of the function: (n, n_samples), or (n, outputs, n_samples)."""
        seed = check_random_state(random_state).randint(2**31)
        return self._gp().sample(self._later_table(X), n_samples, rng=seed)

    @property
    def feature_importances_(self) -> Array:
        shares = np.atleast_2d(self._gp().importances).mean(axis=0)
        return np.bincount(sources(self._encodings or []), shares).astype(float)

    @property
    def noise_std_(self) -> Any:
        return self._gp().noise_std

    @property
    def outlier_mask_(self) -> Mask:
        return self._gp().outlier_mask

    def _gp(self) -> GP:
        if "gp_" not in vars(self):
            check_is_fitted(self)
        gp: GP = self.gp_
        return gp

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
