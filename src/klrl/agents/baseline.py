"""A user's own controller: any function of the observation, with an optional `reset`."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from klrl._checks import Array
from klrl.envs.adapter import Interface


class Baseline:
    """It is called only on real observations, in their order."""

    def __init__(self, function: Callable[[Any], Any], interface: Interface) -> None:
        if not callable(function):
            raise TypeError(f"baseline must be a function of the observation, got {function!r}")
        self.function, self._interface = function, interface

    def __call__(self, row: Array, afresh: bool) -> Array:
        """Its action, clipped or one-hot, for a flattened observation."""
        observed, actions = self._interface.observations.space, self._interface.actions
        if afresh and hasattr(self.function, "reset"):
            self.function.reset()
        answer = self.function(spaces.unflatten(observed, row.copy()))
        return actions.applied(actions.encode_one(answer, "baseline's action")).reshape(-1)

    def predict(self, rows: Array, state: Any, episode_start: Any) -> tuple[Array, Any]:
        """Each row has a copy of the controller, which the state holds, so the live one is left
        alone. A function with no `reset` has nothing to remember.
        """
        if not hasattr(self.function, "reset"):
            return np.array([self(row, False) for row in rows]), None
        starts = np.broadcast_to(state is None or np.asarray(episode_start, bool), len(rows))
        if not starts.all() and not (isinstance(state, tuple) and len(state) == len(rows)):
            raise ValueError(
                f"state must be None, or what predict last returned for these {len(rows)} "
                "observations"
            )
        copies = tuple(
            Baseline(deepcopy(self.function), self._interface) if afresh else state[index]
            for index, afresh in enumerate(starts)
        )
        outputs = [copy(row, start) for copy, row, start in zip(copies, rows, starts, strict=True)]
        return np.array(outputs), copies
