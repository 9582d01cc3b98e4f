"""What a predictive controller means to do."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Self

import numpy as np

from klrl._checks import Array
from klrl._figures import finished, label, panels
from klrl.control.mpc import MPC, NO_FORECAST
from klrl.models.tables import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Plan:
    """Row 0 of each array is now. Only the first action is applied, and then it plans again."""

    actions: Array
    """Horizon × actions."""
    outputs: Array
    """(Horizon + 1) × outputs: the controlled ones, and then any further ones."""
    setpoints: Array
    """Horizon × controlled outputs. Each row is the aim for the outputs one row later."""
    limits: Array
    """A row of the outputs' lower limits over a row of their upper ones."""
    margins: Array
    """Horizon × outputs: how far inside its limits each must stay, for the model's errors."""
    output_names: Names
    action_names: Names

    @classmethod
    def of(cls, law: MPC, state: Array, forecast: Array | None, names: tuple[Names, Names]) -> Self:
        model, objective = law.memory, law.objective
        ahead = NO_FORECAST if forecast is None else forecast
        rows = model.raw(law.native.path(state[None], ahead), 0)
        actions = law.bounds.clip(rows[:-1, model.outputs : model.outputs + model.inputs])
        actions[0] = law.output_at(state, forecast)
        tracked = len(objective.outputs)
        aims = np.vstack([state[objective.setpoints], ahead[:, :tracked].reshape(-1, tracked)])
        return cls(
            actions,
            rows[:, : model.outputs],
            aims[np.arange(law.horizon).clip(max=len(aims) - 1)],
            law.limits,
            law.margins,
            tuple(names[0][column] for column in model.columns[: model.outputs]),
            names[1],
        )

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """A panel for each output and each action. `path` gets a copy."""
        count, steps = len(self.output_names), np.arange(len(self.outputs))
        figure, grid = panels(count + len(self.action_names), 1)
        for j, axes in enumerate(grid[:count, 0]):
            axes.plot(steps, self.outputs[:, j], label="predicted")
            if j < self.setpoints.shape[1]:
                axes.step(steps[1:], self.setpoints[:, j], "k:", label="setpoint")
            for limit, inward in zip(self.limits[:, j], (1, -1), strict=True):
                if np.isfinite(limit):
                    inner = limit + inward * self.margins[:, j]
                    axes.axhline(limit, color="C3", linewidth=1)
                    axes.fill_between(
                        steps[1:], limit, inner, color="C3", alpha=0.15, label="limit and margin"
                    )
            axes.legend(loc=(1.01, 0.3), frameon=False, fontsize="small")
        for axes, actions in zip(grid[count:, 0], self.actions.T, strict=True):
            axes.stairs(actions, steps, baseline=None, color="C1", linewidth=1.5)
        for axes, name in zip(grid[:, 0], self.output_names + self.action_names, strict=True):
            label(axes.set_ylabel, name)
        return finished(figure, path)
