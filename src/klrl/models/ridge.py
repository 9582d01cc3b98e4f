"""Robust ridge regression on given features, with the ridge that held-out rows choose."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask

_NEGLIGIBLE = 0.003  # No smaller standardised error is an outlier.


class RidgeFit(NamedTuple):
    weights: Array  # The shape is features × outputs.
    errors: Array  # Each output's root mean square error on the held-out rows.
    ridges: Array  # Each output has its own.
    regression: _core.Regression  # It holds the sums of all the rows.


def ridge_fit(
    features: Array,
    targets: Array,
    row_weights: Array,
    held_out: Mask,
    ridges: Array,
    tolerance: float,
) -> RidgeFit:
    """Each output takes the greatest of the rising `ridges` whose held-out loss is within
    `tolerance` of the least, and is then fitted to all the rows.
    """
    regression, trained = _core.Regression(), row_weights * ~held_out
    regression.add(features[~held_out], row_weights[~held_out])
    sums = _core.matmul(features, targets * trained[:, None], transpose_a=True)
    tested, test_weights = features[held_out], row_weights[held_out]
    residuals = np.empty((len(ridges), len(tested), targets.shape[1]))
    for each, ridge in zip(residuals, ridges, strict=True):
        regression.factorize(ridge)
        each[:] = _core.matmul(tested, regression.solve(sums)) - targets[held_out]
    best = smoothest_within(np.average(np.abs(residuals), axis=1, weights=test_weights), tolerance)

    regression.add(tested, test_weights)
    sums += _core.matmul(tested, targets[held_out] * test_weights[:, None], transpose_a=True)
    weights = np.empty_like(sums)
    for choice in np.unique(best):
        regression.factorize(float(ridges[choice]))
        weights[:, best == choice] = regression.solve(sums[:, best == choice])
    errors = np.choose(best, np.sqrt(np.square(residuals).mean(axis=1)))
    return RidgeFit(weights, errors, ridges[best], regression)


def smoothest_within(losses: Array, tolerance: float) -> NDArray[np.intp]:
    """For each output, the last of the rising ridges whose loss is within `tolerance` of the least.

    `losses` is ridges × outputs.
    """
    is_good = losses <= (1 + tolerance) * losses.min(axis=0)
    choices: NDArray[np.intp] = len(losses) - 1 - is_good[::-1].argmax(axis=0)
    return choices


def robust_weights(errors: Array, outlier: float) -> Array:
    """1/(1 + e²) for each row, where e is its error over `outlier` upper quartiles of them.

    The errors (rows × outputs) are standardised.
    """
    sizes = np.abs(errors)
    sizes /= (np.quantile(sizes, 0.75, axis=0) + _NEGLIGIBLE) * outlier
    weights: Array = 1 / (1 + np.square(sizes).mean(axis=1))
    return weights
