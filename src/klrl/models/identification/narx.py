"""A model that is linear in the past plus a GP, with the filter that follows a plant by it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful
from klrl.models.memory import Memory

Integers: TypeAlias = NDArray[np.intc]

_KNOWS_INPUTS, _KNOWS_STATE = 1, 2  # These say what a carried state holds; see narx.hpp.


@dataclass(frozen=True, eq=False)
class Narx(Memory, Stateful, saved_as="Narx"):
    """control/c/narx.h has the equations, and the shape and meaning of each array.

    As a `Memory`, its state is the observation, a flag that says whether the last inputs are only
    a guess, and then the filter's window and disturbances.
    """

    inputs: int
    gp_inputs: int
    columns: Integers
    cells: Integers
    centre: Array
    unit: Array
    seen: Array
    constants: Array
    weights: Array
    metrics: Array
    locations: Array
    coefficients: Array
    trends: Array
    gains: Array
    persistence: Array
    noise: Array

    def _state(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _restore(self, state: dict[str, Any]) -> None:
        Narx.__init__(self, **state)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """Flattened, in the order of the C structure."""
        return {each.name: getattr(self, each.name).ravel() for each in fields(self)[2:]}

    @cached_property
    def native(self) -> _core.Narx:
        return _core.Narx(self.inputs, self.gp_inputs, *self.arrays.values())

    @property
    def outputs(self) -> int:
        return len(self.constants)

    @property
    def row_size(self) -> int:
        return len(self.centre)

    @property
    def order(self) -> int:
        return int(self.gains.shape[1]) - 1

    @property
    def points(self) -> int:
        return int(self.coefficients.shape[1])

    @cached_property
    def depth(self) -> int:
        return max(int(self.cells.max()) // self.row_size + 1, self.order)

    def by_lag(self, values: NDArray[Any]) -> NDArray[Any]:
        """Outputs × lags × the columns of a row, from outputs × the first few regressors."""
        table = np.zeros((self.outputs, self.depth * self.row_size), values.dtype)
        table[:, self.cells[: values.shape[1]]] = values
        return table.reshape(self.outputs, self.depth, self.row_size)

    @property
    def mean_slopes(self) -> Array:
        """Those of the linear part and the GP together, by lag."""
        slopes: Array = self.by_lag(self.weights) + self.by_lag(self.trends)
        return slopes

    @property
    def longest_delay(self) -> int:
        """The longest of the lags at which each input acts most strongly on each output."""
        slopes = self.mean_slopes[..., self.outputs : self.outputs + self.inputs]
        return int(np.abs(slopes).argmax(axis=1).max())

    @property
    def parameters(self) -> Array:
        """A row for each output, in the order of `_core.prediction_errors`."""
        parts = self.weights, self.constants, self.coefficients, self.gains, self.persistence
        return np.column_stack(parts)

    def with_parameters(self, table: Array) -> Self:
        ends = np.cumsum([len(self.cells), 1, self.points, self.order + 1])
        weights, constants, coefficients, gains, persistence = np.split(table, ends, axis=1)
        return replace(
            self,
            weights=weights,
            constants=constants[:, 0],
            coefficients=coefficients,
            gains=gains,
            persistence=persistence[:, 0],
        )

    def scaled(self, raw: Array, first_column: int) -> Array:
        """Some neighbouring columns of a row, which lie along the last axis."""
        columns = slice(first_column, first_column + raw.shape[-1])
        return (raw - self.centre[columns]) / self.unit[columns]

    def raw(self, scaled: Array, first_column: int) -> Array:
        columns = slice(first_column, first_column + scaled.shape[-1])
        return self.centre[columns] + self.unit[columns] * scaled

    # As a memory.

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        return 1 + self.depth * self.row_size + self.outputs

    def states(self, observations: Array, carried: Array) -> Array:
        return np.hstack([observations, self.native.filter(observations, carried[:, 1:])])

    def carry(self, states: Array, actions: Array) -> Array:
        carried = np.empty((len(states), 1 + self.size))
        carried[:, :2], carried[:, 2:] = (1, _KNOWS_STATE), states[:, 1 - self.size :]
        carried[:, self._carried_inputs] = self.scaled(actions, self.outputs)
        return carried

    def applying(self, carried: Array, actions: Array) -> Array:
        """What was carried, if the plant got these actions instead."""
        carried = carried.copy()
        carried[:, 1] = np.maximum(carried[:, 1], _KNOWS_INPUTS)
        carried[:, self._carried_inputs] = self.scaled(actions, self.outputs)
        return carried

    @property
    def _carried_inputs(self) -> slice:
        return slice(2 + self.outputs, 2 + self.outputs + self.inputs)

    def last_inputs(self, states: Array) -> Array:
        return self.raw(states[:, -1 - self.size :][:, self._carried_inputs], self.outputs)

    def is_guess(self, states: Array) -> Mask:
        """Whether each state is an episode's first, whose last inputs are not known."""
        flags: Mask = states[:, -self.size] != 0
        return flags

    def at_rest(self, observations: Array, actions: Array) -> Array:
        unstarted = np.zeros((len(actions), 1 + self.size))
        return self.states(observations, self.applying(unstarted, actions))

    def along(self, observations: Array, actions: Array, follows: Mask) -> Array:
        filtered = self.native.filter_along(observations, actions, follows.astype(np.intc))
        return np.hstack([observations, filtered])

    def carries_as(self, other: Memory) -> bool:
        return isinstance(other, Narx) and (
            other is self or all(map(np.array_equal, self.arrays.values(), other.arrays.values()))
        )

    def free_run(self, states: Array, actions: Array, observations: Array) -> Array:
        """As in `Dynamics`. Columns that are no outputs stay as they are in `states`."""
        (runs, steps, observed), p = observations.shape, self.outputs
        drivers = self.scaled(np.concatenate([actions, observations[..., self.columns[p:]]], 2), p)
        outputs = self.native.run(states[:, 1 - self.size :], drivers.reshape(runs, -1))
        path = np.repeat(states[:, None, :observed], steps, axis=1)
        path[..., self.columns[:p]] = self.raw(outputs.reshape(runs, steps, p), 0)
        return path

    def next_observations(self, states: Array, actions: Array) -> Array:
        return self.free_run(states, actions[:, None], states[:, None, : -self.size])[:, 0]
