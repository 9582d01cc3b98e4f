import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

from .kernels import Kernel
from .support import _NativeState

class MetricLoss:
    value: float
    by_log_variance: float
    by_log_noise: float
    by_log_linear: Array
    by_u: Array
    by_points: Array

def metric_loss(
    u: Array,
    linear: Array,
    y: Array,
    weights: Array,
    variance: float,
    noise: float,
    points: Array | None,
    trace: float,
    /,
) -> MetricLoss | None: ...

class LocalLoss:
    value: float
    by_log_variance: float
    by_log_noise: float
    by_metric: Array
    errors: Array

def local_loss(
    x: Array,
    y: Array,
    weights: Array,
    groups: NDArray[np.intp],
    metric: Array,
    nu: float,
    variance: float,
    noise: float,
    floor: float,
    /,
) -> LocalLoss: ...

class BatchPosterior(_NativeState):
    def __init__(
        self,
        kernel: Kernel,
        u: Array,
        linear: Array,
        y: Array,
        noises: Array,
        points: Array | None,
        /,
    ) -> None: ...
    @property
    def points(self) -> Array: ...
    @property
    def coefficients(self) -> Array: ...
    @property
    def slopes(self) -> Array: ...
    def means(self, u: Array, linear: Array, /) -> Array: ...
    def variances(self, u: Array, linear: Array, /) -> Array: ...
    def covariance(self, u: Array, linear: Array, allowance: float, /) -> Array: ...
    def precision(self) -> Array: ...

def nearest_rows(points: Array, x: Array, count: int, /) -> NDArray[np.intp]: ...

class LocalGP(_NativeState):
    def __init__(
        self,
        kernel: Kernel | None,
        points: Array,
        targets: Array,
        noises: Array,
        search_scales: Array,
        /,
    ) -> None: ...
    @property
    def points(self) -> Array: ...
    @property
    def noises(self) -> Array: ...
    def neighbours(self, x: Array, count: int, /) -> NDArray[np.intp]: ...
    def predict(
        self, x: Array, near: NDArray[np.intp], with_weights: bool, /
    ) -> tuple[Array, Array, Array, Array, Array]: ...
