from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

_LassoSettings: TypeAlias = tuple[float, int, float, bool, bool, Array | None]

def lasso_paths(
    x: tuple[Any, ...],
    y: Array,
    targets: int,
    weights: Array | None,
    alphas: list[float],
    starts: Array | None,
    settings: _LassoSettings,
    /,
) -> tuple[Array, list[float], list[float], list[int], list[int]]: ...
def largest_lasso_alpha(
    x: tuple[Any, ...], y: Array, weights: Array | None, settings: _LassoSettings, /
) -> float: ...
def cross_validate_lasso(
    x: tuple[Any, ...],
    y: Array,
    weights: Array | None,
    folds: list[tuple[NDArray[np.intp], NDArray[np.intp]]],
    l1_ratios: Array,
    alphas: Array,
    settings: _LassoSettings,
    /,
) -> tuple[Array, float]: ...
def lasso_gram(
    gram: Array,
    xty: Array,
    alpha: float,
    yty: float,
    n_samples: float,
    start: Array,
    settings: _LassoSettings,
    /,
) -> tuple[Array, float, int, bool]: ...
def spanned_squared_norm(gram: Array, xty: Array, /) -> float: ...
