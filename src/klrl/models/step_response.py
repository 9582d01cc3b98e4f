"""A step test of a model."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Self

import numpy as np

from klrl._checks import Array, Mask
from klrl._figures import finished, label, panels
from klrl.models.simulation import Dynamics, spread_of
from klrl.models.tables import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST, _SHORTEST = 200, 10  # steps, unless the user says how many
_SETTLED = 0.02  # A response has settled once it stays within this share of its peak from its end.
_CLEAR = 4.0  # An effect counts as found at this many deviations, as it is the best of many lags.
_BEGUN = 2e-3  # It has begun once it is clear, and has reached this share of its peak.


@dataclass(frozen=True, eq=False)
class StepResponse:
    """Each output's change for a unit of each input's step, which is made at step 0."""

    values: Array
    """Steps × outputs × inputs, from step 0 on."""
    std: Array
    """How unsure the model is of each value. It is NaN for GPDyna's model."""
    is_excited: Mask
    """For each input, whether it varied enough by itself for the data to show its effect."""
    output_names: Names
    input_names: Names

    @classmethod
    def of(
        cls,
        dynamics: Dynamics,
        outputs: Array,
        inputs: Array,
        sizes: Array,
        steps: int | None,
        is_excited: Mask,
        names: tuple[Names, Names],
        *,
        feedthrough: bool,
    ) -> Self:
        # The first run has no step. It takes out any drift from a start that is not quite at rest.
        stepped = inputs + np.vstack([0 * sizes, np.diag(sizes)])
        actions = np.repeat(stepped[:, None], (steps or _LONGEST) + feedthrough, axis=1)
        held = np.broadcast_to(outputs, (*actions.shape[:2], len(outputs)))

        def response(dynamics: Dynamics) -> Array:
            states = dynamics.memory.at_rest(held[:, 0].copy(), np.tile(inputs, (len(held), 1)))
            paths = dynamics.free_run(states, actions, held)
            changes = np.moveaxis(paths[1:] - paths[0], 0, -1) / sizes
            return changes if feedthrough else np.pad(changes, [(1, 0), (0, 0), (0, 0)])

        values = response(dynamics)
        misses = [response(draw) - values for draw in dynamics.draws()] or [values * np.nan]
        if steps is None:
            is_moving = np.abs(values - values[-1]) > _SETTLED * np.abs(values).max(axis=0)
            steps = max(int(np.flatnonzero(is_moving.any(axis=(1, 2))).max(initial=0)), _SHORTEST)
        std = spread_of(misses)
        return cls(values[: steps + 1], std[: steps + 1], is_excited, *names)

    @property
    def gains(self) -> Array:
        """The last values, as outputs × inputs. They are the steady gains if the plant settles."""
        gains: Array = self.values[-1]
        return gains

    @property
    def delays(self) -> Array:
        """The steps of dead time, as outputs × inputs. It is NaN where there is no clear effect."""
        sizes = np.abs(self.values)
        has_begun = sizes > np.fmax(_BEGUN * sizes.max(axis=0), _CLEAR * self.std)
        return np.where(has_begun.any(axis=0), (has_begun.argmax(axis=0) - 1).clip(0), np.nan)

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each input whose effect the data cannot show, or did not."""
        notes = []
        has_effect = ~np.all(np.isnan(self.delays), axis=0)
        for name, is_excited, is_found in zip(
            self.input_names, self.is_excited, has_effect, strict=True
        ):
            if not is_excited:
                notes.append(
                    f"The data cannot show the effect of {name!r}, which varies too little apart "
                    "from the other columns. Record it for longer, with some dither or steps."
                )
            elif not is_found:
                notes.append(
                    f"No effect of {name!r} was found. It may have none, or a delay that is longer "
                    "than the longest one tried."
                )
        return tuple(notes)

    def __str__(self) -> str:
        lines = [f"The response to a unit step, after {len(self.values) - 1} steps:"]
        for j, i in np.argwhere(self.values.any(axis=0)):
            std, delay = self.std[-1, j, i], self.delays[j, i]
            doubt = "" if np.isnan(std) else f" ± {2 * std:.2g}"
            start = (
                "which is not a clear effect"
                if np.isnan(delay)
                else f"after a delay of {delay:.0f}"
            )
            lines.append(
                f"  {self.input_names[i]!r} to {self.output_names[j]!r}: "
                f"{self.gains[j, i]:.3g}{doubt}, {start}"
            )
        return "\n".join([*lines, *self.notes])

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """A panel for each output and input, with two standard deviations. `path` gets a copy."""
        rows = np.flatnonzero(self.values.any(axis=(0, 2))).tolist() or [0]
        figure, grid = panels(len(rows), len(self.input_names))
        steps = np.arange(len(self.values))
        for (row, i), axes in np.ndenumerate(grid):
            values, std = self.values[:, rows[row], i], self.std[:, rows[row], i]
            colour = "C0" if self.is_excited[i] else "C3"
            axes.plot(steps, values, color=colour)
            axes.fill_between(steps, values - 2 * std, values + 2 * std, color=colour, alpha=0.2)
            if row == 0:
                warning = "" if self.is_excited[i] else " (the data cannot show this)"
                label(axes.set_title, f"Step in {self.input_names[i]}{warning}")
            if i == 0:
                label(axes.set_ylabel, self.output_names[rows[row]])
        return finished(figure, path)
