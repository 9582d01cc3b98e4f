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

from klrl import _core
from klrl._checks import Array
from klrl.fitting.ascent import Point, ascend
from klrl.fitting.likelihood import Blocks, Indices, Likelihood, Rows, block_terms
from klrl.fitting.space import Scale, Space, likely_periods
from klrl.kernels import Kernel

_ROUGH_SIZE = 250  # up to this many rows, the cheap likelihood is the exact one
_ROUGH_BLOCKS = Blocks(anchors=100, rows=64, most=6)
_FINE_BLOCKS = 16
_REACH = 30.0  # how far a logarithm may move from where the data's scales put it
_VARIANCE_REACH = math.log(1e6)  # upwards: beyond it, the jitter would stand in for the noise
_RUNG = math.log(3)  # between the length scales tried
_NOISE_SHARE = 0.1  # of the kernel's variance, at the starts
_QUIETER = math.log(30)  # how much less noise an escape allows
_HELD_STEPS = 4
_MAX_ESCAPES = 3
_MAX_SHORTENED = 24  # length scales that are tried one at a time


class Search:
    """`prior_std` gives each logarithm a normal prior about the data's scale for it."""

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
        self._precision = prior_std**-2
        self._spreads = column_spreads(rows.x)
        self.space = space = Space(kernel, fixed, len(self._groups), rows.x.shape[1])
        self._power = float(np.mean(rows.y**2)) or 1.0
        self._weight = math.exp(np.log(rows.weights).mean())  # of a typical row
        self._given = space.given.copy()
        self._given[space.noises] = np.log(
            self._weight * self._power / 2 if noise is None else noise
        )
        space.free[space.noises] = noise is None
        self.centre = self._natural_position(kernel)
        ceiling = self.centre + _REACH
        ceiling[space.variances] += _VARIANCE_REACH - _REACH
        self._bounds = (
            np.where(space.free, np.minimum(self.centre - _REACH, self._given), self._given),
            np.where(space.free, np.maximum(ceiling, self._given), self._given),
        )
        self._rough = self._likelihood(min(_ROUGH_SIZE, exact_size), _ROUGH_BLOCKS, self._spreads)

    def explore(self, *, from_given: bool = True, margin: float = 0.0) -> Array:
        """The best peak of the cheap likelihood. `from_given` starts at the kernel's own too.

        A peak found from shorter lengths must be higher by `margin`, since they can also fit noise.
        """
        lengths = [scale for scale in self.space.lengths if self.space.free[scale.place]]
        natural = self._with_best_periods(self.centre)
        ladder = [self._tidied(start) for start in [natural, *self._shortened(natural, lengths)]]
        starts = [ladder[0][1]]
        if from_given and np.any(np.abs(self._given - natural)[self.space.loudness == 0] > 0.1):
            starts += [self._tidied(self._given)[1], self._tidied(self.centre)[1]]
        best = self._highest_peak(starts)
        if best is None:
            raise ValueError("the kernel is not positive semidefinite on X, or its values overflow")
        shorter = max(ladder, key=lambda tried: tried[0])[1]
        starts = [] if shorter is ladder[0][1] else [shorter]
        for _ in range(_MAX_ESCAPES):
            found = self._highest_peak([*starts, *self._escapes(best.position, lengths)])
            gain = found.value - best.value if found else 0.0
            best, starts = found if found and gain > margin else best, []
            if gain < margin + 1:
                break
        return best.position

    def climb(
        self, start: Array, bounds: tuple[Array, Array] | None = None, max_steps: int = 25
    ) -> Point | None:
        """The nearest peak of the cheap likelihood."""
        evaluate, bounds = partial(self._point, self._rough), bounds or self._bounds
        return ascend(evaluate, np.clip(start, *bounds), bounds, tolerance=0.1, max_steps=max_steps)

    def polish(self, start: Array, tolerance: float) -> Array:
        """The nearest peak of the full likelihood."""
        evaluate = partial(self._point, self._fine(start, _FINE_BLOCKS))
        peak = ascend(evaluate, start, self._bounds, tolerance=tolerance, max_steps=100)
        return start if peak is None else peak.position

    def log_likelihood(self, position: Array) -> float:
        """Of every row, without the prior."""
        likelihood = self._fine(position, len(self._rows.x))
        found = likelihood(*self.space.split(position), derivatives=False)
        return -math.inf if found is None else found.log_likelihood

    def _fine(self, position: Array, count: int) -> Likelihood:
        size = self._exact_size
        blocks = Blocks(anchors=max(3 * size // 10, 1), rows=max(size // 10, 2), most=count)
        return self._likelihood(size, blocks, self.space.shortest_lengths(position, self._spreads))

    def _likelihood(self, exact_size: int, blocks: Blocks, lengths: Array) -> Likelihood:
        if len(self._rows.x) <= max(exact_size, blocks.anchors + blocks.rows):
            return Likelihood([(1, self._rows)], self._groups)
        return Likelihood(block_terms(self._rows, blocks, lengths, self._seed), self._groups)

    def _point(self, likelihood: Likelihood, position: Array) -> Point | None:
        found = likelihood(*self.space.split(position), derivatives=True)
        if found is None:
            return None
        return Point(
            position,
            found.log_likelihood + self._log_prior(position),
            found.gradient - self._precision * (position - self.centre),
            found.information + self._precision * np.eye(len(position)),
        )

    def _log_prior(self, position: Array) -> float:
        return -self._precision * float(np.sum((position - self.centre) ** 2)) / 2

    def _highest_peak(self, starts: Iterable[Array]) -> Point | None:
        distinct = {start.tobytes(): start for start in starts}
        peaks = filter(None, map(self.climb, distinct.values()))
        return max(peaks, key=lambda peak: peak.value, default=None)

    def _natural_position(self, kernel: Kernel) -> Array:
        """Length scales about as long as the inputs are wide, and variances like the targets'."""
        space, position = self.space, self._given.copy()
        parts = kernel._parts()
        for rank, number in enumerate(sorted({scale.part for scale in space.lengths})):
            own = [scale for scale in space.lengths if scale.part == number]
            for place, columns, _ in own:
                width = math.hypot(*self._spreads[columns]) * math.sqrt(len(own))
                position[place] = math.log(width) - rank * _RUNG  # equal parts would stay equal
        for place, part in zip(space.variances, parts, strict=True):
            position[place] -= math.log(float(part.diag(self._rows.x).mean()) or 1.0)
        position[: space.noises.start] += (
            math.log(self._power) * space.loudness[: space.noises.start]
        )
        natural: Array = np.where(space.free, position, self._given)
        return natural

    def _tidied(self, start: Array) -> tuple[float, Array]:
        """A start with the usual noise, at its most likely overall variance, and its value."""
        space, position = self.space, np.clip(start, *self._bounds)
        kernel = space.split(position)[0]
        if space.free[-1]:
            variance = float(kernel.diag(self._rows.x[:_ROUGH_SIZE]).mean()) or self._power
            position[space.noises] = math.log(_NOISE_SHARE * variance * self._weight)
        found = self._rough(kernel, np.exp(position[space.noises]), derivatives=False)
        if found is None:
            return -math.inf, position
        value, count = found.log_likelihood, self._rough.count
        if space.free[space.loudness > 0].all() and found.misfit > 0:
            shift = math.log(found.misfit / count)
            value += (found.misfit - count - count * shift) / 2
            position = np.clip(position + shift * space.loudness, *self._bounds)
        return value + self._log_prior(position), position

    def _shortened(self, position: Array, scales: list[Scale], rung: float = _RUNG) -> list[Array]:
        """The position with these lengths ever shorter, down to the spacing of the rows."""
        places = [scale.place for scale in scales]
        top = np.minimum(position, self.centre)[places]
        depth = (
            math.log(len(self._rows.x)) + 1 + max((top - self.centre[places]), default=-math.inf)
        )
        drops = np.arange(rung, max(depth, 0), rung)
        ladder = np.tile(position, (len(drops), 1))
        ladder[:, places] = top - drops[:, None]
        return list(ladder)

    def _escapes(self, peak: Array, lengths: list[Scale]) -> Iterator[Array]:
        """Starts that read as structure most of what the peak calls noise."""
        space, places = self.space, [scale.place for scale in lengths]
        # Very long length scales go with a large variance, which a short one cannot keep.
        calm = peak.copy()
        calm[space.variances] = self.centre[space.variances]
        calm[places] = np.minimum(peak, self.centre + _RUNG)[places]
        calm[space.noises] -= _QUIETER * space.free[space.noises]
        quiet = tuple(
            np.r_[bound[: space.noises.start], calm[space.noises]] for bound in self._bounds
        )

        parts = sorted({scale.part for scale in lengths})
        trials = [
            [*self._shortened(calm, [s for s in lengths if s.part == part])] for part in parts
        ]
        if len(lengths) > len(parts):
            shortest = sorted(lengths, key=lambda scale: (peak - self.centre)[scale.place])
            trials.append(
                [
                    start
                    for s in shortest[:_MAX_SHORTENED]
                    for start in self._shortened(calm, [s], 1.5 * _RUNG)[:3]
                ]
            )
        for starts in filter(None, trials):
            start = max(starts, key=self._value)
            # With the noise free from the first step, the climb would fall back to the same peak.
            if held := self.climb(start, (quiet[0], quiet[1]), max_steps=_HELD_STEPS):
                yield held.position

    def _value(self, position: Array) -> float:
        found = self._rough(*self.space.split(position), derivatives=False)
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
            position = max(starts, key=lambda start: self._tidied(start)[0])
        return position


def column_spreads(x: Array) -> Array:
    """Standard deviations without outliers, and 1 for a constant column."""
    deviation = _core.ColumnScales(x).deviation
    return np.where(deviation > 0, deviation, 1.0)
