"""Seeded problems that the comparison and the scaling study share."""

from typing import Any

import numpy as np


def trajectory_states(n: int) -> Any:
    """Noisy damped springs, 100 steps each. Their RBF Gram matrix has a rank of about 100."""
    rng = np.random.default_rng(0)
    states = np.empty((100, n // 100, 2))
    states[0] = rng.uniform(-2, 2, size=(n // 100, 2))
    for t in range(1, 100):
        position, speed = states[t - 1].T
        speed = speed + 0.1 * (rng.normal(size=len(speed)) - position - 0.2 * speed)
        states[t] = np.column_stack([position + 0.1 * speed, speed])
    return states.transpose(1, 0, 2).reshape(n, 2)


def correlated_design(n: int, p: int) -> tuple[Any, Any]:
    """AR(0.6) columns, 100 of them in use, and a signal three times the noise."""
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(p, n))
    for j in range(1, p):
        columns[j] = 0.6 * columns[j - 1] + 0.8 * columns[j]
    signal = (rng.normal(size=100)) @ columns[rng.choice(p, 100, replace=False)]
    return columns.T, signal + signal.std() / 3 * rng.normal(size=n)


def collinear_design(n: int, p: int) -> tuple[Any, Any]:
    """Columns whose Gram matrix has a condition number of 1e8."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, p)))[0] for rows in (n, p))
    x = np.asfortranarray(left * np.logspace(0, -4, p) @ right)
    return x, x @ rng.normal(size=p) + 1e-3 * rng.normal(size=n)


def alpha_max(x: Any, y: Any) -> float:
    """The least alpha at which the LASSO's solution is zero."""
    return float(np.abs(x.T @ y).max() / len(y))
