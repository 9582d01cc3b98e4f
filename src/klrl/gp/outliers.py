"""Finds targets that are far from the model, and from the targets of the nearest rows too.

The second test keeps peaks, steps and rare kinds of row, which their neighbours confirm.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl.gp.rows import Indices, Rows, column_spreads, without_self

MODES = ("auto", "drop", "keep")
MAX_ERROR = 10.0  # in standard deviations
_MAX_FIRST_ERROR = 4.0  # the same before there is a model, whose errors would be smaller
_GAP = 1.7  # the ratio of successive errors that ends a tail
_TAIL_SCORE = 2.8  # the z score at which a sign test finds extreme errors one-sided
_NEIGHBOURS = 4
_MEDIAN_NEIGHBOURS, _MAX_MEDIAN_ROWS = 7, 5000
_MIN_ROWS = 10
_MAX_ROUNDS = 3
_RETUNING_SHARE = 0.15  # of the squared standardised errors, in rows whose outlier flag changed

_Fit = TypeVar("_Fit")


def fit_without_outliers(
    rows: Rows,
    fit: Callable[[Mask, bool], tuple[_Fit, Array, Array, Array]],
    mode: str,
    segments: list[Indices] | None = None,
) -> tuple[_Fit, Mask]:
    """Fits, flags outliers, and fits again if they mattered. Returns the fit and what it left out.

    `fit(kept, retune)` returns its model, x in the model's length scales, and every row's errors
    and their variances, in the units of y. Each of the `segments` of rows is judged on its own.
    """
    segments = [np.arange(len(rows.x))] if segments is None else segments
    segments = [each for each in segments if len(each) >= _MIN_ROWS and mode != "keep"]

    # A long tail of real values stays, even where a model comes to explain a part of it.
    in_tail = np.zeros(rows.y.shape, bool)
    for each in segments:
        for j, y in enumerate(rows.y[each].T):
            z = y - np.median(y)
            if _is_one_sided(*_tails(y, z, limit := _limit(z, MAX_ERROR))):
                in_tail[each, j] = (np.abs(z) > limit) & ~_suspects(y, z, limit, mode)

    def flagged(x: Array, errors: Array, variances: Array, max_error: float, least: float) -> Mask:
        found = np.zeros(len(x), bool)
        for each in segments:
            y, z = rows.y[each], errors[each] / np.sqrt(variances[each])
            limits = [max(_limit(own, max_error), least) for own in z.T]
            suspects = [_suspects(*output, mode) for output in zip(y.T, z.T, limits, strict=True)]
            suspect = np.column_stack(suspects) & ~in_tail[each]
            found[each] = _isolated(x, each, y, errors[each], suspect)
        return found

    x, errors = (rows.x / column_spreads(rows.x[:_MAX_MEDIAN_ROWS])).clip(-1e100, 1e100), 0 * rows.y
    for each in segments:
        errors[each] = rows.y[each] - _medians(x[each], rows.y[each])
    outliers = flagged(x, errors, np.ones_like(errors), _MAX_FIRST_ERROR, least=1e-300)
    retune = True
    for turn in range(_MAX_ROUNDS):
        model, x, errors, variances = fit(~outliers, retune)
        found = flagged(x, errors, variances, MAX_ERROR, least=2.0)
        changed, squares = found != outliers, errors**2 / variances
        share = squares[changed].sum(axis=0) / (squares[changed | ~found].sum(axis=0) + 1e-300)
        # Rows that only the first guess suspected come back, however little they matter.
        readmits = turn == 0 and (outliers & ~found).any()
        if (share.max() < _RETUNING_SHARE / 3 and not readmits) or turn == _MAX_ROUNDS - 1:
            break
        outliers, retune = found, share.max() > _RETUNING_SHARE
    return model, outliers


def _medians(x: Array, y: Array) -> Array:
    """A first guess at each target, which outliers cannot move: of its neighbours, or of all."""
    if len(x) > _MAX_MEDIAN_ROWS:
        return np.asarray(np.median(y, axis=0))
    near = without_self(_core.nearest_rows(x, x, _MEDIAN_NEIGHBOURS + 1), np.arange(len(x)))
    return np.asarray(np.median(y[near], axis=1))


def _limit(z: Array, deviations: float) -> float:
    """So many deviations of z. Outliers would inflate them, so they come from the 90% quantile."""
    return deviations * float(np.quantile(np.abs(z), 0.9, method="lower")) / 1.645


def _suspects(y: Array, z: Array, limit: float, mode: str) -> Mask:
    """Rows of one output with extreme standardised errors z.

    Unless the mode is "drop", leaving them out must not move the mean, as cutting a long tail of
    real values would. Such a tail is one-sided and has many different values, unlike a code for a
    missing reading.
    """
    usual = y == np.median(y)
    if usual.mean() > 0.5:  # Among counts or claims the rare values are the signal.
        suspect = np.zeros(len(y), bool)
        if np.sum(~usual) >= _MIN_ROWS:
            scales = _core.ColumnScales(y[~usual, None])
            suspect = ~usual & ((y < scales.low) | (y > scales.high))
        return suspect
    sizes = np.sort(np.abs(z))
    fewer, more = sorted(_tails(y, z, limit))
    limits = [limit] if mode == "drop" or fewer > min(more / 3, 2) else []
    for cut in [*limits, *sizes[1:][sizes[1:] > np.maximum(_GAP * sizes[:-1], limit)]]:
        if mode == "drop" or not _is_one_sided(*_tails(y, z, cut)):
            return np.abs(z) >= cut
    return np.zeros(len(y), bool)


def _tails(y: Array, z: Array, cut: float) -> tuple[int, int]:
    """How many different targets have errors beyond the cut, above and below."""
    return len(np.unique(y[z >= cut])), len(np.unique(y[z <= -cut]))


def _is_one_sided(high: int, low: int) -> bool:
    return abs(high - low) > _TAIL_SCORE * math.sqrt(high + low)


def _isolated(x: Array, segment: Indices, y: Array, errors: Array, suspect: Mask) -> Mask:
    """The suspect rows, less those that two neighbours confirm by targets within half the error.

    A neighbour with the very same target counts for less, since both may hold the same code.
    """
    found, queries = np.zeros(len(y), bool), np.flatnonzero(suspect.any(axis=1))
    if len(queries):
        x = x[segment].clip(-1e100, 1e100)
        near = without_self(_core.nearest_rows(x, x[queries], _NEIGHBOURS + 1), queries)
        gaps = np.abs(y[near] - y[queries, None])
        votes = (gaps <= np.abs(errors[queries, None]) / 2) * np.where(gaps == 0, 0.7, 1)
        apart = votes.sum(axis=1) < 2
        found[queries] = (apart & suspect[queries]).any(axis=1)
    return found
