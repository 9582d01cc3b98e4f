"""A kernel and its noises as one vector of logarithms, and the data's scales for them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from klrl._checks import Array
from klrl.gp.rows import Indices
from klrl.kernels import Kernel, Periodic


class Scale(NamedTuple):
    """A length scale or a period: its place in the vector, and the columns that it measures."""

    place: int
    columns: Indices
    part: int
    """Which of the kernel's basic parts has it."""


class Space:
    """The kernel's continuous parameters, and then the noise of each of `groups` of outputs.

    A position is the vector of their logarithms. `given` is the kernel's own, `free` marks what may
    move, and `lengths`, `periods`, `variances` and `noises` say where each kind of parameter is.
    """

    def __init__(self, kernel: Kernel, fixed: set[str], groups: int, dimension: int) -> None:
        self._kernel = kernel
        given = kernel.parameter_vector()
        self.size = len(given) + groups
        self.noises = slice(len(given), None)
        places = kernel.split_parameters(np.arange(len(given), dtype=float))
        self.free = np.ones(self.size, bool)
        self.free[: len(given)] = given > 0  # an offset of 0 has no logarithm
        for name in fixed & places.keys():
            self.free[np.asarray(places[name], int)] = False
        self._given_values = given
        self.given = np.r_[np.log(np.where(given > 0, given, 1)), np.zeros(groups)]
        # Adding c times this to a position multiplies the kernel and the noises by exp(c).
        self.amplitude = np.r_[(2 * kernel).parameter_vector() != given, np.ones(groups)]

        self.lengths: list[Scale] = []
        self.periods: list[Scale] = []
        self.variances: list[int] = []
        start = 0
        for number, part in enumerate(kernel.basic_kernels()):
            own = part.split_parameters(
                start + np.arange(len(part.parameter_vector()), dtype=float)
            )
            start += len(part.parameter_vector())
            columns = np.array(part.params.get("dims") or range(dimension))
            self.variances.append(int(own["variance"]))
            if isinstance(part, Periodic):  # its length scale has no unit
                self.periods.append(Scale(int(own["period"]), columns, number))
            elif "length_scale" in own:
                each = np.atleast_1d(own["length_scale"]).astype(int)
                measured = np.split(columns, len(each))
                self.lengths += [Scale(i, c, number) for i, c in zip(each, measured, strict=True)]

    def split(self, position: Array) -> tuple[Kernel, Array]:
        """The kernel at a position, and the noise variance of each group."""
        values, own = np.exp(position), slice(len(self._given_values))
        vector = np.where(self.free[own], values[own], self._given_values)
        return self._kernel.with_unchecked_params(self._kernel.split_parameters(vector)), values[
            self.noises
        ]

    def shortest_lengths(self, position: Array, spreads: Array) -> Array:
        """Of each column, over the parts. One that no part measures counts as very long."""
        shortest = 1e6 * spreads
        for place, columns, _ in self.lengths + self.periods:
            shortest[columns] = np.minimum(shortest[columns], np.exp(position[place]))
        return shortest


def likely_periods(t: Array, y: Array, count: int) -> list[float]:
    """The strongest peaks of a periodogram of y (n, outputs), which may be unevenly sampled."""
    distinct = np.unique(t)
    if len(distinct) < 8:
        return []
    start, span = distinct[0], distinct[-1] - distinct[0]
    # Even samples cannot tell a period from its aliases, so the grid is no finer than they are.
    width = max(float(np.median(np.diff(distinct))), span / 2**18)
    cells = np.rint((t - start) / width).astype(int)
    size = 8 * (int(cells.max()) + 1)  # padding sharpens the peaks' places
    counts = np.fft.rfft(np.bincount(cells, minlength=size))
    frequencies = np.fft.rfftfreq(size, width)
    power = np.zeros(len(frequencies))
    for values in y.T:
        # The trend is a smooth local mean, and its power would hide the peaks.
        window = np.exp(-((frequencies * span / 2) ** 2))
        sums = np.fft.rfft(np.bincount(cells, values, size))
        trend = (
            np.fft.irfft(sums * window, size)[cells] / np.fft.irfft(counts * window, size)[cells]
        )
        power += np.abs(np.fft.rfft(np.bincount(cells, values - trend, size))) ** 2
    power *= np.sqrt(frequencies)  # most series have more power at long periods anyway
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    peaks = peaks[frequencies[peaks] * span > 1.5]  # the data must cover 1.5 periods
    return [float(1 / frequencies[peak]) for peak in peaks[np.argsort(-power[peaks])[:count]]]
