"""Gram matrices. Whoever can write into a given array does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpy_gram
from harness import Case, Row
from scipy.spatial.distance import cdist

import klrl

SIZE = 2000


def close(tolerance: float) -> Callable[[Any, Any], bool]:
    return lambda answer, ours: bool(np.abs(np.asarray(answer) - ours).max() <= tolerance)


def scipy_rbf(x: Any, y: Any, length: float, out: Any = None) -> Any:
    out = cdist(x, y, "sqeuclidean", out=out)
    out *= -0.5 / length**2
    return np.exp(out, out=out)


def square(kind: str, d: int, dtype: type = np.float64) -> Case:
    import torch
    from sklearn.gaussian_process.kernels import Matern
    from sklearn.metrics.pairwise import rbf_kernel

    x, y = np.random.default_rng(0).normal(size=(2, SIZE, d)).astype(dtype)
    length = d**0.5
    ours, theirs = np.empty((2, SIZE, SIZE), dtype)
    by_gemm = getattr(numpy_gram, kind)
    tensors = [torch.from_numpy(array) for array in (x, y, theirs)]
    peers = {
        "NumPy": partial(by_gemm, x, y, length, theirs),
        "PyTorch": partial(by_gemm, *tensors[:2], length, tensors[2], torch),
    }
    if kind == "matern52":
        kernel = klrl.Matern(length, nu=2.5)
        peers["scikit-learn"] = partial(Matern(length, nu=2.5), x, y)
    else:
        kernel = klrl.RBF(length)
        peers["scikit-learn"] = partial(rbf_kernel, x, y, gamma=0.5 / length**2)
        if dtype is np.float64 and d <= 64:
            peers["SciPy"] = partial(scipy_rbf, x, y, length, theirs)
    return Case(partial(kernel, x, y, out=ours), peers, close(1e3 * np.finfo(dtype).eps))


def one_row() -> Case:
    points = np.random.default_rng(0).normal(size=(101, 8))
    x, y, kernel = points[:1], points[1:], klrl.RBF(2.0)

    def with_numpy() -> Any:
        difference = y - x
        return np.exp(-0.125 * np.einsum("ij,ij->i", difference, difference))

    peers = {"NumPy": with_numpy, "SciPy": lambda: scipy_rbf(x, y, 2.0)}
    return Case(lambda: kernel(x, y), peers, close(1e-14))


ROWS = [
    *(
        Row(f"gram-rbf-{d}", f"RBF Gram, 2000 × 2000, d = {d}", partial(square, "rbf", d))
        for d in (2, 8, 64, 512)
    ),
    Row("gram-float32", "RBF Gram in float32, d = 8", partial(square, "rbf", 8, np.float32)),
    Row("gram-matern", "Matérn 5/2 Gram, d = 8", partial(square, "matern52", 8)),
    Row("gram-row", "One RBF row against 100 points, d = 8", one_row),
]
