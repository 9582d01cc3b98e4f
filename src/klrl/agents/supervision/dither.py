"""Noise on the baseline's actions, which shows what they do, at a cost that is watched."""

import math

import numpy as np

from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.agents.supervision.reference import BLOCK_STEPS, Reference
from klrl.agents.supervision.settings import SupervisorSettings
from klrl.parts.bounds import ActionBounds

_CORRELATION = 0.7  # from one step to the next
_GROWTH = 1.4  # of the level, after each block
_LEAST_FIRST_LEVEL = 0.03
_LEAST_SHARE = 0.25  # of the first level
_BUDGET_SHARE = 0.8  # the rest of the budget is left for trials
FULL_DITHER_STEPS = 2000  # dithered steps, after which the dither's allowance fades


class Dither(Stateful, saved_as="Dither"):
    """The noise's σ, or the chance of a random discrete action, is `level` times `settings.dither`.

    It starts at the size of the baseline's own moves. After each block of steps the level rises if
    the block cost less than the baseline's median plus the allowance, and falls if not. So the
    median cost settles at that sum, whatever the plant, and rare upsets hardly move it.
    """

    _saved = entries("rng", "noise", "level", "least_level", "block_cost", "steps")

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.noise: Array = np.zeros(1)
        self.level: float | None = None  # until the baseline has been measured
        self.least_level, self.block_cost, self.steps = 0.0, 0.0, 0

    def start(
        self, reference: Reference, bounds: ActionBounds | None, settings: SupervisorSettings
    ) -> None:
        moves = (reference.move / (bounds.unit if bounds else 1)).min()
        level = moves / settings.dither if settings.dither else 0
        self.level = float(np.clip(level, _LEAST_FIRST_LEVEL, 1))
        self.least_level = _LEAST_SHARE * self.level

    def size(self, bounds: ActionBounds | None, settings: SupervisorSettings) -> Array:
        """Each action's σ, or the chance of a random one."""
        return (self.level or 0) * settings.dither * (bounds.unit if bounds else np.ones(1))

    def perturb(self, action: Array, legal: Mask, size: Array) -> Array:
        if len(legal):
            is_random = self.rng.random() < size[0]
            return self.rng.choice(np.flatnonzero(legal), 1) * 1.0 if is_random else action
        fresh = self.rng.standard_normal(len(action))
        self.noise = _CORRELATION * self.noise + math.sqrt(1 - _CORRELATION**2) * fresh
        return action + size * self.noise

    def add_cost(self, cost: float, reference: Reference, budget: float) -> None:
        assert self.level is not None
        self.block_cost, self.steps = self.block_cost + cost, self.steps + 1
        if self.steps % BLOCK_STEPS:
            return
        share = _BUDGET_SHARE * budget * min(FULL_DITHER_STEPS / self.steps, 1)
        allowed = reference.median_cost + share * reference.usual_cost
        factor = _GROWTH if self.block_cost <= allowed * BLOCK_STEPS else 1 / _GROWTH
        self.level, self.block_cost = min(max(self.level * factor, self.least_level), 1.0), 0.0

    def back_off(self) -> None:
        """On a plant so sensitive that even the least level is too dear, that falls too."""
        assert self.level is not None
        self.level, self.least_level = _LEAST_SHARE * self.level, _LEAST_SHARE * self.least_level
