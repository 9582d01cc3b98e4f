"""What the streaming regressors share: a `Stream` behind scikit-learn's API."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from klrl import _core
from klrl._checks import Array, as_choice, as_count, as_real
from klrl._migrations import migrate, v4_regression
from klrl._state import Stateful, decode, entries
from klrl.gp.outliers import MODES
from klrl.gp.rows import Rows, as_weights
from klrl.gp.tuning import Choices, find_time_column
from klrl.gp.warp import Warp
from klrl.kernels import Kernel
from klrl.pruning import komp
from klrl.sklearn.columns import first_time_column
from klrl.sklearn.regressor import KernelRegressor
from klrl.sklearn.streaming.ridge import FIRST_SIZE, Ridge, empty_dictionary
from klrl.sklearn.streaming.stream import Stream

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The most points, unless `max_size` says otherwise. A stream pays their square for every row.
MAX_FIT_SIZE, MAX_STREAM_SIZE = 4000, 1000


@dataclass(frozen=True)
class Budget(Stateful):
    """How many points a model may have, and the RKHS distance that pruning may lose."""

    _saved = entries("max_size", "tol")

    max_size: int | None
    tol: float

    def limit(self, *, streaming: bool) -> int:
        """The most points that a fit may try. A small `max_size` does better by pruning more."""
        if self.max_size is None:
            return MAX_STREAM_SIZE if streaming else MAX_FIT_SIZE
        return max(self.max_size, FIRST_SIZE)

    def stream_size(self, ridge: Ridge, in_order: Rows) -> int:
        """The most points while rows are learned. Inputs that move on will need new ones."""
        drifting = find_time_column(in_order.x) is not None
        return self.max_size or max(MAX_STREAM_SIZE if drifting else FIRST_SIZE, len(ridge.points))

    def pruned(self, ridge: Ridge) -> Ridge:
        """Solved again on the points that KOMP keeps."""
        if self.tol == 0 and len(ridge.points) <= (self.max_size or len(ridge.points)):
            return ridge
        kept = komp(
            ridge.tuning.kernel, ridge.points, ridge.coefficients, self.tol, max_size=self.max_size
        )
        dictionary = empty_dictionary(ridge.rows, ridge.tuning)
        dictionary.admit_pivots(ridge.points[kept.indices], 0.0, len(kept.indices))
        return Ridge(dictionary, ridge.rows, ridge.tuning)


class StreamRegressor(KernelRegressor):
    """A subclass gives the `_recipe` of its online learner, and `predict`."""

    noise: ArrayLike | None
    max_size: int | None
    normalize_y: bool
    outliers: str
    tuning_size: int
    random_state: Any
    _stream: Stream[Any]
    _flat: bool  # whether y was 1-D

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from scratch, with y of shape (n,) or (n, outputs).

        A row's noise variance is divided by its `sample_weight`.
        """
        ridge = self._start(X, y, sample_weight, streaming=False)
        if len(ridge.points) == (self._max_size() or MAX_FIT_SIZE) and ridge.is_too_small():
            warnings.warn(
                f"{len(ridge.points)} points leave more of the function unexplained than there is "
                "noise; GPRegressor, or a larger max_size, would fit these rows better",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn more rows, in order, and retune if they call for it."""
        if not self.__sklearn_is_fitted__():
            self._start(X, y, sample_weight, streaming=True)
            return self
        rows, outputs = self._rows(X, y, sample_weight), len(self._stream.tuning.y_mean)
        if rows.y.shape[1] != outputs:
            raise ValueError(f"y has {rows.y.shape[1]} outputs, expected {outputs}")
        if len(rows.x):
            self._stream.learn(rows)
        return self

    def _start(self, X: Any, y: Any, sample_weight: Any, *, streaming: bool) -> Ridge:
        """Works on a copy, which replaces this model only if no error or Ctrl-C comes first."""
        draft = copy.copy(self)
        x, targets = draft._first_table(X, y, sample_weight)
        draft._flat = targets.ndim == 1
        rows = _as_rows(x, targets, sample_weight)
        draft._stream, ridge, outliers = Stream.start(
            rows, self._recipe(), draft._choices(rows.y.shape[1]), streaming=streaming
        )
        draft.outlier_mask_ = np.zeros(len(x), bool)
        draft.outlier_mask_[as_weights(sample_weight, len(x)) > 0] = outliers
        self.__dict__ = dict(vars(draft))
        return ridge

    def _recipe(self) -> Any:
        raise NotImplementedError

    def _max_size(self) -> int | None:
        return None if self.max_size is None else as_count(self.max_size, "max_size")

    def _choices(self, outputs: int) -> Choices:
        noises = None
        if self.noise is not None:
            given = list(np.asarray(self.noise)) if np.ndim(self.noise) else [self.noise] * outputs
            noises = np.array([as_real(noise, "noise", positive=True) for noise in given])
            if len(noises) != outputs:
                raise ValueError(f"noise has {len(noises)} values for {outputs} outputs")
        return Choices(
            self._given_kernel(),
            noises,
            bool(self.normalize_y),
            as_count(self.tuning_size, "tuning_size"),
            int(check_random_state(self.random_state).randint(2**31)),
            as_choice(self.outliers, "outliers", MODES),
            first_time_column(self._encodings or []),
        )

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        x = self._later_table(X)
        if not (
            _core.is_clean(y) and y.shape[:1] == x.shape[:1] and y.ndim < 3 and y.itemsize == 8
        ):
            y = self._targets(y, x)
        return _as_rows(x, y, sample_weight)

    def _kernel_inputs(self, X: Any) -> Array:
        """X as the kernel reads it."""
        if "_stream" not in vars(self):
            check_is_fitted(self)
        return self._stream.tuning.warp(self._later_table(X))

    def _shaped(self, by_output: Array) -> Array:
        """Without the last axis, if y was 1-D."""
        return by_output[..., 0] if self._flat else by_output

    def _unscaled(self, mean: Array) -> Array:
        tuning = self._stream.tuning
        return self._shaped(mean * tuning.y_scale + tuning.y_mean)

    @property
    def kernel_(self) -> Kernel:
        return self._stream.tuning.kernel

    @property
    def warp_(self) -> Warp:
        return self._stream.tuning.warp

    @property
    def noise_(self) -> float | Array:
        tuning = self._stream.tuning
        return float(tuning.noises[0]) if len(tuning.groups) == 1 else tuning.output_noises.copy()

    @property
    def noise_std_(self) -> Any:
        return self._shaped((np.sqrt(self.noise_) * self._stream.scale * self.y_scale_)[None])[0]

    @property
    def y_mean_(self) -> Array:
        return self._stream.tuning.y_mean

    @property
    def y_scale_(self) -> Array:
        return self._stream.tuning.y_scale

    def __sklearn_is_fitted__(self) -> bool:
        return "_stream" in vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The parameters are pickled as scikit-learn does it. The fitted parts carry a version."""
        attributes, trees = v4_regression.estimator_state(state)
        super().__setstate__(attributes | decode(migrate(trees, 4)))


def _as_rows(x: Array, y: Any, sample_weight: ArrayLike | None) -> Rows:
    """Without the rows of weight 0."""
    rows = Rows(x, y.reshape(len(x), -1), as_weights(sample_weight, len(x)))
    return rows if sample_weight is None else rows.take(rows.weights > 0)
