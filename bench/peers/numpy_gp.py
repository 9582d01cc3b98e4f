"""The online GP on a fixed RBF dictionary, in as few BLAS calls as it takes.

Arguments are positional and work is done in place, since call overhead dominates at small sizes.
"""

from typing import Any

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.blas import daxpy, ddot, dgemm, dgemv, dsymm, dsymv, dsyr, dsyrk, dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf

BLOCK = 64


class NumpyGP:
    def __init__(self, points: Any, y: Any, length: float, noise: float) -> None:
        """The posterior after `points`, which become the dictionary."""
        self.noise, self.gamma = noise, 0.5 / length**2
        self.scaled = np.asfortranarray(points / length**2)
        self.offsets = -self.gamma * np.sum(points**2, axis=1)
        gram = np.exp(self.scaled @ points.T + self.offsets + self.offsets[:, None])
        self.upper = np.asfortranarray(cholesky(gram))
        precision = np.eye(len(points)) + self.upper @ self.upper.T / noise
        self.covariance = np.asfortranarray(np.linalg.inv(precision))
        self.mean = self.covariance @ self.upper @ y / noise

    def by_rows(self, X: Any, y: Any) -> list[float]:
        """Each row's prediction, before it is learned."""
        scaled, offsets, upper, mean = self.scaled, self.offsets, self.upper, self.mean
        covariance, prior, m, exp = self.covariance, 1 + self.noise, len(mean), np.exp
        factors = exp(-self.gamma * np.sum(X**2, axis=1)).tolist()
        predictions = []
        for x, target, factor in zip(X, y.tolist(), factors, strict=True):
            # The features are factor·psi.
            psi = dgemv(1.0, scaled, x, 1.0, offsets)
            dtrsv(upper, exp(psi, psi), 1, 0, 0, 1, 0, 1)
            gain = dsymv(factor, covariance, psi)
            variance = prior + factor * (ddot(psi, gain) - factor * ddot(psi, psi))
            predictions.append(predicted := factor * ddot(psi, mean))
            daxpy(gain, mean, m, (target - predicted) / variance)
            dsyr(-1 / variance, gain, 0, 1, 0, m, covariance, 1)
        return predictions

    def by_blocks(self, X: Any, y: Any) -> None:
        """The same posterior, from a Kalman step for each BLOCK rows."""
        kernel = dgemm(1.0, X, self.scaled, trans_b=1)
        kernel += self.offsets
        kernel -= self.gamma * np.sum(X**2, axis=1)[:, None]
        features = dtrsm(1.0, self.upper, np.exp(kernel, kernel), side=1, overwrite_b=1)
        noises = self.noise + 1 - np.einsum("ij,ij->i", features, features)
        for first in range(0, len(X), BLOCK):
            rows = slice(first, first + BLOCK)
            psi = np.asfortranarray(features[rows])
            gains = dsymm(1.0, self.covariance, psi, side=1)
            spread = dgemm(1.0, gains, psi, 1.0, np.diag(noises[rows]), trans_b=1)
            factor, _ = dpotrf(spread, overwrite_a=1)
            gains = dtrsm(1.0, factor, gains, trans_a=1, overwrite_b=1)
            self.mean += dtrsv(factor, y[rows] - psi @ self.mean, trans=1) @ gains
            dsyrk(-1.0, gains, 1.0, self.covariance, trans=1, overwrite_c=1)

    def predict(self, X: Any) -> Any:
        logs = X @ self.scaled.T + self.offsets - self.gamma * np.sum(X**2, axis=1)[:, None]
        return np.exp(logs) @ dtrsv(self.upper, self.mean)
