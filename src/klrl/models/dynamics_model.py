"""The model that users get, from `identify` or from an agent."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from klrl._checks import Array, Mask, as_array, as_count
from klrl._state import Model, entries
from klrl.envs.actions import Actions
from klrl.envs.observations import Observations
from klrl.models.columns import Columns
from klrl.models.excitation import unexplained_shares
from klrl.models.readings import Readings, trace_of
from klrl.models.report import LEAST_UNEXPLAINED
from klrl.models.simulation import Dynamics, one_step_errors, simulate, spread_of, usual_errors
from klrl.models.step_response import StepResponse
from klrl.models.tables import Names
from klrl.models.trace import Trace
from klrl.models.validation import Validation

_MAX_RESPONSE_STEPS = 100_000


class DynamicsModel(Model, saved_as="DynamicsModel"):
    """How a plant's outputs answer its inputs. It is a copy, which later learning leaves alone.

    For an agent, the outputs are its observations and the inputs are its actions. Observations
    come back flattened, except from `predict` for a `Box`. Columns that had names go by name.
    """

    _saved = entries(
        dynamics="_dynamics",
        trace="_trace",
        observations="_observations",
        actions="_actions",
        names="_names",
        feedthrough="_feedthrough",
    )

    def __init__(
        self,
        dynamics: Dynamics,
        trace: Trace,
        observations: Observations,
        actions: Actions,
        names: tuple[Names | None, Names | None],
        *,
        feedthrough: bool = False,
    ) -> None:
        self._dynamics, self._trace = dynamics, trace  # The trace is what it was fitted to.
        self._observations, self._actions = observations, actions
        self._names, self._feedthrough = names, feedthrough

    @property
    def output_names(self) -> Names:
        """The outputs' names, or "output 0" and so on if they had none."""
        return labels(self._names[0], "output", self._observations.size)

    @property
    def input_names(self) -> Names:
        """The inputs' names, or "input 0" and so on if they had none."""
        return labels(self._names[1], "input", self._trace.actions.shape[1])

    # Runs of many steps.

    def simulate(
        self, outputs: Any, inputs: Any, *, measured: Any = None, return_std: bool = False
    ) -> Any:
        """The k given rows of `outputs`, and then a free run, with a row for each of `inputs`.

        Row t's inputs are held from row t's outputs until the next row's. Before the first row,
        the plant is taken to have been at rest. `measured` gives an agent's measured disturbances
        for the rows after those k; otherwise they stay as they were, as setpoints do.

        `return_std` also gives each value's standard deviation, the sensors' noise included.
        """
        history, actions = self._read_outputs(outputs).values, self._read_inputs(inputs).values
        given, steps = len(history), len(actions)
        if not 0 < given <= steps:
            raise ValueError(
                f"outputs must have from 1 to the {steps} rows of inputs, got {given} rows"
            )
        observations = np.pad(history, [(0, steps - given), (0, 0)], mode="edge")
        if measured is not None:
            if not (columns := self._dynamics.measured):
                raise ValueError("measured is only for a model that has measured disturbances")
            space = Box(-np.inf, np.inf, (len(columns),), np.float64)
            observations[given:, columns] = (
                Columns(space).read(measured, "measured", steps - given).values
            )
        if self._feedthrough:
            actions = np.vstack([actions[1:], actions[-1:]])

        def run(dynamics: Dynamics) -> Array:
            path: Array = simulate(dynamics, observations[None], actions[None], given)[0]
            return path

        path = run(self._dynamics)
        if not return_std:
            return path
        # The errors on real runs, and the doubt about what these particular inputs do.
        std = np.zeros(path.shape)
        if steps > given:
            usual = usual_errors(self._dynamics, self._trace, given, steps - given)
            std[given:] = self._optimism * usual
        if misses := [run(draw) - path for draw in self._dynamics.draws()]:
            std = np.hypot(std, spread_of(misses))
        return path, std

    def step_response(
        self, *, steps: int | None = None, size: Any = None, at: Any = None
    ) -> StepResponse:
        """How each output answers a step in each input. Print it, or call its `plot`.

        The plant starts at rest at `at`, a pair of a row of outputs and a row of inputs, or else at
        the means of the data. `size` is each input's step, by default half its standard deviation.
        By default there are as many `steps` as the slowest response takes to settle.
        """
        if self._actions.count:
            raise ValueError("step_response needs continuous inputs, and this model's are discrete")
        trace, width = self._trace, self._trace.actions.shape[1]
        outputs, inputs = trace.observations.mean(axis=0), trace.actions.mean(axis=0)
        if at is not None:
            if not (isinstance(at, tuple | list) and len(at) == 2):
                raise ValueError(f"at must be a pair of outputs and inputs, got {at!r}")
            outputs, inputs = (row[0] for row in self._rows(*at)[:2])
        sizes = np.where(np.ptp(trace.actions, axis=0), trace.actions.std(axis=0) / 2, 1.0)
        if size is not None:
            sizes = as_array(size, "size").ravel()
            if len(sizes) not in (1, width) or not sizes.all():
                raise ValueError(f"size must be 1 or {width} numbers other than 0, got {size!r}")
        count = None if steps is None else as_count(steps, "steps", maximum=_MAX_RESPONSE_STEPS)
        return StepResponse.of(
            self._dynamics,
            outputs,
            inputs,
            np.broadcast_to(sizes, width),
            count,
            self._is_excited,
            (self.output_names, self.input_names),
            feedthrough=self._feedthrough,
        )

    def validate(
        self, outputs: Any = None, inputs: Any = None, episodes: Any = None, *, steps: int = 50
    ) -> Validation:
        """How well it predicts one step ahead, and runs freely for `steps`. Print it, or `plot` it.

        With no arguments it uses the stretches of its own data that were held out of a fit.
        """
        count = as_count(steps, "steps")
        if (outputs is None) != (inputs is None):
            raise ValueError("validate needs both outputs and inputs, or neither")
        dynamics, trace = self._dynamics, self._trace
        if outputs is not None:
            readings = self._read_outputs(outputs, gaps=True), self._read_inputs(inputs, gaps=True)
            trace = trace_of(*readings, episodes, feedthrough=self._feedthrough)
            source, is_tested = "new data", np.ones(len(trace), bool)
        elif twin := dynamics.held_out_twin:
            dynamics, source, is_tested = twin, "held-out stretches", trace.is_held_out
            count = min(count, max(trace.held_out_steps // 2, 1))
        else:
            source, is_tested = "the steps that it was fitted to", np.ones(len(trace), bool)
        count = min(count, max(trace.typical_length // 2, 1))
        stated = self._optimism * usual_errors(self._dynamics, self._trace, len(self._trace), count)
        notes = () if self._actions.count else self.step_response().notes
        return Validation.of(dynamics, trace, is_tested, stated, source, self.output_names, notes)

    # Single steps from rest.

    @property
    def errors(self) -> Array:
        """The root mean square error of `predict` in each output."""
        errors = np.hypot(self._dynamics.errors[0], self._errors_of_forgetting)
        return self._shaped(errors[None], is_batch=False)

    @property
    def reward_error(self) -> float:
        """The same error for the reward, given the true next observation."""
        return self._dynamics.errors[1]

    def predict(
        self, observations: Any, actions: Any, *, return_std: bool = False
    ) -> tuple[Array, ...]:
        """The expected next observations and rewards; with `return_std`, then their deviations.

        It takes one observation and action, or a batch of each, and no history. So the plant is
        taken to have been at rest, with the given action held, and the deviations allow for that.
        Only GPDyna learns rewards. Those of other models are NaN.
        """
        rows, applied, is_batch = self._rows(observations, actions)
        states, which = self._dynamics.memory.at_rest(rows, applied), slice(None) if is_batch else 0
        reached, rewards, _ = self._dynamics.step(states, applied)
        answer = [self._shaped(reached, is_batch), rewards[which]]
        if return_std:
            stds, reward_stds = self._dynamics.deviations(states, applied)
            stds = np.hypot(stds, self._errors_of_forgetting)
            answer += [self._shaped(stds, is_batch), reward_stds[which]]
        return tuple(answer)

    def ending_chances(self, observations: Any, actions: Any) -> Array:
        """The chance that each step terminates its episode. Only GPDyna learns it."""
        rows, applied, is_batch = self._rows(observations, actions)
        _, _, chances = self._dynamics.step(self._dynamics.memory.at_rest(rows, applied), applied)
        return chances[slice(None) if is_batch else 0]

    # What the data say of the model.

    @cached_property
    def _errors_with_history(self) -> Array:
        return one_step_errors(self._dynamics, self._trace)

    @cached_property
    def _errors_of_forgetting(self) -> Array:
        """What it adds to the one-step errors, in squares, to assume a plant at rest."""
        trace, memory = self._trace, self._dynamics.memory
        if not memory.size:
            return np.zeros(self._observations.size)
        at_rest = one_step_errors(
            self._dynamics, trace, memory.at_rest(trace.observations, trace.actions)
        )
        added: Array = np.sqrt(np.maximum(at_rest**2 - self._errors_with_history**2, 0))
        return added

    @cached_property
    def _optimism(self) -> Array:
        """How much larger the errors are on held-out steps than on those of the fit."""
        return np.maximum(self._dynamics.errors[0] / (self._errors_with_history + 1e-300), 1.0)

    @cached_property
    def _is_excited(self) -> Mask:
        trace, columns = self._trace, Columns(self._actions.space)
        continues = np.r_[trace.follows[1:], False]
        shares = unexplained_shares(trace.observations, trace.actions, continues, columns)
        return np.array(shares) >= LEAST_UNEXPLAINED

    # Arguments and results.

    def _read_outputs(self, outputs: Any, *, gaps: bool = False) -> Readings:
        columns = Columns(self._observations.space)
        read = Readings.of(outputs, "outputs", columns, self._names[0], gaps=gaps)
        return read._replace(values=columns.flatten(read.values))

    def _read_inputs(self, inputs: Any, *, gaps: bool = False) -> Readings:
        actions = self._actions
        read = Readings.of(inputs, "inputs", Columns(actions.space), self._names[1], gaps=gaps)
        shaped = read.values.reshape(len(read.values), *actions.space.shape or ())
        return read._replace(values=actions.applied(actions.encode(shaped, len(shaped))))

    def _rows(self, observations: Any, actions: Any) -> tuple[Array, Array, bool]:
        rows, is_batch = self._observations.rows(observations)
        return rows, self._actions.applied(self._actions.encode(actions, len(rows))), is_batch

    def _shaped(self, rows: Array, is_batch: bool) -> Array:
        shaped = rows.reshape(len(rows), *self._observations.flat_shape)
        return shaped if is_batch else shaped[0, ...]


def labels(names: Names | None, noun: str, count: int) -> Names:
    if names and len(names) == count:
        return names
    return tuple(f"{noun} {column}" for column in range(count))
