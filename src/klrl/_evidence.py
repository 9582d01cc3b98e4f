"""A kernel and a noise level from data, by the marginal likelihood of an exact GP.

The targets y (n, outputs) should have about unit scale. The cost is a few dozen times n³.
"""

import numpy as np
from scipy.linalg import cho_solve, lapack  # type: ignore[import-untyped]
from scipy.optimize import minimize  # type: ignore[import-untyped]

from klrl import _core
from klrl._checks import Array
from klrl.kernels import Kernel, Matern

_NOISE_RANGE = (1e-8, 10.0)
_VARIANCE_RANGE = (1e-3, 1e3)
_LENGTH_RANGE = (1e-3, 1e3)  # in standard deviations of the column
# Each log parameter has a normal prior this wide about its start, which steadies small samples.
_PRIOR_STD = 2.0
_START_NOISE = 0.1
_MAX_EVALUATIONS = 60


def column_moments(values: Array) -> tuple[Array, Array]:
    """Means and standard deviations, with 1 for a column that is constant to rounding."""
    size = np.abs(values).max(axis=0)
    size[size == 0] = 1
    relative = values / size  # so that squares neither overflow nor underflow
    spread = relative.std(axis=0)
    return size * relative.mean(axis=0), np.where(spread > 1e-14, size * spread, 1.0)


def find_noise(kernel: Kernel, X: Array, y: Array) -> float:
    """The most likely noise variance under a given kernel."""
    _require_room(len(X))
    eigenvalues, eigenvectors = np.linalg.eigh(kernel(X))
    energies = np.mean((eigenvectors.T @ y) ** 2, axis=1)
    candidates = np.geomspace(*_NOISE_RANGE, 181)
    variances = np.maximum(eigenvalues, 0) + candidates[:, None]
    costs = np.sum(energies / variances + np.log(variances), axis=1)
    costs += (np.log(candidates / _START_NOISE) / _PRIOR_STD) ** 2
    return float(candidates[costs.argmin()])


def find_kernel(X: Array, y: Array, noise: float | None = None) -> tuple[Kernel, float]:
    """A Matérn 5/2 kernel with a length scale for each column, and the noise if not given."""
    _require_room(len(X))
    center, spread = column_moments(X)
    Z = (X - center) / spread
    columns = X.shape[1]
    # Long length scales can explain fast variation away as noise, so the start is searched for.
    starts = [
        np.log([*[length * np.sqrt(columns)] * columns, 1.0, noise or _START_NOISE])
        for length in (1.0, 0.3, 0.1, 0.03, 0.01)
    ]
    start = min(starts, key=lambda point: _cost(point, starts[0], Z, y)[0])
    noise_range = _NOISE_RANGE if noise is None else (noise, noise)
    found = minimize(
        _cost,
        start,
        args=(start, Z, y),
        jac=True,
        method="L-BFGS-B",
        bounds=np.log([*[_LENGTH_RANGE] * columns, _VARIANCE_RANGE, noise_range]),
        options={"maxfun": _MAX_EVALUATIONS, "ftol": 1e-5},
    )
    *lengths, variance, found_noise = np.exp(found.x)
    return Matern(spread * lengths, 2.5, variance), noise or float(found_noise)


def _cost(logs: Array, prior_mean: Array, Z: Array, y: Array) -> tuple[float, Array]:
    """−log posterior of the logs of (length scales, variance, noise) per sample; its gradient."""
    n, outputs = y.shape
    scaled, variance, noise = Z * np.exp(-logs[:-2]), np.exp(logs[-2]), np.exp(logs[-1])
    K = Matern(1.0, 2.5, variance)(scaled)
    jitter = 1e-11 * variance
    factor, _ = lapack.dpotrf(K + (noise + jitter) * np.eye(n), lower=True)
    alpha = cho_solve((factor, True), y, check_finite=False)
    cost = np.vdot(y, alpha) / 2 + outputs * np.log(factor.diagonal()).sum()

    # d cost = ⟨W, dK⟩/2, and ∂K/∂log ℓ is (5/3)·(1 + s)·exp(−s)·Δ²: a Matérn 3/2 kernel times Δ².
    lower, _ = lapack.dpotri(factor, lower=True)
    W = outputs * (lower + np.tril(lower, -1).T) - alpha @ alpha.T
    M = W * Matern(np.sqrt(3 / 5), 1.5, 5 / 3 * variance)(scaled)
    by_length = M.sum(axis=1) @ scaled**2 - np.sum(scaled * (M @ scaled), axis=0)
    gradient = np.r_[by_length, np.vdot(W, K) / 2, noise * W.trace() / 2]

    deviation = (logs - prior_mean) / _PRIOR_STD
    return (cost + deviation @ deviation / 2) / y.size, (gradient + deviation / _PRIOR_STD) / y.size


def _require_room(rows: int) -> None:
    _core.require_memory(7 * 8 * rows**2, f"tuning on {rows} rows (tuning_size)")
