"""The objective of following setpoints."""

from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from gymnasium import spaces

from klrl._checks import Array, Mask, as_array, as_count, as_real
from klrl._state import Stateful, entries
from klrl.envs.observations import entry_columns
from klrl.models.tables import quoted

Column: TypeAlias = int | str


class Tracking(Stateful, saved_as="Tracking"):
    """The objective of following setpoints. A step costs

        Σ((output − setpoint)/scale)² + move_cost·Σ(the action's change/half its range)²

    The output is the one that follows the action, and the setpoint is the one seen when acting.
    Numbers are columns of the flattened observation, and a `Dict` space's keys work too. Columns
    that are not named here are further outputs, which the model predicts but no setpoint governs.

    - `outputs`, `setpoints`: the columns to control, and where each one's setpoint is.
    - `scales`: for each output, the error that costs 1. By default it is 1 in the output's units.
    - `move_cost`: what it costs to move an action by half of its range in one step.
    - `measured`: disturbances that are measured, and that no action can change.
    - `limits`: {column: (low, high)} for any output. Either end may be None.
    - `max_move`: each action's greatest change in one step, in its own units.
    """

    _saved = entries(
        "outputs", "setpoints", "scales", "move_cost", "measured", "limits", "max_move"
    )

    def __init__(
        self,
        outputs: Any,
        setpoints: Any,
        *,
        scales: Any = 1.0,
        move_cost: float = 1.0,
        measured: Any = (),
        limits: Mapping[Any, Any] | None = None,
        max_move: Any = None,
    ) -> None:
        self.outputs, self.setpoints = (
            _columns(outputs, "outputs"),
            _columns(setpoints, "setpoints"),
        )
        if not self.outputs:
            raise ValueError("outputs must name at least one column")
        self.scales = _positive(scales, "scales")
        self.move_cost = as_real(move_cost, "move_cost", minimum=0)
        self.measured = _columns(measured, "measured")
        if not isinstance(limits, Mapping | None):
            raise TypeError(f"limits must be a dict of column: (low, high), got {limits!r}")
        self.limits = {
            _columns(key, "limits")[0]: _limit(ends, key) for key, ends in (limits or {}).items()
        }
        self.max_move = None if max_move is None else _positive(max_move, "max_move")

    def numbered(self, observation_space: spaces.Space[Any], action_size: int) -> Self:
        """The same objective with every column as a number, checked against the spaces."""

        def numbers(columns: list[Column], name: str) -> list[int]:
            return [n for each in columns for n in _numbers(each, name, observation_space)]

        outputs, setpoints = numbers(self.outputs, "outputs"), numbers(self.setpoints, "setpoints")
        measured = numbers(self.measured, "measured")
        limits = {n: ends for key, ends in self.limits.items() for n in numbers([key], "limits")}
        if len(setpoints) != len(outputs):
            raise ValueError(
                f"setpoints must name a column for each of the {len(outputs)} outputs, "
                f"got {len(setpoints)}"
            )
        named = [*outputs, *set(setpoints), *measured]
        if repeated := {column for column in named if named.count(column) > 1}:
            raise ValueError(
                f"column {min(repeated)} is named twice among outputs, setpoints and measured"
            )
        if fixed := limits.keys() & {*setpoints, *measured}:
            raise ValueError(f"limits names column {min(fixed)}, which no action can change")
        moves = self.max_move
        return type(self)(
            outputs,
            setpoints,
            scales=_one_each(self.scales, len(outputs), "scales", "output"),
            move_cost=self.move_cost,
            measured=measured,
            limits=limits,
            max_move=None if moves is None else _one_each(moves, action_size, "max_move", "action"),
        )

    # The rest is for a numbered objective.

    def modelled(self, observed: int) -> list[Any]:
        """The columns that a model predicts: the controlled outputs, and then the further ones."""
        named = {*self.outputs, *self.setpoints, *self.measured}
        return [*self.outputs, *(column for column in range(observed) if column not in named)]

    def limits_of(self, columns: list[Any]) -> Array:
        """A row of lower limits over a row of upper ones."""
        ends = [self.limits.get(column, (-np.inf, np.inf)) for column in columns]
        return np.reshape(ends, (len(columns), 2)).T.astype(np.float64)

    def costs(self, observations: Array, moves: Array, next_observations: Array) -> Array:
        """For a step or a batch. `moves` are in halves of the actions' ranges."""
        errors = next_observations.take(self.outputs, -1) - observations.take(self.setpoints, -1)
        squares = np.square(errors / self.scales).sum(-1)
        costs: Array = squares + self.move_cost * np.square(moves).sum(-1)
        return costs

    def is_beyond_limits(self, observations: Array, slack: Array | None = None) -> Mask:
        """Or within `slack` of them, which has a value for each column."""
        is_beyond = np.zeros(observations.shape[:-1], bool)
        for key, (low, high) in self.limits.items():
            values, room = observations[..., int(key)], 0 if slack is None else slack[int(key)]
            is_beyond |= (values < low + room) | (values > high - room)
        return is_beyond

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self._entries()}
        plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in values.items()}
        return f"Tracking({', '.join(f'{name}={value!r}' for name, value in plain.items())})"


def _columns(value: Any, name: str) -> list[Any]:
    listed = [value] if isinstance(value, str) or not np.iterable(value) else list(value)
    return [
        str(each) if isinstance(each, str) else as_count(each, name, minimum=0) for each in listed
    ]


def _numbers(column: Column, name: str, space: spaces.Space[Any]) -> range:
    if isinstance(column, int):
        if column >= (size := spaces.flatdim(space)):
            raise ValueError(f"{name} names column {column}, but an observation has only {size}")
        return range(column, column + 1)
    if column not in (known := entry_columns(space)):
        others = f"The keys are {quoted([*known])}" if known else "Only a Dict space has names"
        raise ValueError(f"{name} names {column!r}, which the observations lack. {others}")
    return known[column]


def _positive(value: Any, name: str) -> Array:
    values = as_array(value, name).ravel().copy()
    if not (values.size and (values > 0).all()):
        raise ValueError(f"{name} must be positive, got {value!r}")
    return values


def _one_each(values: Array, count: int, name: str, noun: str) -> Array:
    if len(values) not in (1, count):
        raise ValueError(
            f"{name} must have one value, or one for each of the {count} {noun}s, got {len(values)}"
        )
    return np.broadcast_to(values, count)


def _limit(ends: Any, key: Any) -> tuple[float, float]:
    name = f"limits[{key!r}]"
    if isinstance(ends, str) or not np.iterable(ends) or len(ends := list(ends)) != 2:
        raise ValueError(f"{name} must be a pair (low, high), got {ends!r}")
    low, high = (
        unlimited if end is None or end == unlimited else as_real(end, name)
        for end, unlimited in zip(ends, (-np.inf, np.inf), strict=True)
    )
    if low >= high:
        raise ValueError(f"{name} must have its low end below its high one, got {low} and {high}")
    return low, high
