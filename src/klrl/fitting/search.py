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
from klrl.fitting.ascent import Point, ascend
from klrl.fitting.likelihood import Blocks, Indices, Likelihood, Rows, block_terms
from klrl.fitting.space import Scale, Space, likely_periods
from klrl.kernels import Kernel

_ROUGH_SIZE = 250  # up to this many rows, the cheap likelihood is the exact one
_ROUGH_BLOCKS = Blocks(anchors=100, rows=64, count=6)
_FINE_BLOCKS = 16
_REACH = 30.0  # how far a logarithm may move from where the data's scales put it
_RUNG = math.log(3)  # between the length scales tried
_NOISE_SHARES = (0.1, 0.002)  # of the kernel's variance, at the starts
_MAX_SHORTENED = 24  # length scales that are tried one at a time


class Search:
    """`prior_std` gives each logarithm a normal prior about the data's scale for it."""

    def __init__(
        self,
        kernel: Kernel,
        rows: Rows,
        *,
        noise: float | None,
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
        self._given = space.given.copy()
        self._given[space.noises] = math.log(noise or _NOISE_SHARES[0] * self._power)
        space.free[space.noises] = noise is None
        self._centre = self._natural_position(kernel)
        self._bounds = (
            np.where(space.free, np.minimum(self._centre - _REACH, self._given), self._given),
            np.where(space.free, np.maximum(self._centre + _REACH, self._given), self._given),
        )
        self._rough = self._likelihood(min(_ROUGH_SIZE, exact_size), _ROUGH_BLOCKS, self._spreads)

    def explore(self) -> Array:
        """The best position on the cheap likelihood."""
        lengths = [scale for scale in self.space.lengths if self.space.free[scale.place]]
        natural = self._with_best_periods(self._centre)
        starts = [self._tidied(natural)[1], self._best_of(self._shortened(natural, lengths))]
        if np.any(np.abs(self._given - natural)[self.space.loudness == 0] > 0.1):
            starts += [self._tidied(self._given)[1], self._tidied(self._centre)[1]]
        best = self._highest_peak(starts)
        if best is None:
            raise ValueError("the kernel is not positive semidefinite on X, or its values overflow")
        for _ in range(3):
            found = self._highest_peak(self._escapes(best.position, lengths))
            if found is None or found.value < best.value + 1:
                break
            best = found
        return best.position

    def climb(self, start: Array) -> Point | None:
        """The nearest peak of the cheap likelihood."""
        evaluate = partial(self._point, self._rough)
        return ascend(
            evaluate, np.clip(start, *self._bounds), self._bounds, tolerance=0.05, max_steps=25
        )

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
        blocks = Blocks(anchors=max(3 * size // 10, 1), rows=max(size // 10, 2), count=count)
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
            found.gradient - self._precision * (position - self._centre),
            found.information + self._precision * np.eye(len(position)),
        )

    def _log_prior(self, position: Array) -> float:
        return -self._precision * float(np.sum((position - self._centre) ** 2)) / 2

    def _highest_peak(self, starts: Iterable[Array | None]) -> Point | None:
        distinct = {start.tobytes(): start for start in starts if start is not None}
        peaks = filter(None, map(self.climb, distinct.values()))
        return max(peaks, key=lambda peak: peak.value, default=None)

    def _natural_position(self, kernel: Kernel) -> Array:
        """Length scales about as long as the inputs are wide, and variances like the targets'."""
        space, position = self.space, self._given.copy()
        parts = kernel._parts()
        for rank, part in enumerate(sorted({scale.part for scale in space.lengths})):
            own = [scale for scale in space.lengths if scale.part == part]
            for place, columns, _ in own:
                width = math.hypot(*self._spreads[columns]) * math.sqrt(len(own))
                position[place] = math.log(width) - rank * _RUNG  # equal parts would stay equal
        for place, part in zip(space.variances, parts, strict=True):
            position[place] -= math.log(float(part.diag(self._rows.x).mean()) or 1.0)
        position[: space.noises.start] += (
            math.log(self._power) * space.loudness[: space.noises.start]
        )
        return np.where(space.free, position, self._given)

    def _tidied(self, start: Array, noise_share: float = _NOISE_SHARES[0]) -> tuple[float, Array]:
        """A start with this much noise, at its most likely overall variance, and its value."""
        space, position = self.space, np.clip(start, *self._bounds)
        kernel = space.split(position)[0]
        if space.free[-1]:
            variance = float(kernel.diag(self._rows.x[:_ROUGH_SIZE]).mean()) or self._power
            position[space.noises] = math.log(noise_share * variance)
        found = self._rough(kernel, np.exp(position[space.noises]), derivatives=False)
        if found is None:
            return -math.inf, position
        value, count = found.log_likelihood, self._rough.count
        if space.free[space.loudness > 0].all() and found.misfit > 0:
            shift = math.log(found.misfit / count)
            value += (found.misfit - count - count * shift) / 2
            position = np.clip(position + shift * space.loudness, *self._bounds)
        return value + self._log_prior(position), position

    def _best_of(
        self, starts: Iterable[Array], shares: tuple[float, ...] = _NOISE_SHARES
    ) -> Array | None:
        tried = (self._tidied(start, share) for start in starts for share in shares)
        return max(tried, key=lambda pair: pair[0], default=(0.0, None))[1]

    def _shortened(
        self, position: Array, scales: list[Scale], rung: float = _RUNG
    ) -> Iterator[Array]:
        """The position with these lengths ever shorter, down to the spacing of the rows."""
        places = [scale.place for scale in scales]
        top = np.minimum(position, self._centre)[places]
        for drop in np.arange(rung, math.log(len(self._rows.x)) + 1, rung) if places else ():
            if (top - drop < self._centre[places] - math.log(len(self._rows.x)) - 1).all():
                break
            shorter = position.copy()
            shorter[places] = top - drop
            yield shorter

    def _escapes(self, peak: Array, lengths: list[Scale]) -> Iterator[Array | None]:
        """Starts that read as structure some of what the peak calls noise."""
        # A long length scale goes with a large variance, which a short one cannot keep.
        calm = peak.copy()
        calm[self.space.variances] = self._centre[self.space.variances]
        parts = [
            [s for s in lengths if s.part == part] for part in sorted({s.part for s in lengths})
        ]
        for scales in parts:
            yield self._best_of(self._shortened(calm, scales), _NOISE_SHARES[1:])
        if len(lengths) > len(parts):
            shortest = sorted(lengths, key=lambda scale: (peak - self._centre)[scale.place])
            singly = (
                self._shortened(calm, [scale], 2 * _RUNG) for scale in shortest[:_MAX_SHORTENED]
            )
            yield self._best_of((start for starts in singly for start in starts), (0.01,))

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


def column_spreads(x):
    low, high = np.quantile(x, [0.1, 0.9], axis=0)
    s = np.where(high > low, (high - low) / 2.56, x.std(axis=0))
    return np.where(s > 1e-14 * np.abs(high), s, 1.0)
