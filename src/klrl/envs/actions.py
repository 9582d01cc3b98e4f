"""Actions as the core sees them: a vector within bounds, or a number from 0."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from klrl._checks import Array, as_array
from klrl._state import Stateful
from klrl.envs.masks import FINITE_SPACES, MaskLayout
from klrl.envs.space_state import build_space, describe_space

MAX_DISCRETE_ACTIONS = 4096
MAX_ACTION_SIZE = 100


class Actions(Stateful, saved_as="Actions"):
    """`count` discrete actions, or if that is 0, continuous ones between `low` and `high`."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.low: Array = np.empty(0)
        self.high: Array = np.empty(0)
        self._table: NDArray[Any] = np.empty(0)
        if isinstance(space, spaces.Box) and space.low.dtype.kind == "f":
            if not 0 < space.low.size <= MAX_ACTION_SIZE:
                raise ValueError(
                    f"env's actions have {space.low.size} values; the limit is {MAX_ACTION_SIZE}"
                )
            self.low = space.low.astype(np.float64).reshape(-1)
            self.high = space.high.astype(np.float64).reshape(-1)
        else:
            self._table = _enumerate(space)
        self.count = len(self._table)

    @cached_property
    def mask_layout(self) -> MaskLayout:
        return MaskLayout(self.space)

    def encode(self, actions: Any, rows: int) -> NDArray[Any]:
        """Converts `rows` actions of the space to numbers, or to vectors clipped to the bounds."""
        values, shape = as_array(actions, "actions"), self.space.shape or ()
        if values.shape != (rows, *shape) and (rows, values.shape) != (1, shape):
            raise ValueError(
                f"actions must hold one of shape {shape} for each of the {rows} observations, "
                f"got {values.shape}"
            )
        flat = values.reshape(rows, math.prod(shape))
        if not self.count:
            return flat.clip(self.low, self.high)
        matches = self._matches(flat)
        if not (known := matches.any(axis=1)).all():
            raise ValueError(f"actions must be in {self.space}, got {flat[~known][0].tolist()}")
        numbers: NDArray[np.intp] = matches.argmax(axis=1)
        return numbers

    def encode_one(self, action: Any, name: str) -> Array:
        """Converts one action of any shape to a clipped vector, or to an array of its number."""
        values, shape = as_array(action, name).reshape(1, -1), self.space.shape or ()
        if values.size != math.prod(shape) or (self.count and not self.contains(values)[0]):
            raise ValueError(f"{name} must be in {self.space}, got {action!r}")
        return np.array(self.encode(values.reshape(shape), 1), np.float64).reshape(-1)

    def contains(self, rows: Array) -> NDArray[np.bool_]:
        """Whether each flattened row is one of the discrete actions."""
        return np.asarray(self._matches(rows).any(axis=1))

    def _matches(self, rows: Array) -> NDArray[np.bool_]:
        return np.asarray((rows[:, None] == self._table.reshape(self.count, -1)).all(axis=2))

    def applied(self, actions: NDArray[Any]) -> Array:
        """A batch of action numbers as one-hot rows, or of vectors clipped to the bounds."""
        if self.count:
            return one_hot(actions, self.count)
        clipped: Array = np.minimum(np.maximum(actions, self.low), self.high)
        return clipped

    def decode(self, actions: NDArray[Any]) -> NDArray[Any]:
        """A batch of action numbers or vectors, clipped and in the space's shape and type."""
        if self.count:
            return self._table.take(actions, axis=0)
        clipped: Array = np.clip(actions, self.low, self.high)
        return clipped.astype(self.space.dtype).reshape(len(actions), *self.space.shape or ())

    def decode_one(self, action: Any) -> Any:
        """One action, already within bounds, as an environment's `step` expects it."""
        if not self.count:
            return action.astype(self.space.dtype).reshape(self.space.shape)
        chosen = self._table[action]
        return chosen.copy() if chosen.ndim else int(chosen)

    def _state(self) -> dict[str, Any]:
        return describe_space(self.space)

    def _restore(self, state: dict[str, Any]) -> None:
        Actions.__init__(self, build_space(state))


def _enumerate(space: spaces.Space[Any]) -> NDArray[Any]:
    """Every action of a finite space, the last component changing fastest."""
    if not isinstance(space, FINITE_SPACES):
        raise ValueError(
            "env's actions must be a floating-point Box, or Discrete, MultiDiscrete or "
            f"MultiBinary, got {space}"
        )
    layout = MaskLayout(space)
    if layout.count > MAX_DISCRETE_ACTIONS:
        raise ValueError(f"env has {layout.count} actions, and the limit is {MAX_DISCRETE_ACTIONS}")
    table: NDArray[Any] = layout.choices + layout.starts
    return table.astype(space.dtype).reshape(layout.count, *space.shape or ())


def one_hot(numbers: NDArray[Any], count: int) -> Array:
    rows: Array = (numbers.reshape(-1, 1) == np.arange(count)).astype(np.float64)
    return rows
