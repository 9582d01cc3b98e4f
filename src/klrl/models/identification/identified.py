"""The result of an identification: the model, and how sure it is."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.models.identification.fitting import Hypothesis, linearise, one_step
from klrl.models.identification.narx import Narx
from klrl.models.identification.record import Record
from klrl.models.simulation import root_mean_squares, spread_of

_DRAWS = 24


@dataclass(frozen=True, eq=False)
class Identified(Stateful, saved_as="Identified"):
    """The `Dynamics` of a `Narx`. It knows nothing of rewards."""

    _saved = entries("memory", "twin", "held_out_errors", "is_drawn", "offsets")

    memory: Narx
    twin: Narx | None = None  # It was fitted without the held-out stretches.
    held_out_errors: Array = field(default_factory=lambda: np.zeros(0))  # for each observed column
    # Each row of `offsets` is a draw from the posterior, less its mode, of the marked parameters.
    is_drawn: Mask = field(default_factory=lambda: np.zeros(0, bool))
    offsets: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of(
        cls, found: Hypothesis, tested: Hypothesis, record: Record, rng: np.random.Generator
    ) -> Self:
        model, twin, trace = found.model, tested.model, record.trace
        counted = record.counting(record.ages >= model.depth)
        # The other columns are predicted to stay as they are.
        errors = root_mean_squares(np.diff(trace.observations, axis=0)[trace.follows[1:]])
        if (is_tested := counted.is_counted & trace.is_held_out).any():
            misses = root_mean_squares(one_step(twin, record).errors[is_tested])
            errors[model.columns[: model.outputs]] = misses * model.unit[: model.outputs]

        # This is Laplace's approximation. The filter's gains have no part in a free run.
        hessian = linearise(found, counted, one_step(model, record).errors).hessian
        scales = hessian.diagonal() ** -0.5
        root = _core.cholesky(hessian * scales * scales[:, None] + 1e-10 * np.eye(len(scales)))
        draws = scales * _core.solve_general(root, rng.standard_normal((len(scales), _DRAWS))).T
        is_drawn = found.with_fixed_filter().is_free
        return cls(model, twin, errors, is_drawn, draws[:, is_drawn[found.is_free]])

    @property
    def errors(self) -> tuple[Array, float]:
        return self.held_out_errors, np.nan

    @property
    def outputs(self) -> list[int]:
        return [*self.memory.columns[: self.memory.outputs].tolist()]

    @property
    def measured(self) -> list[int]:
        return [*self.memory.columns[self.memory.outputs :].tolist()]

    @property
    def held_out_twin(self) -> Self | None:
        return None if self.twin is None else replace(self, memory=self.twin, twin=None)

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        reached = self.memory.next_observations(states, actions)
        return reached, np.full(len(states), np.nan), np.zeros(len(states))

    def deviations(self, states: Array, actions: Array) -> tuple[Array, Array]:
        expected = self.memory.next_observations(states, actions)
        misses = [draw.step(states, actions)[0] - expected for draw in self.draws()]
        return np.hypot(self.held_out_errors, spread_of(misses)), np.full(len(states), np.nan)

    def free_run(self, states: Array, actions: Array, observations: Array) -> Array:
        return self.memory.free_run(states, actions, observations)

    def draws(self) -> list[Self]:
        tables = np.tile(self.memory.parameters, (len(self.offsets), 1, 1))
        tables[:, self.is_drawn] += self.offsets
        return [type(self)(self.memory.with_parameters(table)) for table in tables]
