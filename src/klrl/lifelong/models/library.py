"""The tasks' data, and the atoms that their models share. Adding a task makes a new library."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.envs.adapter import Interface
from klrl.kernels import kernel_from_state
from klrl.lifelong.models.atoms import Atoms, Coded, fit_atoms
from klrl.lifelong.models.dreams import Dreamer
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import ModelledTask, Steps
from klrl.models.memory import TapMemory
from klrl.parts.functions import even_sample, fit_function
from klrl.parts.task_names import TaskName

_REFIT_TASKS = 48  # A refit uses at most this many tasks, so its cost is bounded.
_ANCHORS, _POLICY_STATES = 400, 2000
_POLICY_RIDGE = 0.1  # It is relative to the codes' mean squared distance from their centre.
_MARGIN = 0.1  # Simulated values may leave their observed range by this share of it.


class Recognition(NamedTuple):
    dreamer: Dreamer
    code: Array
    resemblance: dict[TaskName, float]  # The shares sum to 1, and the greatest comes first.
    errors: Array  # The coded model's error in each output, in standard deviations.

    @property
    def error(self) -> float:
        return float(np.median(self.errors))


@dataclass(frozen=True)
class ModelLibrary(Stateful, saved_as="ModelLibrary"):
    _saved = entries("settings", "tasks", "memory", "metrics", "units", "atoms", "codes")

    settings: LifelongDynaSettings
    tasks: dict[TaskName, ModelledTask]
    memory: TapMemory  # It is the longest that any task has needed.
    # These average the tasks' own metrics (dynamics, payoffs) and outputs' standard deviations.
    metrics: list[Array]
    units: Array
    atoms: Atoms | None = None  # It is None only until the first refit.
    codes: Array = field(default_factory=lambda: np.empty((0, 0)))  # tasks × atoms

    @property
    def interface(self) -> Interface:
        return next(iter(self.tasks.values())).interface

    @property
    def nbytes(self) -> int:
        shared = sum(each.nbytes for each in self.atoms.functions) if self.atoms else 0
        return shared + self.codes.nbytes + sum(task.nbytes for task in self.tasks.values())

    def with_changed(self, name: TaskName, **changes: Any) -> Self:
        return replace(self, tasks=self.tasks | {name: replace(self.tasks[name], **changes)})

    def refitted(self, latest: TaskName, rng: np.random.Generator) -> Self:
        """Refit the atoms to `latest` and a sample of the other tasks, and recode every task."""
        names = list(self.tasks)
        known = [index for index in range(len(self.codes)) if names[index] != latest]
        chosen = np.sort(rng.permutation(known)[: _REFIT_TASKS - 1]).astype(int)
        steps = [self.tasks[name].steps for name in [*(names[index] for index in chosen), latest]]
        codes = np.vstack([self.codes[chosen], np.zeros(self.codes.shape[1])])
        earlier = self.atoms
        if earlier and len(earlier.functions[0].features.factors) == len(self.metrics[0]):
            codes[-1] = earlier.coded(steps[-1]).code
        else:  # The memory has grown, or this is the first task.
            earlier = None
        atoms = fit_atoms(earlier, steps, codes, self.metrics, self.units, self.settings, rng)
        codes = np.array([atoms.coded(task.steps).code for task in self.tasks.values()])
        return replace(self, atoms=atoms, codes=codes)

    def resampled(self, name: TaskName, rng: np.random.Generator) -> Self:
        """A library that is refitted on a subsample of every task's steps, to check this one."""
        tasks = {key: task.resampled(rng) for key, task in self.tasks.items()}
        return replace(self, tasks=tasks).refitted(name, rng)

    def resemblance(
        self, coded: Coded, apart_from: TaskName | None = None
    ) -> dict[TaskName, float]:
        """Shares for the known tasks, by how well their codes fit the steps that were coded."""
        losses = dict(zip(self.tasks, map(coded.loss, self.codes), strict=True))
        names = sorted((name for name in losses if name != apart_from), key=losses.__getitem__)
        shares = [math.exp(2 * (losses[names[0]] - losses[name])) for name in names]
        return {name: share / sum(shares) for name, share in zip(names, shares, strict=True)}

    def coded(self, steps: Steps) -> Coded:
        assert self.atoms is not None
        return self.atoms.coded(steps)

    def recognise(self, steps: Steps) -> Recognition:
        """A task's model, from its steps."""
        assert self.atoms is not None
        resemblance = self.resemblance(coded := self.coded(steps))
        nearest = self.codes[list(self.tasks).index(next(iter(resemblance)))]
        code = coded.code if self.settings.start == "code" else nearest
        change, payoffs = (
            function.of_task(code, rows, anchors.inputs)
            for function, rows, anchors in zip(
                self.atoms.functions, steps.rows, self._sample(_ANCHORS).rows, strict=True
            )
        )
        seen = np.vstack([self._ranges, self._observations_and_rewards(steps)])
        low, high = seen.min(axis=0), seen.max(axis=0)
        ranges = np.stack([low - _MARGIN * (high - low), high + _MARGIN * (high - low)])
        ranges[1, -1] = high[-1]  # A policy would exploit any reward above those observed.
        residuals = steps.rows[0].outputs - change(steps.rows[0].inputs)
        horizon = max(task.horizon for task in self.tasks.values())
        actions = self.interface.actions
        dreamer = Dreamer(change, payoffs, residuals, self.memory, actions, ranges, horizon)
        return Recognition(dreamer, code, resemblance, coded.errors)

    def coded_policy(self, code: Array, like: _core.KernelFunction) -> _core.KernelFunction:
        """The policy that a ridge regression of the tasks' actions on their codes gives for `code`.

        That is a weighted sum of their policies. It is fitted with the kernel and metric of `like`.
        """
        centre = self.codes.mean(axis=0)
        codes, regression = self.codes - centre, _core.Regression()
        regression.add(codes)
        regression.factorize(_POLICY_RIDGE * regression.trace / len(codes) + 1e-12)
        slopes = regression.solve((code - centre)[:, None])
        weights = 1 / len(codes) + _core.matmul(codes, slopes)[:, 0]

        states, space = self._sample(_POLICY_STATES).states, self.interface.actions
        actions = np.zeros((len(states), len(like.offset)))
        for weight, task in zip(weights, self.tasks.values(), strict=True):
            outputs = task.policy(states)
            actions += weight * space.applied(outputs.argmax(axis=1) if space.count else outputs)
        kernel = kernel_from_state(like.kernel.state())
        return fit_function(kernel, like.scaler, states, actions, self.settings.max_size)

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """First observations of the tasks' episodes."""
        starts = np.vstack([task.starts for task in self.tasks.values()])
        return starts[np.resize(rng.permutation(len(starts)), count)]

    def _sample(self, count: int) -> Steps:
        steps = self._steps()
        return steps.at(even_sample(len(steps.states), count))

    def _steps(self) -> Steps:
        """All the tasks' steps. They are not cached, because unpacking doubles their size."""
        return Steps(*map(np.vstack, zip(*(t.steps for t in self.tasks.values()), strict=True)))

    @cached_property
    def _ranges(self) -> Array:
        rows = self._observations_and_rewards(self._steps())
        return np.stack([rows.min(axis=0), rows.max(axis=0)])

    def _observations_and_rewards(self, steps: Steps) -> Array:
        return np.column_stack([steps.states[:, : self.memory.observed], steps.outputs[:, -2]])
