"""Measures whether a log can show what its actions do.

If an action follows from the observations and the actions before it, as a controller's does, its
effect cannot be told from theirs. Only the part that they leave unexplained is evidence.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax  # type: ignore[import-untyped]

from klrl._checks import Array
from klrl.envs.masks import Flags
from klrl.models.columns import Columns
from klrl.models.least_squares import design_matrix, least_squares, thinned

_LAGS = 3  # This is enough for a PID controller with a filter.
_NEAR_A_MOVE = 10  # The middle of a long hold is left out, so that a slow step test counts too.
_MOST_LEVELS = 5  # An action with so few values is treated as discrete.
_ROWS_PER_WEIGHT = 3
_MOST_WEIGHTS = 400


def unexplained_shares(
    states: Array, actions: Array, continues: Flags, columns: Columns
) -> tuple[float, ...]:
    """For each column of the actions, the share of its variance that a regression leaves.

    `continues` says whether the following row is the next step of the same episode. The share is 0
    for a constant action, and where there are too few rows to tell.
    """
    if not len(actions):
        return (0.0,) * columns.width
    flat, ages = columns.flatten(actions), _steps_since(np.r_[True, ~continues[:-1]])
    history = np.hstack([states, flat])
    # Short episodes, short logs and wide observations get fewer lags.
    affordable = min(len(actions) // _ROWS_PER_WEIGHT, _MOST_WEIGHTS) // history.shape[1] - 1
    lags = max(min(_LAGS, int(np.median(ages)), affordable), 0)

    shares = []
    for column, action in enumerate(actions.T):
        levels, labels = np.unique(action, return_inverse=True)
        is_discrete = columns.is_category[column] or len(levels) <= _MOST_LEVELS
        moves = (ages == 0) | (action != np.roll(action, 1))
        to_move = np.minimum(_steps_since(moves), _steps_since(moves[::-1])[::-1])
        is_used = (ages >= lags) & (to_move <= _NEAR_A_MOVE)
        if not is_discrete:
            # A controller is linear only while it stays clear of its limits.
            is_used &= _steps_since((labels == 0) | (labels == len(levels) - 1)) > lags
        rows = thinned(np.flatnonzero(is_used))
        # Two actions that move together cannot be told apart either.
        others = np.delete(actions[rows], column, axis=1)
        past = [history[rows - lag] for lag in range(1, lags + 1)]
        inputs = np.hstack([states[rows], others, *past])
        if len(rows) <= 2 * inputs.shape[1] + 2 or np.ptp(action[rows]) == 0:
            shares.append(0.0)
        elif is_discrete:
            shares.append(_logistic_share(design_matrix(inputs), labels[rows]))
        else:
            shares.append(_linear_share(design_matrix(inputs), action, rows))
    return tuple(min(share, 1.0) for share in shares)


def _steps_since(events: Flags) -> NDArray[np.intp]:
    """For each row, how many rows ago the last event was, or else the first row."""
    rows = np.arange(len(events))
    return rows - np.maximum.accumulate(np.where(events, rows, 0))


def _linear_share(design: Array, action: Array, rows: NDArray[np.intp]) -> float:
    scaled = (action - action.min()) / np.ptp(action)
    errors = scaled[rows] - design @ least_squares(design, scaled[rows])
    return float(errors @ errors / (len(rows) - design.shape[1]) / scaled.var())


def _logistic_share(design: Array, labels: NDArray[np.intp]) -> float:
    """Least squares would leave much of a threshold rule unexplained, so this fits a softmax."""
    from scipy.optimize import minimize  # type: ignore[import-untyped]

    chosen = labels[:, None] == np.unique(labels)
    # Whitened inputs make the search converge in a few dozen steps.
    basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, sizes > 1e-6 * sizes[0]] * np.sqrt(len(labels))

    def loss(weights: Array) -> tuple[float, Array]:
        logs = log_softmax(basis @ weights.reshape(basis.shape[1], -1), axis=1)
        gradient = basis.T @ (np.exp(logs) - chosen) / len(labels)
        return float(-logs[chosen].mean()), gradient.reshape(-1)

    start = np.zeros(basis.shape[1] * chosen.shape[1])
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    chances = softmax(basis @ weights.reshape(basis.shape[1], -1), axis=1)
    return float(((chosen - chances) ** 2).mean() / chosen.var(axis=0).mean())
