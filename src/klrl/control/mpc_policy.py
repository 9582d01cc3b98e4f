"""The fixed controller that GPMPC hands out."""

from os import PathLike
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from klrl._checks import Array, Mask
from klrl._state import entries
from klrl.control.export.files import Export, export_mpc
from klrl.control.mpc import MPC
from klrl.control.plan import Plan
from klrl.control.policy import Policy
from klrl.control.tracking import Tracking
from klrl.envs.adapter import Interface
from klrl.models.columns import Columns
from klrl.models.memory import Memory
from klrl.models.tables import Names, named_columns


class MPCPolicy(Policy, saved_as="MPCPolicy"):
    """Model predictive control with a fixed model. It never explores.

    Pass `predict`'s `state` back at each step, as that holds the filter's estimate of the plant.
    `is_unproven` marks an agent's `candidate`.
    """

    _saved = entries("law", "names", "is_unproven")

    def __init__(
        self, law: MPC, interface: Interface, names: tuple[Names, Names], *, is_unproven: bool
    ) -> None:
        super().__init__(interface, 0)
        self.law, self.names, self.is_unproven = law, names, is_unproven

    @property
    def objective(self) -> Tracking:
        """What it minimises, with every column as a number."""
        return self.law.objective

    @property
    def horizon(self) -> int:
        """The number of steps that it plans."""
        return self.law.horizon

    @property
    def observed_range(self) -> Array | None:
        """The least and the greatest value of each flattened observation that it was made for."""
        return self.law.observed_range

    def in_range(self, observation: Any) -> Any:
        """Whether an observation, or each of a batch, lies within `observed_range`."""
        rows, is_batch = self.interface.observations.rows(observation)
        inside = ~self.law.outside(rows)
        return inside if is_batch else bool(inside[0])

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        action_masks: Any = None,
        forecast: Any = None,
        last_action: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation, or the actions for a batch, and the next `state`.

        `forecast` has future rows of the setpoints and measured disturbances, as in `GPMPC.act`.
        `last_action` is what the plant really got since the last call, or before the first.
        """
        rows, is_batch = self.interface.observations.rows(observation)
        self._legal_actions(rows, action_masks)
        states = self._states(rows, state, episode_start, last_action)
        actions = self.law.outputs(states, read_forecast(forecast, self.objective, self.names[0]))
        decoded, carried = (
            self.interface.actions.decode(actions),
            self.law.memory.carry(states, actions),
        )
        return (decoded, carried) if is_batch else (decoded[0], carried[0])

    def plan(
        self, observation: Any, state: Any = None, *, forecast: Any = None, last_action: Any = None
    ) -> Plan:
        """What it means to do, given the same arguments as `predict`. Call the result's `plot`."""
        rows = self._one_row(observation, "observation")
        ahead = read_forecast(forecast, self.objective, self.names[0])
        return Plan.of(self.law, self._states(rows, state, None, last_action)[0], ahead, self.names)

    def export(self, path: str | PathLike[str]) -> Export[Self]:
        """Write the filter and the solver to one `.c` file; see docs/export.md."""
        return export_mpc(self, self.law, path, is_unproven=self.is_unproven)

    def _states(self, rows: Array, state: Any, episode_start: Any, last_action: Any) -> Array:
        model = self.law.memory
        carried = model.read(state, episode_start, len(rows))
        if last_action is not None:
            try:
                applied = self.interface.actions.encode(last_action, len(rows))
            except ValueError as error:
                raise ValueError(str(error).replace("actions", "last_action", 1)) from None
            carried = model.applying(carried, applied)
        return model.states(rows, carried)

    def _memory(self) -> Memory:
        return self.law.memory

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        return self.law.outputs(observations)

    def _actor(self) -> None:
        return None


def read_forecast(forecast: Any, objective: Tracking, names: Names) -> Array | None:
    """Rows of the setpoints and then the measured disturbances, from those or from observations.

    `names` has one for each column of the observation.
    """
    if forecast is None:
        return None
    columns: list[Any] = [*objective.setpoints, *objective.measured]
    given = dict(named_columns(forecast, "forecast") or ())
    if any(isinstance(key, str) for key in given):
        if missing := [names[column] for column in columns if names[column] not in given]:
            raise ValueError(f"forecast lacks the column {missing[0]!r}")
        forecast = {place: given[names[column]] for place, column in enumerate(columns)}
    elif np.shape(forecast)[1:] == (len(names),):
        forecast = np.asarray(forecast)[:, columns]
    space = Box(-np.inf, np.inf, (len(columns),), np.float64)
    return Columns(space).read(forecast, "forecast", None).values
