"""An identified plant under a tracking objective, as the supervisor relives steps in it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.control.mpc import MPC
from klrl.control.tracking import Tracking
from klrl.models.identification.narx import Narx
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds

_VIOLATION_STEPS = 100  # A step beyond a limit costs as much as this many usual steps.
_TERMINATION_VIOLATIONS = 100  # A termination costs as much as this many such steps.


@dataclass(frozen=True)
class Penalties(Stateful, saved_as="Penalties"):
    """What is added to the objective's cost, so that limits and trips count in a trial."""

    _saved = entries("violation", "termination_chance")

    violation: float = 0.0
    termination_chance: float = 0.0  # of a step beyond a limit

    @classmethod
    def measure(cls, costs: Array, is_beyond: Mask, terminated: Mask) -> Self:
        violation = max(_VIOLATION_STEPS * costs.mean(), costs.max())
        return cls(float(violation), float(terminated[is_beyond].sum() / max(is_beyond.sum(), 1)))

    def of(self, is_beyond: Mask, termination_chances: Array | Mask | bool) -> Array:
        return self.violation * (is_beyond + _TERMINATION_VIOLATIONS * termination_chances)


def tracking_costs(replay: Replay, objective: Tracking, bounds: ActionBounds) -> Array:
    """An episode's first move is free, as the action before it is not known."""
    moves = (replay.actions - np.roll(replay.actions, 1, axis=0)) * replay.follows[:, None]
    return objective.costs(replay.states, moves / bounds.unit, replay.next_states)


@dataclass(frozen=True)
class TrackedPlant:
    """A `PlantModel`, with the controller's own model and objective."""

    law: MPC
    penalties: Penalties

    @property
    def memory(self) -> Narx:
        return self.law.memory

    def changes(self, states: Array, actions: Array) -> Array:
        return self.memory.next_observations(states, actions) - states[:, : -self.memory.size]

    def payoffs(self, states: Array, actions: Array, next_states: Array) -> tuple[Array, Array]:
        model, objective = self.memory, self.law.objective
        moves = (actions - model.last_inputs(states)) * ~model.is_guess(states)[:, None]
        costs = objective.costs(states, moves / self.law.bounds.unit, next_states)
        is_beyond = objective.is_beyond_limits(next_states)
        chances: Array = np.where(is_beyond, self.penalties.termination_chance, 0.0)
        return -(costs + self.penalties.of(is_beyond, chances)), chances
