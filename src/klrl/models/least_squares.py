"""The quick linear regression that the checks of a log share."""

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

_MOST_ROWS = 4000


def thinned(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """A fixed random sample, if there are many. A regular one could miss periodic events."""
    if len(rows) <= _MOST_ROWS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))


def design_matrix(inputs: Array) -> Array:
    """The columns standardised, and a column of ones."""
    scaled = inputs / np.abs(inputs).max(axis=0).clip(min=np.finfo(float).tiny)
    centred = scaled - scaled.mean(axis=0)
    return np.column_stack([centred / centred.std(axis=0).clip(min=1e-9), np.ones(len(inputs))])


def least_squares(design: Array, targets: Array) -> Array:
    """The weights. Directions in which the inputs vary only by rounding get none."""
    return np.asarray(np.linalg.lstsq(design, targets, rcond=1e-6)[0], np.float64)
