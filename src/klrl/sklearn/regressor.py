"""The base of the regressors that take a `kernel`."""

from __future__ import annotations

from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, validate_data

from klrl import _core
from klrl._checks import Array, as_array
from klrl.gp.rows import as_weights
from klrl.kernels import Kernel, as_any_kernel
from klrl.sklearn.adapter import KernelAdapter
from klrl.sklearn.columns import (
    Encoding,
    RawColumn,
    encode,
    fit_encodings,
    number_columns,
    read_columns,
)


def plain_rows(fitted: Any, X: Any) -> Array | None:
    """X as float64 rows, if it is an array of finite floats that suits this fitted estimator.

    scikit-learn's checks cost far more than a row does, so they are left for any other X.
    """
    if not (
        _core.is_readable(X)
        and X.shape[1:] == (fitted.n_features_in_,)
        and len(X) > 0
        and "feature_names_in_" not in vars(fitted)
    ):
        return None
    rows = (X if X.flags.c_contiguous else _core.contiguous(X)).astype(np.float64, copy=False)
    return cast("Array", rows) if _core.is_clean(rows) else None


def _names_of(columns: list[RawColumn]) -> tuple[str, ...]:
    return tuple(column.name for column in columns if isinstance(column.name, str))


class KernelRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """It reads tables, and lets a search set the kernel's parameters by name."""

    kernel: Kernel | KernelAdapter | None
    _encodings: list[Encoding] | None  # None reads every column as the number that it holds
    _names: tuple[str, ...] = ()  # of the first table's columns, if it had any

    def _given_kernel(self) -> Kernel | None:
        kernel = self.kernel.kernel if isinstance(self.kernel, KernelAdapter) else self.kernel
        return None if kernel is None else as_any_kernel(kernel)

    def _first_table(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array]:
        """Checks X and y, learns how to encode the columns, and returns both as numbers."""
        streaming, columns = not self.__sklearn_tags__().input_tags.allow_nan, read_columns(X)
        if columns is None:
            x, targets = self._validated(X, y, multi_output=True)
            columns, targets = number_columns(x), as_array(targets, "y")
        else:
            self._require_shape(X, columns, reset=True)
            targets = self._targets(y, columns[0].values)
        weights = as_weights(sample_weight, len(targets))
        if not weights.any():
            raise ValueError("sample_weight must hold at least one weight that is not zero")
        encodings, x = fit_encodings(
            columns, targets.reshape(len(targets), -1), weights, streaming=streaming
        )
        self._encodings, self._names = encodings, _names_of(columns)
        self._is_numeric = all(each.kind == "number" and each.width == 1 for each in encodings)
        return x, targets

    def _later_table(self, X: Any) -> Array:
        """X as numbers, by the encodings of the first table."""
        if self._is_numeric and (rows := plain_rows(self, X)) is not None:
            return rows
        columns = None if self._encodings is None else read_columns(X)
        if columns is None:
            x = self._validated(X, reset=False)
            if self._is_numeric and np.isfinite(x).all():
                return as_array(x, "X")
            columns = number_columns(x)
        else:
            self._require_shape(X, columns, reset=False)
            # scikit-learn 1.6 cannot see the names of a Polars 2 frame.
            if self._names and (names := _names_of(columns)) and names != self._names:
                raise ValueError(f"X has the feature names {names}, but the fit had {self._names}")
        return encode(self._encodings or [Encoding("number")] * len(columns), columns)

    def _validated(self, *data: Any, **options: Any) -> Any:
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        return validate_data(self, *data, dtype=np.float64, ensure_all_finite=finite, **options)

    def _require_shape(self, X: Any, columns: list[RawColumn], *, reset: bool) -> None:
        if not columns or not len(columns[0].values):
            raise ValueError("X must have at least one row and one column")
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _targets(self, y: Any, rows: Any) -> Array:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        targets = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        check_consistent_length(rows, targets)
        return as_array(targets, "y")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.kernel, Kernel):
            params |= {f"kernel__{name}": value for name, value in self.kernel.params.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """`kernel__length_scale` and the like replace the kernel, which is immutable."""
        kernel = params.get("kernel", self.kernel)
        nested = [name for name in params if name.startswith("kernel__")]
        if nested and not isinstance(kernel, KernelAdapter):
            changes = {name.removeprefix("kernel__"): params.pop(name) for name in nested}
            params["kernel"] = as_any_kernel(kernel).with_params(**changes)
        super().set_params(**params)
        return self
