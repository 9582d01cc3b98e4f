import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

from .kernels import Kernel

def komp(
    kernel: Kernel, points: Array, weights: Array, tol: float, max_size: int, /
) -> tuple[NDArray[np.int64], Array, float]: ...
