"""The random sizes, kernels and arrays of the sweep."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import klrl

MAX_WORK = 1e9  # multiply-adds, which keeps a call under about 0.1 s
KINDS = ("rbf", "matern", "quadratic", "periodic", "linear", "polynomial", "sum", "product")
KIND_SHARES = np.array([5, 4, 1, 1, 2, 1, 1, 1]) / 16
DEFINITE_KINDS = ("rbf", "matern", "quadratic", "sum", "product")


class Draw:
    """One call's random choices. It prints as a list of them."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(np.float32 if self.rng.random() < 1 / 3 else np.float64)
        self.layout = self.rng.choice(["C", "Fortran", "sliced"], p=[0.6, 0.25, 0.15])
        self._notes = [self.dtype.name, self.layout]

    def __str__(self) -> str:
        return " ".join(self._notes)

    def scale(self, least: float, most: float) -> float:
        return math.exp(self.rng.uniform(math.log(least), math.log(most)))

    def sizes(self, work: Callable[..., float], **ranges: tuple[int, int]) -> list[int]:
        """Log-uniform within their ranges, given that work(*sizes) is at most MAX_WORK.

        A range that starts below 1 gives 1 more often.
        """
        while True:
            sizes = [max(int(self.scale(least, most + 1)), 1) for least, most in ranges.values()]
            if work(*sizes) <= MAX_WORK:
                self._notes += [f"{name}={size}" for name, size in zip(ranges, sizes, strict=True)]
                return sizes

    def flag(self, name: str, chance: float) -> bool:
        if raised := self.rng.random() < chance:
            self._notes.append(name)
        return raised

    def array(self, *shape: int) -> Any:
        """Standard normal values, in this draw's type and layout."""
        if self.layout == "sliced":  # as the inputs are in a table that also holds the targets
            return self.rng.standard_normal((*shape[:-1], shape[-1] + 1), self.dtype)[..., :-1]
        values = self.rng.standard_normal(shape, self.dtype)
        return np.asfortranarray(values) if self.layout == "Fortran" else values

    def weights(self, rows: int, outputs: int) -> Any:
        return self.array(rows) if outputs == 1 else self.array(rows, outputs)

    def kind(self, among: tuple[str, ...] = KINDS) -> str:
        shares = KIND_SHARES * np.isin(KINDS, among)
        return str(self.rng.choice(KINDS, p=shares / shares.sum()))

    def kernel(self, kind: str, d: int) -> klrl.Kernel:
        """Its length scales are 0.3 to 3 times √d, and half of the time differ by column."""
        if kind in ("sum", "product"):
            self._notes.append(kind)
            first = self.kernel("rbf", d)
            second = self.kernel(self.kind(("matern", "linear")), d)
            return first + second if kind == "sum" else first * second
        nu = self.rng.choice([0.5, 1.5, 2.5])
        self._notes.append(f"matern-{nu}" if kind == "matern" else kind)
        if kind in ("linear", "polynomial"):
            return klrl.Linear(1 / d) if kind == "linear" else klrl.Polynomial(3, d, d**-3)
        length = self.scale(0.3, 3) * math.sqrt(d)
        self._notes.append(f"length={length:.2g}")
        if d > 1 and self.flag("by-column", 0.5):
            length = length * self.rng.uniform(0.7, 1.4, d)
        match kind:
            case "matern":
                return klrl.Matern(length, nu)
            case "quadratic":
                return klrl.RationalQuadratic(length, 1.7)
            case "periodic":
                return klrl.Periodic(length, 2.3)
        return klrl.RBF(length)
