"""A policy as a learner hands it to the supervisor: arrays that never change, with no spaces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.models.memory import TapMemory


@dataclass(frozen=True, eq=False)
class FixedPolicy(Stateful, saved_as="FixedPolicy"):
    """`function` maps the states of `memory` to actions, or to the scores of discrete ones."""

    _saved = entries("function", "memory", "observed_range")

    function: _core.KernelFunction
    memory: TapMemory
    observed_range: Array | None = None  # the least and greatest values that it was trained for

    def columns_outside(self, observations: Array) -> Mask:
        """Whether each value of an observation, or of a batch, lies outside its range."""
        low, high = (-np.inf, np.inf) if self.observed_range is None else self.observed_range
        return (observations < low) | (observations > high)

    def outside(self, observations: Array) -> Any:
        return self.columns_outside(observations).any(axis=-1)

    def acts_as(self, other: "FixedPolicy") -> bool:
        """Whether it is the same function, perhaps since given more inputs that it ignores."""
        mine, theirs = self.function, other.function
        return np.array_equal(mine.coefficients, theirs.coefficients) and np.array_equal(
            mine.offset, theirs.offset
        )
