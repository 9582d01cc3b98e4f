"""Free runs of any dynamics, and how wrong they have been on real steps."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array
from klrl.models.memory import Memory
from klrl.models.trace import Trace

_RUNS = 200  # Errors are measured on at most this many runs,
_LONGEST_RUN = 400  # of at most this many steps,
_LONGEST_HISTORY = 200  # after histories of at most this many.
_STEEPEST_GROWTH = 1.5  # The error of an integrator under a drifting load grows as steps^1.5.


class Dynamics(Protocol):
    """What a `DynamicsModel` asks of a model. Its states are those of `memory`."""

    @property
    def memory(self) -> Memory: ...

    @property
    def errors(self) -> tuple[Array, float]:
        """The one-step errors of each observed value and of the reward, on held-out steps."""

    @property
    def measured(self) -> list[int]:
        """The observed columns that it reads and does not predict."""

    @property
    def held_out_twin(self) -> "Dynamics | None":
        """The same model, fitted without the held-out rows of its trace, if there is one."""

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The expected next observations, the rewards, and the chances of a termination."""

    def deviations(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """Of the next observations and of the rewards."""

    def free_run(self, states: Array, actions: Array, observations: Array) -> Array:
        """The observation after each action. All but `states` are runs × steps × values.

        Of the `observations` that go with the actions, it reads only the `measured` columns.
        """

    def draws(self) -> Sequence["Dynamics"]:
        """Other models that the data would allow. There may be none."""


def simulate(dynamics: Dynamics, observations: Array, actions: Array, given: int) -> Array:
    """Each run's first `given` observations, and then a free run. All are runs × steps × values."""
    runs, steps, _ = observations.shape
    read, applied = (each[:, :given].reshape(runs * given, -1) for each in (observations, actions))
    states = dynamics.memory.along(read, applied, np.tile(np.arange(given) > 0, runs))
    path, driving = observations.copy(), slice(given - 1, -1)
    if steps > given:
        last = states[given - 1 :: given]
        path[:, given:] = dynamics.free_run(last, actions[:, driving], observations[:, driving])
    path[..., dynamics.measured] = observations[..., dynamics.measured]
    return path


def paths_along(dynamics: Dynamics, trace: Trace, states: Array, runs: NDArray[np.intp]) -> Array:
    """Free runs from the `states` at each run's first row, with a row for each of its others."""
    driving = runs[:, :-1]
    path = dynamics.free_run(
        states[runs[:, 0]], trace.actions[driving], trace.observations[driving]
    )
    path[..., dynamics.measured] = trace.observations[runs[:, 1:]][..., dynamics.measured]
    return path


def one_step_errors(dynamics: Dynamics, trace: Trace, states: Array | None = None) -> Array:
    """The root mean square for each observed column, from `states` or else the real history."""
    if states is None:
        states = dynamics.memory.along(trace.observations, trace.actions, trace.follows)
    reached = dynamics.step(states, trace.actions)[0]
    return root_mean_squares((reached[:-1] - trace.observations[1:])[trace.follows[1:]])


def usual_errors(dynamics: Dynamics, trace: Trace, given: int, steps: int) -> Array:
    """The root mean square error of each step after `given` real ones: steps × observed.

    It comes from the same call on real runs. Past their length, it goes on growing as it did.
    """
    room = max(trace.typical_length * 3 // 4, 2)
    given = min(given, room // 2, _LONGEST_HISTORY)
    known = min(steps, room - given, _LONGEST_RUN)
    runs = trace.runs(given + known, _RUNS)
    if not len(runs):
        return np.full((steps, trace.observations.shape[1]), np.inf)
    real = trace.observations[runs]
    errors = (simulate(dynamics, real, trace.actions[runs], given) - real)[:, given:]
    sizes = np.sqrt(np.square(errors).mean(axis=0))
    early, late = sizes[known // 2] + 1e-300, sizes[-1] + 1e-300
    growth = np.log2(late / early).clip(0, _STEEPEST_GROWTH) if known > 2 else 1.0
    later = late * (np.arange(known + 1, steps + 1)[:, None] / known) ** growth
    return np.vstack([sizes, later])


def spread_of(misses: list[Array]) -> Array:
    """A standard deviation from draws' differences from the mode, which a few wild ones spare."""
    spread: Array = np.quantile(np.abs(misses), 0.683, axis=0)
    return spread


def root_mean_squares(errors: Array) -> Array:
    """Over the first axis."""
    sizes: Array = np.sqrt(np.square(errors).mean(axis=0))
    return sizes
