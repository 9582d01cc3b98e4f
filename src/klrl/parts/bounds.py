"""The bounds of continuous actions, and the scales that follow from them."""

from typing import Any

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries

_UNBOUNDED = 1e30  # Some environments use float32's maximum to mean infinity.


class ActionBounds(Stateful, saved_as="ActionBounds"):
    """`unit` is half the range, or 1 where that is infinite or 0."""

    _saved = entries("low", "high")

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high
        self.bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        low, high = low.clip(min=-_UNBOUNDED), high.clip(max=_UNBOUNDED)
        self.centre: Array = np.where(self.bounded, (low + high) / 2, np.clip(0, low + 1, high - 1))
        self.unit: Array = np.where(self.bounded & (low < high), (high - low) / 2, 1.0)

    def _restore(self, state: dict[str, Any]) -> None:
        ActionBounds.__init__(self, state["low"], state["high"])

    def clip(self, actions: Array) -> Array:
        clipped: Array = np.minimum(np.maximum(actions, self.low), self.high)
        return clipped
