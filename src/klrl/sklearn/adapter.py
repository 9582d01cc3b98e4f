"""klrl's kernels for scikit-learn's kernel methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.gaussian_process import kernels

from klrl._checks import Array, Floats, as_points
from klrl.kernels import Kernel, as_any_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class KernelAdapter(kernels.Kernel):  # type: ignore[misc]
    """A klrl kernel as one of `sklearn.gaussian_process.kernels`, with its parameters by name.

    `GaussianProcessRegressor` tunes the continuous ones, each within `bounds`, or none for "fixed".
    """

    def __init__(self, kernel: Kernel, bounds: tuple[float, float] | str = (1e-5, 1e5)) -> None:
        self.kernel = as_any_kernel(kernel)
        self.bounds_of_each = bounds

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """k(X, Y), and on request its derivatives (n, n, len(theta)). A 1-D X is one point."""
        x = as_points(np.atleast_2d(X), "X")
        gram = self.kernel(x, None if Y is None else as_points(np.atleast_2d(Y), "Y"))
        if not eval_gradient:
            return gram
        if Y is not None:
            raise ValueError("eval_gradient needs Y to be None")
        slopes = self.kernel.native.parameter_slopes(x, x).reshape(len(x), len(x), -1)
        return gram, slopes[..., self._tuned()]

    def diag(self, X: ArrayLike) -> Floats:
        return self.kernel.diag(X)

    def is_stationary(self) -> bool:
        return all(
            part.kind_name not in ("linear", "polynomial", "custom")
            for part in self.kernel.basic_kernels()
        )

    def _tuned(self) -> Any:
        """Which of the kernel's continuous parameters are in theta."""
        return (self.kernel.parameter_vector() > 0) & (not isinstance(self.bounds_of_each, str))

    @property
    def hyperparameters(self) -> list[Any]:
        params = self.kernel.params
        return [
            kernels.Hyperparameter(name, "numeric", self.bounds_of_each, np.size(params[name]))
            for name in self.kernel.continuous_params
            if np.all(params[name])
        ]

    @property
    def theta(self) -> Array:
        logarithms: Array = np.log(self.kernel.parameter_vector()[self._tuned()])
        return logarithms

    @theta.setter
    def theta(self, theta: Array) -> None:
        vector = self.kernel.parameter_vector()
        vector[self._tuned()] = np.exp(theta)
        self.kernel = self.kernel.with_params(**self.kernel.split_parameters(vector))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = {"kernel": self.kernel, "bounds": self.bounds_of_each}
        return own | self.kernel.params if deep else own

    def set_params(self, **params: Any) -> Self:
        bounds = params.pop("bounds", self.bounds_of_each)
        self.kernel = as_any_kernel(params.pop("kernel", self.kernel)).with_params(**params)
        self.bounds_of_each = bounds
        return self

    def __repr__(self) -> str:
        return f"KernelAdapter({self.kernel!r})"
