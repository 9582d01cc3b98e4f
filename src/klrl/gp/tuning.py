"""Finds what the user left open: the targets' scales, a warp, a kernel and each output's noise."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.gp.likelihood import Likelihood
from klrl.gp.rows import Indices, Rows, column_spreads
from klrl.gp.screening import additive_error
from klrl.gp.search import Search
from klrl.gp.space import Space
from klrl.gp.warp import Warp, propose_warp
from klrl.kernels import Kernel, Linear, Matern, Periodic

_PRIOR_STD = 2.0  # of each parameter's logarithm, which steadies small samples
_TOLERANCE = 0.05  # of the log likelihood
_COMPARED_ROWS = 600  # on which two tunings are compared
# The log likelihood that shorter lengths, a warp, seasons and an additive kernel must each gain.
_PEAK_MARGIN, _WARP_MARGIN, _SEASONS_MARGIN, _ADDITIVE_MARGIN = 6.0, 10.0, 10.0, 10.0
_ADDITIVE_SHARE = 0.9  # of the squared error, below which an additive kernel is worth tuning
_USELESS_SHARE = 0.9  # of a simpler model's squared error, above which a model is no better
_MAX_ADDITIVE_PARTS = 20  # Each part costs as much as a whole kernel.
_MAX_WARPS_APART = 6  # columns, up to which each is also tried on its own
_MAX_GROUPS = 8


@dataclass(frozen=True)
class Choices(Stateful, saved_as="Choices"):
    """An estimator's checked parameters."""

    _saved = entries(
        "kernel", "noise", "normalize_y", "tuning_size", "seed", "outliers", "time_column"
    )

    kernel: Kernel | None
    noise: Array | None
    """Of each output."""
    normalize_y: bool
    tuning_size: int
    seed: int
    outliers: str = "auto"
    time_column: int | None = None
    """A column of dates, or one that moves one way down a stream. Seasons are tried in it."""


