"""GP-SARSA on random-start Mountain Car, with BLAS for the vectors and plain floats for the car.

One state kernel row serves all three actions, and nothing is recomputed that a step leaves alone.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dgemv, dsymv, dsyr, dtrsv

TIME_LIMIT = 1000


def learn(
    starts: Iterable[tuple[float, float]],
    lengths: Sequence[float],
    action_length: float,
    gamma: float,
    novelty: float,
    max_size: int,
) -> tuple[list[float], int]:
    """The return of a greedy episode from each start, with noise 1, and the dictionary's size."""
    between = np.exp(-0.5 * (np.subtract.outer(range(3), range(3)) / action_length) ** 2)
    per_x, per_v = (1 / length for length in lengths)
    exp, query = np.exp, np.ones(4)
    returns = []
    # A first point that no state is near spares BLAS the empty arrays.
    points = np.array([[0.0, 0.0, -1e4, 0.0]], order="F")  # rows (z, −|z|²/2, 1)
    by_action = np.zeros((1, 3), order="F")
    columns = list(by_action.T)
    upper, covariance, mean, m = np.eye(1, order="F"), np.eye(1, order="F"), np.zeros(1), 1

    for x, v in starts:
        trace, error, decay, steps, psi = np.zeros(m), 0.0, 0.0, 0, None
        while True:
            ends = steps > 0 and ((x >= 0.5 and v >= 0) or (steps == TIME_LIMIT and gamma == 1))
            if not ends:
                query[0], query[1] = zx, zv = x * per_x, v * per_v
                query[3] = half_norm = -0.5 * (zx * zx + zv * zv)
                row = dgemv(1.0, points, query)
                exp(row, row)
                weighted = dtrsv(upper, mean)
                weighted *= row
                values = dgemv(1.0, by_action, weighted, 0.0, None, 0, 1, 0, 1, 1).tolist()
                action = values.index(max(values))
                row *= columns[action]
                following = dtrsv(upper, row, 1, 0, 0, 1, 0, 1)
                if m <= max_size and (residual := 1 - ddot(following, following)) > novelty:
                    following = np.append(following, math.sqrt(residual))
                    points = np.asfortranarray(np.vstack([points, [zx, zv, half_norm, 1]]))
                    by_action = np.asfortranarray(np.vstack([by_action, between[action]]))
                    upper, covariance = np.pad(upper, (0, 1)), np.pad(covariance, (0, 1))
                    upper, covariance = np.asfortranarray(upper), np.asfortranarray(covariance)
                    upper[:, m], covariance[m, m] = following, 1
                    mean, trace = np.append(mean, 0.0), np.append(trace, 0.0)
                    psi = None if psi is None else np.append(psi, 0.0)
                    columns, m = list(by_action.T), m + 1
            if psi is not None:
                g = 0.0 if ends else gamma
                h = psi if ends else daxpy(following, psi, m, -g)
                carried = decay * ddot(h, trace)
                dsymv(1.0, covariance, h, decay, trace, 0, 1, 0, 1, 0, 1)
                variance = 1 + g * g + ddot(h, trace) + carried - decay * gamma
                error = decay * error - 1 - ddot(h, mean)
                daxpy(trace, mean, m, error / variance)
                dsyr(-1 / variance, trace, 0, 1, 0, m, covariance, 1)
                decay = gamma / variance
            if ends or steps == TIME_LIMIT:
                break
            psi, steps = following, steps + 1
            v = min(max(v + (action - 1) * 0.001 - math.cos(3 * x) * 0.0025, -0.07), 0.07)
            x = min(max(x + v, -1.2), 0.6)
            if x == -1.2 and v < 0:
                v = 0.0
        returns.append(-float(steps))
    return returns, m - 1
