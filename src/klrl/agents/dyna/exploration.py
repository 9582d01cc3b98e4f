"""The noise on real actions."""

import math

import numpy as np

from klrl._checks import Array, Mask
from klrl._state import Stateful, entries


class Exploration(Stateful, saved_as="DynaExploration"):
    """Correlated Gaussian noise, or ε-greedy with runs of one action (Dabney et al., 2021)."""

    _saved = entries("rng", "noise", "run_left", level="narrowness", held="run_action")

    def __init__(self, seed: int, size: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.noise = np.zeros(size)
        self.narrowness = 0.0  # It is 0 for the largest σ and 1 for the smallest.
        self.run_action, self.run_left = 0, 0.0

    def restart(self) -> None:
        """Draws the noise and its `narrowness` afresh, and ends any run."""
        self.noise = self.rng.standard_normal(len(self.noise))
        self.narrowness, self.run_left = self.rng.random(), 0.0

    def perturb(self, mean: Array, sigma: Array, correlation: float) -> Array:
        """mean + σεₜ, where εₜ = ρεₜ₋₁ + √(1 − ρ²)·N(0, I)."""
        fresh = self.rng.standard_normal(len(self.noise))
        self.noise = correlation * self.noise + math.sqrt(1 - correlation**2) * fresh
        return mean + sigma * self.noise

    def choose(self, scores: Array, legal: Mask, epsilon: float) -> int:
        """The best legal action, or with chance ε the start of a run of one random action.

        A run lasts more than n steps with chance 1/n, and so gets further than dithering does.
        """
        if self.run_left <= 0 or not legal[self.run_action]:
            self.run_left = 0
            if self.rng.random() < epsilon:
                self.run_left = 1 / (1 - self.rng.random())
                self.run_action = self._any_of(legal)
        is_in_run = self.run_left > 0
        self.run_left -= 1
        if is_in_run:
            return self.run_action
        return self._any_of(legal & (scores == scores[legal].max()))

    def _any_of(self, chosen: Mask) -> int:
        numbers = np.flatnonzero(chosen)
        return int(numbers[int(self.rng.random() * len(numbers))])
