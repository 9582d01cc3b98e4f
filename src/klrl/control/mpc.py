"""Model predictive control of an identified plant, and how its horizon and margins are found."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._state import entries
from klrl.control.fixed_policy import ControlLaw
from klrl.control.tracking import Tracking
from klrl.models.identification.narx import Narx
from klrl.models.trace import Trace
from klrl.parts.bounds import ActionBounds

NO_FORECAST: Array = np.empty((0, 0))

_KNOTS = np.array([0, 1, 2, 3, 5, 8, 12, 18, 26, 40, 60, 90, 135])
_HORIZONS = 13, 19, 27, 41, 61, 91, 136, 200  # These are added to the longest delay.
_HORIZON_STATES = 30
_AGREEMENT = 0.03  # A horizon will do if longer ones change its moves by less than this share.
_ROUNDS = 3  # A model with a GP is linearised this many times in each step.
_LEAST_MOVE_WEIGHT = 1e-4  # of the errors' weight, which keeps the plan unique
_LIMIT_PRIORITY = 1e3  # An output's limit weighs at least this many times its error.
_WIDEST_MARGIN = 0.4  # of the distance between an output's two limits


@dataclass(frozen=True, eq=False)
class MPC(ControlLaw, saved_as="MPC"):
    """At each step it plans `horizon` steps in the model, and applies the first.

    The model is its `memory` too, as its filter gives the state that each plan starts from.
    """

    _saved = entries(
        "memory", "objective", "bounds", "max_moves", "reach", "horizon", "observed_range"
    )

    memory: Narx
    objective: Tracking  # Its columns are numbers.
    bounds: ActionBounds
    max_moves: Array
    reach: Array  # Steps ahead × outputs: how far the plant may stray before a new plan can act.
    horizon: int
    observed_range: Array | None = None

    @property
    def rounds(self) -> int:
        return _ROUNDS if self.memory.points else 1

    @cached_property
    def limits(self) -> Array:
        """The raw limits of the model's outputs, as a row of lower ones over a row of upper."""
        return self.objective.limits_of(self.memory.columns[: self.memory.outputs].tolist())

    @cached_property
    def margins(self) -> Array:
        """How far inside its limits each output must stay after each step, in its own units."""
        steps = np.arange(self.horizon).clip(max=len(self.reach) - 1)
        low, high = self.limits
        margins: Array = np.minimum(self.reach[steps], _WIDEST_MARGIN * (high - low))
        return margins

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """Flattened and scaled, in the order of the C structure in control/c/mpc.h."""
        model, objective, bounds = self.memory, self.objective, self.bounds
        p, tracked = model.outputs, len(objective.outputs)
        output_units, input_units = model.unit[:p], model.unit[p : p + model.inputs]
        error_weights = np.square(output_units[:tracked] / objective.scales)
        move_weights = objective.move_cost * np.square(input_units / bounds.unit)
        margins = self.margins / output_units
        # To use up a whole margin costs as much as a large error, or a large move.
        limit_weights = np.maximum(
            max(objective.move_cost, 1) / np.square(margins[-1]),
            _LIMIT_PRIORITY * np.pad(error_weights, (0, p - tracked)),
        )
        return {
            "times": _KNOTS[self.horizon > _KNOTS].astype(np.intc),
            "setpoints": np.array(objective.setpoints, np.intc),
            "error_weights": error_weights,
            "move_weights": np.maximum(move_weights, _LEAST_MOVE_WEIGHT * error_weights.max()),
            "bounds": np.r_[bounds.low, bounds.high],
            "max_moves": self.max_moves,
            "limits": model.scaled(self.limits, 0).ravel(),
            "margins": margins.ravel(),
            "limit_weights": limit_weights * np.isfinite(self.limits).any(axis=0),
        }

    @cached_property
    def native(self) -> _core.Mpc:
        return _core.Mpc(self.memory.native, self.rounds, *self.arrays.values())

    def outputs(self, states: Array, forecast: Array | None = None) -> Array:
        solve = self.native.actions if len(states) > 1 else self.native.action
        return solve(states, NO_FORECAST if forecast is None else forecast)

    def output_at(self, state: Array, forecast: Array | None = None) -> Array:
        action: Array = self.outputs(state[None], forecast)[0]
        return action

    def is_near_limits(self, observation: Array) -> bool:
        """Whether some output is within its margin of a limit."""
        (low, high), margins = self.limits, self.margins[-1]
        outputs = observation[self.memory.columns[: self.memory.outputs]]
        return bool(((outputs < low + margins) | (outputs > high - margins)).any())

    def acts_as(self, other: ControlLaw) -> bool:
        return (
            isinstance(other, MPC)
            and self.memory.carries_as(other.memory)
            and all(map(np.array_equal, self.arrays.values(), other.arrays.values()))
        )

    def with_horizon_for(self, trace: Trace) -> Self:
        """With the shortest horizon whose moves, from real states, the next two would not change.

        If there is none, it takes the one whose moves they change least.
        """
        model = self.memory
        states = model.along(trace.observations, trace.actions, trace.follows)
        states = states[:: len(states) // _HORIZON_STATES + 1]
        laws = [replace(self, horizon=model.longest_delay + steps) for steps in _HORIZONS]
        moves: list[Array] = []
        changes: list[float] = []
        for law in laws:
            moves.append((law.outputs(states) - model.last_inputs(states)) / self.bounds.unit)
            if len(moves) >= 3:
                differences = np.abs(np.array(moves[-2:]) - moves[-3]).sum(axis=2).max(axis=0)
                sizes = np.abs(moves[-1]).sum(axis=1)
                changes.append(np.mean(differences / (sizes + np.median(sizes) + 1e-300)))
                if changes[-1] < _AGREEMENT:
                    break
        return laws[int(np.argmin(changes))]
