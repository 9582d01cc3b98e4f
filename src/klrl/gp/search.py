"""The search for the highest of the likelihood's peaks.

Its usual false peak has long length scales and calls all finer structure noise. So the search
climbs from several starts on a cheap approximation, tries shorter lengths with less noise from the
best, and only then climbs the full likelihood.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from klrl._checks import Array
from klrl.gp.ascent import Point, ascend
from klrl.gp.likelihood import Blocks, Likelihood, block_terms
from klrl.gp.rows import Indices, Rows, column_spreads
from klrl.gp.screening import interacting_columns
from klrl.gp.space import Scale, Space, likely_periods
from klrl.kernels import Kernel

_CHEAP_SIZE = 250  # up to this many rows, the cheap likelihood is the exact one
_CHEAP_BLOCKS = Blocks(anchors=100, max_rows=64, max_count=6)
_FULL_BLOCKS = 16
_MAX_MOVE = 30.0  # how far a logarithm may move from where the data's scales put it
_MAX_VARIANCE_RISE = math.log(1e6)  # beyond it, the jitter would stand in for the noise
_LENGTH_STEP = math.log(3)  # between the length scales tried
_NOISE_SHARE = 0.1  # of the kernel's variance, at the starts
_NOISE_DROP = math.log(30)  # how much less noise a restart allows
_LOW_NOISE_STEPS = 4  # of a restart's climb, before its noise may rise
_MAX_RESTARTS = 3
_MIN_COLUMNS_FOR_PAIRS = 5
_MAX_SHORTENED = 24  # length scales that are tried one at a time


class Search:
    """Maximises log p(y | θ) − |θ − centre|²/(2·prior_std²) over the positions θ of a `Space`.

    `centre` is the position that the data's scales suggest. Call `explore`, and then `polish`.
    """

    def __init__(
        self,
        kernel: Kernel,
        rows: Rows,
        *,
        noise: float | Array | None,
        fixed: set[str],
        exact_size: int,
        seed: int,
        groups: list[Indices] | None = None,
        prior_std: float = math.inf,
    ) -> None:
        if not np.isfinite(kernel.diag(rows.x)).all():
            raise ValueError("k(x, x) overflows; rescale X or the kernel")
        self._rows, self._exact_size, self._seed = rows, exact_size, seed
        self._groups = groups or [np.arange(rows.y.shape[1])]
        self._prior_precision = prior_std**-2
        self._spreads = column_spreads(rows.x)
        self.space = space = Space(kernel, fixed, len(self._groups), rows.x.shape[1])
        self._mean_square = float(np.mean(rows.y**2)) or 1.0
        self._typical_weight = math.exp(np.log(rows.weights).mean())
        self.given = space.given.copy()
        self.given[space.noises] = np.log(
            self._typical_weight * self._mean_square / 2 if noise is None else noise
        )
        space.free[space.noises] = noise is None
        self.centre = self._default_position(kernel)
        ceiling = self.centre + _MAX_MOVE
        ceiling[space.variances] += _MAX_VARIANCE_RISE - _MAX_MOVE
        self._bounds = (
            np.where(space.free, np.minimum(self.centre - _MAX_MOVE, self.given), self.given),
            np.where(space.free, np.maximum(ceiling, self.given), self.given),
        )
        self._cheap = self._likelihood(min(_CHEAP_SIZE, exact_size), _CHEAP_BLOCKS, self._spreads)

    def explore(self, *, from_given: bool = True, margin: float = 0.0) -> Array:
        """The best peak of the cheap likelihood. `from_given` starts at the kernel's own too.

        A peak found from shorter lengths must be higher by `margin`, since they can also fit noise.
        """
        lengths = [scale for scale in self.space.lengths if self.space.free[scale.place]]
        default = self._with_best_periods(self.centre)
        tried = [self._profiled(start) for start in [default, *self._shortened(default, lengths)]]
        longest, likeliest = tried[0][1], max(tried, key=lambda each: each[0])[1]
        starts = [longest]
        if from_given and np.any(np.abs(self.given - default)[self.space.amplitude == 0] > 0.1):
            starts += [self._profiled(self.given)[1], self._profiled(self.centre)[1]]
        best = self._highest_peak(starts)
        if best is None:
            raise ValueError("the kernel is not positive semidefinite on X, or its values overflow")
        starts = [] if likeliest is longest else [likeliest]
        starts += self._pair_starts(default, lengths)
        for _ in range(_MAX_RESTARTS):
            found = self._highest_peak([*starts, *self._low_noise_starts(best.position, lengths)])
            gain = found.value - best.value if found else 0.0
            if found and gain > margin:
                best = found
            starts = []
            if gain < margin + 1:
                break
        return best.position

    def climb(
        self, start: Array, bounds: tuple[Array, Array] | None = None, max_steps: int = 25
    ) -> Point | None:
        """The nearest peak of the cheap likelihood."""
        evaluate, bounds = partial(self._point, self._cheap), bounds or self._bounds
        return ascend(evaluate, np.clip(start, *bounds), bounds, tolerance=0.1, max_steps=max_steps)

    def polish(self, start: Array, tolerance: float, *, keep_lengths: bool = False) -> Array:
        """The nearest peak of the full likelihood. `keep_lengths` lets no length scale shorten."""
        low, high = self._bounds[0].copy(), self._bounds[1]
        if keep_lengths:
            places = [scale.place for scale in self.space.lengths]
            low[places] = start[places]
        evaluate = partial(self._point, self._full(start, _FULL_BLOCKS))
        peak = ascend(evaluate, start, (low, high), tolerance=tolerance, max_steps=100)
        return start if peak is None else peak.position

    def relative_error(self, position: Array) -> float:
        """The share of y's squares that leave-one-out errors leave, always on the same rows."""
        likelihood = self._full(self.centre, _FULL_BLOCKS)
        found = likelihood(*self.space.split(position), derivatives=True)
        return math.inf if found is None else found.relative_error

    def log_likelihood(self, position: Array) -> float:
        """Of every row, without the prior."""
        likelihood = self._full(position, len(self._rows.x))
        found = likelihood(*self.space.split(position), derivatives=False)
        return -math.inf if found is None else found.log_likelihood

    def _full(self, position: Array, count: int) -> Likelihood:
        size = self._exact_size
        blocks = Blocks(
            anchors=max(3 * size // 10, 1), max_rows=max(size // 10, 2), max_count=count
        )
        return self._likelihood(size, blocks, self.space.shortest_lengths(position, self._spreads))

    def _likelihood(self, exact_size: int, blocks: Blocks, lengths: Array) -> Likelihood:
        if len(self._rows.x) <= max(exact_size, blocks.anchors + blocks.max_rows):
            return Likelihood([(1, self._rows)], self._groups)
        return Likelihood(block_terms(self._rows, blocks, lengths, self._seed), self._groups)

    def _point(self, likelihood: Likelihood, position: Array) -> Point | None:
        found = likelihood(*self.space.split(position), derivatives=True)
        if found is None:
            return None
        return Point(
            position,
            found.log_likelihood + self._log_prior(position),
            found.gradient - self._prior_precision * (position - self.centre),
            found.information + self._prior_precision * np.eye(len(position)),
        )

    def _log_prior(self, position: Array) -> float:
        return -self._prior_precision * float(np.sum((position - self.centre) ** 2)) / 2

    def _highest_peak(self, starts: Iterable[Array]) -> Point | None:
        distinct = {start.tobytes(): start for start in starts}
        peaks = filter(None, map(self.climb, distinct.values()))
        return max(peaks, key=lambda peak: peak.value, default=None)

    def _default_position(self, kernel: Kernel) -> Array:
        """Length scales about as long as the inputs are wide, and variances like the targets'."""
        space, position = self.space, self.given.copy()
        parts = kernel.basic_kernels()
        depths = np.zeros(len(self._spreads))  # how many earlier parts measure each column
        for number in sorted({scale.part for scale in space.lengths}):
            own = [scale for scale in space.lengths if scale.part == number]
            measured = np.concatenate([scale.columns for scale in own])
            rank = depths[measured].max()
            depths[measured] = rank + 1
            for place, columns, _ in own:
                width = math.hypot(*self._spreads[columns]) * math.sqrt(len(own))
                # Each part starts shorter than the last, since equal parts would stay equal.
                position[place] = math.log(width) - rank * _LENGTH_STEP
        for place, part in zip(space.variances, parts, strict=True):
            position[place] -= math.log(float(part.diag(self._rows.x).mean()) or 1.0)
        position[: space.noises.start] += (
            math.log(self._mean_square) * space.amplitude[: space.noises.start]
        )
        default: Array = np.where(space.free, position, self.given)
        return default

    def _profiled(self, start: Array) -> tuple[float, Array]:
        """The value and position of a start with the usual noise, at its most likely amplitude.

        The best factor on both K and the noise is yᵀ(K + noise)⁻¹y/n.
        """
        space, position = self.space, np.clip(start, *self._bounds)
        kernel = space.split(position)[0]
        if space.free[-1]:
            variance = float(kernel.diag(self._rows.x[:_CHEAP_SIZE]).mean()) or self._mean_square
            position[space.noises] = math.log(_NOISE_SHARE * variance * self._typical_weight)
        found = self._cheap(kernel, np.exp(position[space.noises]), derivatives=False)
        if found is None:
            return -math.inf, position
        value, count = found.log_likelihood, self._cheap.count
        if space.free[space.amplitude > 0].all() and found.misfit > 0:
            shift = math.log(found.misfit / count)
            value += (found.misfit - count - count * shift) / 2
            position = np.clip(position + shift * space.amplitude, *self._bounds)
        return value + self._log_prior(position), position

    def _shortened(
        self, position: Array, scales: list[Scale], step: float = _LENGTH_STEP
    ) -> list[Array]:
        """The position with these lengths ever shorter, down to the spacing of the rows."""
        places = [scale.place for scale in scales]
        top = np.minimum(position, self.centre)[places]
        depth = (
            math.log(len(self._rows.x)) + 1 + max((top - self.centre[places]), default=-math.inf)
        )
        drops = np.arange(step, max(depth, 0), step)
        shortened = np.tile(position, (len(drops), 1))
        shortened[:, places] = top - drops[:, None]
        return list(shortened)

    def _pair_starts(self, default: Array, lengths: list[Scale]) -> list[Array]:
        """A start at which only two columns matter. Neither need show an effect alone."""
        single = [scale for scale in lengths if len(scale.columns) == 1]
        if len(single) < _MIN_COLUMNS_FOR_PAIRS or not len(pair := interacting_columns(self._rows)):
            return []
        start = default.copy()
        for place, (column,), _ in single:
            start[place] = math.log(self._spreads[column] * (1 if column in pair else 100))
        return [self._profiled(start)[1]]

    def _low_noise_starts(self, peak: Array, lengths: list[Scale]) -> Iterator[Array]:
        """Starts that read as structure most of what the peak calls noise."""
        space, places = self.space, [scale.place for scale in lengths]
        # Very long length scales go with a large variance, which a short one cannot keep.
        base = peak.copy()
        base[space.variances] = self.centre[space.variances]
        base[places] = np.minimum(peak, self.centre + _LENGTH_STEP)[places]
        base[space.noises] -= _NOISE_DROP * space.free[space.noises]
        low, high = (np.r_[each[: space.noises.start], base[space.noises]] for each in self._bounds)

        # Each part's lengths are shortened together, and then single columns' on their own.
        parts = sorted({scale.part for scale in lengths})
        trials = [self._shortened(base, [s for s in lengths if s.part == part]) for part in parts]
        if len(lengths) > len(parts):
            shortest = sorted(lengths, key=lambda scale: (peak - self.centre)[scale.place])
            trials.append(
                [
                    start
                    for s in shortest[:_MAX_SHORTENED]
                    for start in self._shortened(base, [s], 1.5 * _LENGTH_STEP)[:3]
                ]
            )
        for starts in filter(None, trials):
            start = max(starts, key=self._cheap_value)
            # With the noise free from the first step, the climb would fall back to the same peak.
            if held := self.climb(start, (low, high), max_steps=_LOW_NOISE_STEPS):
                yield held.position

    def _cheap_value(self, position: Array) -> float:
        found = self._cheap(*self.space.split(position), derivatives=False)
        return -math.inf if found is None else found.log_likelihood

    def _with_best_periods(self, position: Array) -> Array:
        """Each period in turn is the best of its own and those that a periodogram suggests."""
        for place, columns, _ in self.space.periods:
            if not self.space.free[place]:
                continue
            starts = [position]
            for period in likely_periods(self._rows.x[:, columns[0]], self._rows.y, count=4):
                for multiple in (1, 2):  # a harmonic can be the strongest peak
                    starts.append(position.copy())
                    starts[-1][place] = math.log(multiple * period)
            position = max(starts, key=lambda start: self._profiled(start)[0])
        return position
