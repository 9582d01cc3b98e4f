"""How well a model predicts real steps."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Self

import numpy as np

from klrl._checks import Array, Mask
from klrl._figures import finished, label, panels
from klrl.models.report import counted
from klrl.models.simulation import Dynamics, paths_along, root_mean_squares
from klrl.models.tables import Names
from klrl.models.trace import Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RUNS, _PLOTTED_RUNS = 1000, 6
_INTERVAL = 1.96  # standard deviations on each side, for 95%


@dataclass(frozen=True, eq=False)
class Validation:
    """Errors are root mean squares over free runs from many starts, in the outputs' own units."""

    source: str
    """Which steps were predicted."""
    errors: Array
    """Steps ahead × outputs."""
    persistence_errors: Array
    """The same for the forecast that each output stays as it is, which a useful model beats."""
    coverage: Array
    """For each output, the share of the real values within the model's 95% intervals."""
    notes: tuple[str, ...]
    """A sentence for each input whose effect the data cannot show, or did not."""
    output_names: Names
    _examples: Array  # The real values, the free run and its deviation: 3 × runs × steps × outputs.

    @classmethod
    def of(
        cls,
        dynamics: Dynamics,
        trace: Trace,
        is_tested: Mask,
        stated: Array,
        source: str,
        names: Names,
        notes: tuple[str, ...],
    ) -> Self:
        """`stated` is the model's own standard deviation, as steps ahead × outputs."""
        steps = len(stated)
        is_start = np.roll(is_tested, -1) & np.roll(is_tested, -steps)
        # A run starts after some history, where the episodes leave room for that.
        is_start &= trace.ages >= min(steps, trace.typical_length - steps - 1) // 2
        if not len(runs := trace.runs(steps + 1, _RUNS, is_start)):
            raise ValueError(f"outputs has no episode of {steps + 1} rows to validate on")
        states = dynamics.memory.along(trace.observations, trace.actions, trace.follows)
        paths, real = paths_along(dynamics, trace, states, runs), trace.observations[runs]
        errors = paths - real[:, 1:]
        shown = np.unique(np.linspace(0, len(runs) - 1, _PLOTTED_RUNS).astype(int))
        return cls(
            source,
            root_mean_squares(errors),
            root_mean_squares(real[:, 1:] - real[:, :1]),
            (np.abs(errors) <= _INTERVAL * stated).mean(axis=(0, 1)),
            notes,
            names,
            np.stack(np.broadcast_arrays(real[shown, 1:], paths[shown], stated)),
        )

    @property
    def _predicted(self) -> list[int]:
        """The outputs that the model moves. Setpoints and measured disturbances are left out."""
        is_moved = self.errors.any(axis=0) & ~np.isclose(
            self.errors / (self.persistence_errors + 1e-300), 1
        ).all(axis=0)
        return np.flatnonzero(is_moved).tolist() or [*range(len(self.output_names))]

    def __str__(self) -> str:
        lines = [f"Errors on {self.source}, and in brackets those of forecasting no change:"]
        for j in self._predicted:
            first, last = (
                f"{self.errors[step, j]:.3g} ({self.persistence_errors[step, j]:.3g})"
                for step in (0, -1)
            )
            lines.append(
                f"  {self.output_names[j]!r}: {first} after 1 step, and {last} after "
                f"{counted(len(self.errors), 'step')}. "
                f"The 95% intervals hold {self.coverage[j]:.0%}."
            )
        return "\n".join([*lines, *self.notes])

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """A few free runs side by side, with their 95% intervals. `path` gets a copy."""
        figure, grid = panels(len(self._predicted), 1)
        # A NaN breaks each line between two runs.
        gapped = np.pad(self._examples, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=np.nan)
        for j, axes in zip(self._predicted, grid[:, 0], strict=True):
            real, run, std = gapped[..., j].reshape(3, -1)
            steps, reach = np.arange(len(run)), _INTERVAL * std
            axes.plot(steps, real, color="black", linewidth=1, label="measured")
            axes.plot(steps, run, color="C0", label="free run")
            axes.fill_between(steps, run - reach, run + reach, color="C0", alpha=0.2)
            label(axes.set_ylabel, self.output_names[j])
        grid[0, 0].set_title(f"Free runs on {self.source}", size="medium")
        grid[0, 0].legend(frameon=False, ncols=2)
        return finished(figure, path)