@dataclass(frozen=True)
class Tuning(Stateful, saved_as="Tuning"):
    """(y − y_mean)/y_scale is a GP on warp(x). Outputs with a noise in common form a group."""

    _saved = entries("warp", "kernel", "groups", "noises", "y_mean", "y_scale")

    warp: Warp
    kernel: Kernel
    groups: list[Indices]
    noises: Array
    """Of each group."""
    y_mean: Array
    y_scale: Array

    @cached_property
    def output_noises(self) -> Array:
        return self.by_output(self.noises)

    def scaled(self, rows: Rows) -> Rows:
        return Rows(self.warp(rows.x), (rows.y - self.y_mean) / self.y_scale, rows.weights)

    def by_output(self, by_group: Array) -> Array:
        """Spreads the last axis from groups to outputs."""
        values = np.empty((*by_group.shape[:-1], len(self.y_mean)))
        for group, outputs in enumerate(self.groups):
            values[..., outputs] = by_group[..., group, None]
        return values

    def log_likelihood(self, rows: Rows) -> float:
        """Of the last rows and a spread of the others, in their own units."""
        n, half = len(rows.x), _COMPARED_ROWS // 2
        if n > _COMPARED_ROWS:
            rows = rows.take(np.r_[np.arange(half) * (n - half) // half, n - half : n])
        likelihood = Likelihood([(1, self.scaled(rows))], self.groups)
        found = likelihood(self.kernel, self.noises, derivatives=False)
        if found is None:
            return -math.inf
        return found.log_likelihood - len(rows.x) * float(np.log(self.y_scale).sum())


def target_scales(y: Array) -> tuple[Array, Array]:
    """Each output's mean and standard deviation, which is 1 where it is constant to rounding."""
    size = np.abs(y).max(axis=0).clip(1e-300)  # Dividing by it keeps the squares in range.
    mean, deviation = (y / size).mean(axis=0), (y / size).std(axis=0)
    return mean * size, np.where(deviation > 1e-14, deviation * size, 1.0)


def search_lengths(kernel: Kernel, x: Array) -> Array:
    """A length for each column, in which to seek the rows that the kernel finds most alike."""
    space = Space(kernel, set(), 0, x.shape[1])
    spreads = column_spreads(x)
    return space.shortest_lengths(space.given, spreads) if space.lengths else spreads


def find_time_column(x: Array) -> int | None:
    """The first column that moves one way down the rows."""
    drifting = np.flatnonzero(_core.ColumnScales(x).drifting)
    return int(drifting[0]) if len(drifting) else None


def with_time_column(choices: Choices, x: Array) -> Choices:
    if choices.time_column is not None:
        return choices
    return replace(choices, time_column=find_time_column(x))


def tune(rows: Rows, choices: Choices, *, warp: bool = True, rough: bool = False) -> Tuning:
    """Finds the kernel and the noise, groups of outputs, a warp, seasons and additive structure.

    Each is chosen by marginal likelihood. A `rough` tuning is only a start for a larger model: it
    tries no additive kernel, and climbs the full likelihood only if it has found seasons.
    """
    outputs = rows.y.shape[1]
    y_mean, y_scale = np.zeros(outputs), np.ones(outputs)
    if choices.normalize_y:
        y_mean, y_scale = target_scales(rows.y)
    kernel = choices.kernel or Matern(column_spreads(rows.x) * math.sqrt(rows.x.shape[1]))
    noises, labels = np.unique(
        np.ones(outputs) if choices.noise is None else choices.noise, return_inverse=True
    )
    tuning = Tuning(Warp(), kernel, _groups(labels), noises, y_mean, y_scale)
    if choices.kernel is not None and choices.noise is not None:
        return tuning

    trial = _explore(rows, tuning, choices)
    if choices.noise is None and outputs > 1:
        groups = _noise_groups(trial.tuning.scaled(rows), trial.tuning.kernel, choices.seed)
        if len(groups) > 1:
            trial = _explore(rows, replace(tuning, groups=groups), choices)
    if choices.kernel is None:
        trial = _with_best_warp(rows, trial, choices) if warp else trial
        if choices.time_column is not None:
            trial = _with_seasons(rows, trial, choices, choices.time_column)
    is_plain = choices.kernel is None and isinstance(trial.tuning.kernel, Matern)
    if rough and is_plain:
        return trial.tuning
    trial = trial.moved(trial.search.polish(trial.position, _TOLERANCE))
    if not is_plain:
        return trial.tuning
    error = trial.search.relative_error(trial.position)
    trial, error = _without_spikes(trial, error)
    power = float(np.average(trial.tuning.scaled(rows).y ** 2, 0, rows.weights).mean())
    return with_additive_kernel(rows, trial.tuning, choices, error * power)


def with_additive_kernel(rows: Rows, plain: Tuning, choices: Choices, error: float) -> Tuning:
    """Adds a part for each column to a Matérn kernel, if that clearly beats its squared `error`.

    A Matérn kernel needs ever more rows as more columns matter, and a sum does not.
    """
    scaled = plain.scaled(rows)
    if (additive := additive_error(scaled)) >= _ADDITIVE_SHARE * error or not additive:
        return plain
    spreads, power = column_spreads(scaled.x), float(np.mean(scaled.y**2))
    is_flag = np.isin(scaled.x, (0, 1)).all(axis=0)
    share = power / max(int(np.sum(~is_flag)), 1)
    parts: list[Kernel] = [
        Matern(spreads[j], variance=share, dims=int(j)) for j in np.flatnonzero(~is_flag)
    ]
    if is_flag.any():
        parts.append(Linear(power / 2, dims=np.flatnonzero(is_flag)))
    if len(parts) > _MAX_ADDITIVE_PARTS:
        return plain
    joint = Matern(spreads * math.sqrt(len(spreads)), variance=additive / 4)
    search = _search(reduce(add, [*parts, joint]), scaled, plain, choices)
    start = search.given.copy()
    if choices.noise is None:
        start[search.space.noises] = math.log(additive * scaled.weights.mean())
    peak = search.climb(start)
    found = _Trial(search, start, plain).moved(
        search.polish(peak.position if peak else start, 10 * _TOLERANCE)
    )
    gain = found.tuning.log_likelihood(rows) - plain.log_likelihood(rows)
    return found.tuning if gain > _ADDITIVE_MARGIN else plain


class _Trial(NamedTuple):
    search: Search
    position: Array
    tuning: Tuning

    def moved(self, position: Array) -> _Trial:
        kernel, noises = self.search.space.split(position)
        return _Trial(self.search, position, replace(self.tuning, kernel=kernel, noises=noises))


def _search(kernel: Kernel, scaled: Rows, tuning: Tuning, choices: Choices) -> Search:
    return Search(
        kernel,
        scaled,
        noise=None if choices.noise is None else tuning.noises,
        fixed=set(choices.kernel.params) if choices.kernel else set(),
        exact_size=choices.tuning_size,
        seed=choices.seed,
        groups=tuning.groups,
        prior_std=_PRIOR_STD,
    )


def _explore(
    rows: Rows,
    tuning: Tuning,
    choices: Choices,
    near: _Trial | None = None,
    family: Kernel | None = None,
) -> _Trial:
    """The best peak of the cheap likelihood, or the one next to an earlier trial."""
    kernel = choices.kernel or family or Matern(np.ones(rows.x.shape[1]))
    search = _search(kernel, tuning.scaled(rows), tuning, choices)
    peak = near and search.climb(near.position - near.search.centre + search.centre)
    position = peak.position if peak else search.explore(from_given=False, margin=_PEAK_MARGIN)
    return _Trial(search, position, tuning).moved(position)


def _without_spikes(trial: _Trial, error: float) -> tuple[_Trial, float]:
    """Goes back to long length scales if the short ones predict no better than a constant.

    Where most targets are alike and a few are far off, a spike at each of those is the most likely
    function under Gaussian noise, though it predicts nothing.
    """
    if error < _USELESS_SHARE:
        return trial, error
    search = trial.search
    smooth = trial.moved(search.polish(search.centre, _TOLERANCE, keep_lengths=True))
    smooth_error = search.relative_error(smooth.position)
    return (smooth, smooth_error) if _USELESS_SHARE * smooth_error < error else (trial, error)


def _with_best_warp(rows: Rows, plain: _Trial, choices: Choices) -> _Trial:
    proposed = propose_warp(rows.x).columns
    if not proposed:
        return plain

    def score(trial: _Trial) -> float:
        return trial.tuning.log_likelihood(rows) - _WARP_MARGIN * bool(trial.tuning.warp.columns)

    best = max(
        plain, _explore(rows, replace(plain.tuning, warp=Warp(proposed)), choices), key=score
    )
    if not 1 < len(proposed) <= _MAX_WARPS_APART:
        return best
    for column in proposed:  # switch each one's warp on or off in turn
        warp = Warp({i: proposed[i] for i in sorted(best.tuning.warp.columns.keys() ^ {column})})
        best = max(best, _explore(rows, replace(best.tuning, warp=warp), choices, best), key=score)
    return best


def _with_seasons(rows: Rows, plain: _Trial, choices: Choices, column: int) -> _Trial:
    """Adds a trend and drifting seasons, which carry a forecast beyond one length scale."""
    span = float(np.ptp(plain.tuning.warp(rows.x)[:, column]))
    if not span:
        return plain
    seasons = Matern(dims=column) * Periodic(period=span / 8, dims=column)
    family = Matern(dims=column) + seasons + Matern(np.ones(rows.x.shape[1]))
    trial = _explore(rows, plain.tuning, choices, family=family)
    gain = trial.tuning.log_likelihood(rows) - plain.tuning.log_likelihood(rows)
    return trial if gain > _SEASONS_MARGIN else plain


def _noise_groups(rows: Rows, kernel: Kernel, seed: int) -> list[Indices]:
    """Outputs whose most likely noises under this kernel are within a factor of about 2."""
    x, y, weights = rows.take(np.random.default_rng(seed).permutation(len(rows.x))[:_COMPARED_ROWS])
    noises = np.mean(y**2 * weights[:, None]) * 2.0 ** np.arange(-24, 3) + 1e-300
    costs = np.full((len(noises), y.shape[1]), np.inf)
    for cost, noise in zip(costs, noises, strict=True):
        if found := _core.evidence(kernel.native, x, y, noise / weights, False):
            misfits, log_determinant, *_ = found
            cost[:] = misfits + log_determinant
    ranks = costs.argmin(axis=0)
    while len(np.unique(ranks)) > _MAX_GROUPS:
        ranks //= 2
    return _groups(ranks)


def _groups(labels: Indices) -> list[Indices]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
