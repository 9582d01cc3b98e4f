"""A policy as a learner hands it to the supervisor: arrays that never change, with no spaces."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.models.memory import Memory, TapMemory


class ControlLaw(Stateful, ABC):
    """It maps the states of `memory` to actions, or to the scores of discrete ones.

    A subclass is a frozen dataclass.
    """

    memory: Memory
    observed_range: Array | None  # the least and greatest values that it was trained for

    @abstractmethod
    def outputs(self, states: Array) -> Array: ...

    @abstractmethod
    def output_at(self, state: Array, forecast: Array | None = None) -> Array:
        """For one state. A law that does not look ahead ignores the forecast."""

    @abstractmethod
    def acts_as(self, other: "ControlLaw") -> bool: ...

    def columns_outside(self, observations: Array) -> Mask:
        """Whether each value of an observation, or of a batch, lies outside its range."""
        low, high = (-np.inf, np.inf) if self.observed_range is None else self.observed_range
        return (observations < low) | (observations > high)

    def outside(self, observations: Array) -> Any:
        return self.columns_outside(observations).any(axis=-1)

    def without_range(self) -> Self:
        return replace(self, observed_range=None)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class FixedPolicy(ControlLaw, saved_as="FixedPolicy"):
    """A law that is one kernel function."""

    _saved = entries("function", "memory", "observed_range")

    function: _core.KernelFunction
    memory: TapMemory
    observed_range: Array | None = None

    def outputs(self, states: Array) -> Array:
        return self.function(states)

    def output_at(self, state: Array, forecast: Array | None = None) -> Array:
        return self.function.at(state)

    def acts_as(self, other: ControlLaw) -> bool:
        """Whether it is the same function, perhaps since given more inputs that it ignores."""
        if not isinstance(other, FixedPolicy):
            return False
        mine, theirs = self.function, other.function
        return np.array_equal(mine.coefficients, theirs.coefficients) and np.array_equal(
            mine.offset, theirs.offset
        )
