"""The noise on real actions."""

import math

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.acting import Mask


class Exploration(Stateful, saved_as="DynaExploration"):
    _saved = entries("rng", "noise", "level", "held", "run_left")

    def __init__(self, seed: int, size: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.noise, self.level, self.held, self.run_left = np.zeros(size), 0.0, 0, 0.0

    def restart(self) -> None:
        """Begins a stretch of steps, whose `level` from 0 to 1 says how narrow its noise is."""
        self.noise = self.rng.standard_normal(len(self.noise))
        self.level, self.run_left = self.rng.random(), 0.0

    def perturb(self, mean: Array, sigma: Array, correlation: float) -> Array:
        """mean + σεₜ, where εₜ = ρεₜ₋₁ + √(1 − ρ²)·N(0, I)."""
        fresh = self.rng.standard_normal(len(self.noise))
        self.noise = correlation * self.noise + math.sqrt(1 - correlation**2) * fresh
        return mean + sigma * self.noise

    def choose(self, scores: Array, legal: Mask, epsilon: float, *, in_runs: bool) -> int:
        """The best legal action, or with chance ε the start of a run of one random action.

        A run lasts more than n steps with chance 1/n, and so gets further than dithering does.
        """
        if self.run_left <= 0 or not legal[self.held]:
            starts = self.rng.random() < epsilon
            self.run_left = 0 if not starts else 1 / (1 - self.rng.random()) if in_runs else 1
            self.held = self._any_of(legal) if starts else self.held
        self.run_left -= 1
        if self.run_left > -1:
            return self.held
        return self._any_of(legal & (scores == scores[legal].max()))

    def _any_of(self, chosen: Mask) -> int:
        numbers = np.flatnonzero(chosen)
        return int(numbers[int(self.rng.random() * len(numbers))])
