"""The tasks' data, and the atoms that their models share. Adding a task makes a new library."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.dyna.novelty import count_visits
from klrl.envs.adapter import Interface
from klrl.lifelong.models.atoms import Atoms, fit_atoms
from klrl.lifelong.models.coding import Code, errors_of, fit_code
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import ModelledTask, Steps, sample
from klrl.models.dynamics import Model, ranges_of
from klrl.models.memory import TapMemory
from klrl.models.regression import OutputGPs
from klrl.models.replay import Borrowed, Replay
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import reading
from klrl.parts.task_names import TaskName

_REFIT_TASKS = 48  # A refit uses at most this many tasks, so its cost is bounded.
_SAMPLED_STEPS = 2000  # So many of all the tasks' steps show where a new task may go.


@dataclass(frozen=True)
class ModelLibrary(Stateful, saved_as="ModelLibrary"):
    _saved = entries("settings", "tasks", "memory", "periods", "atoms", "codes")

    settings: LifelongDynaSettings
    tasks: dict[TaskName, ModelledTask]
    memory: TapMemory  # It has every tap that any task has needed.
    periods: Array  # Each observed column wraps round at its own, unless that is 0.
    atoms: Atoms | None = None  # It is None only until the first refit.
    codes: Array = field(default_factory=lambda: np.empty((0, 0)))  # tasks × atoms

    @property
    def interface(self) -> Interface:
        return next(iter(self.tasks.values())).interface

    @property
    def bounds(self) -> ActionBounds | None:
        actions = self.interface.actions
        return None if actions.count else ActionBounds(actions.low, actions.high)

    @property
    def nbytes(self) -> int:
        shared = sum(each.nbytes for each in self._atoms.functions)
        return shared + self.codes.nbytes + sum(task.nbytes for task in self.tasks.values())

    def with_changed(self, name: TaskName, **changes: Any) -> Self:
        return replace(self, tasks=self.tasks | {name: replace(self.tasks[name], **changes)})

    def refitted(self, latest: TaskName, rng: np.random.Generator) -> Self:
        """Refit the atoms to `latest` and a sample of the other tasks, and recode every task."""
        names = list(self.tasks)
        known = [index for index in range(len(self.codes)) if names[index] != latest]
        chosen = np.sort(rng.permutation(known)[: _REFIT_TASKS - 1]).astype(int)
        tasks = [self.tasks[name] for name in [*(names[index] for index in chosen), latest]]
        steps = [task.steps.ordinary for task in tasks]
        codes = np.vstack([self.codes[chosen], np.zeros(self.codes.shape[1])])
        earlier, width = self.atoms, steps[0].rows[0].inputs.shape[1]
        if earlier and len(earlier.functions[0].features.factors) == width:
            codes[-1] = fit_code(earlier.evidence(steps[-1])).mean * earlier.deviations
        else:  # The memory has grown, or this is the first task.
            earlier = None
        atoms = fit_atoms(earlier, steps, codes, self.settings, rng)
        fits = [fit_code(atoms.evidence(task.steps.ordinary)) for task in self.tasks.values()]
        return replace(self, atoms=atoms, codes=np.array([f.mean for f in fits]) * atoms.deviations)

    # A task's code. Here and in `coding`, it is in units of the known tasks' deviations.

    def evidence(self, steps: Steps) -> Array:
        return self._atoms.evidence(steps.without(self.settings.agent.ignored))

    def nearest(self, code: Code) -> list[TaskName]:
        """The tasks, from the one whose code fits the coded steps best."""
        names = list(self.tasks)
        return [names[index] for index in np.argsort(code.distances(self._unit_codes))]

    def resemblance(self, name: TaskName) -> dict[TaskName, float]:
        """Shares for the other tasks, by how well their codes fit this one's steps."""
        evidence = self.evidence(self.tasks[name].steps.ordinary)
        scales = fit_code(evidence).errors
        likelihoods = {
            other: np.exp(-2 * np.log1p(np.square(errors_of(code, evidence) / scales)).mean())
            for other, code in zip(self.tasks, self._unit_codes, strict=True)
            if other != name
        }
        ordered = sorted(likelihoods, key=likelihoods.__getitem__, reverse=True)
        return {other: float(likelihoods[other] / sum(likelihoods.values())) for other in ordered}

    # What a task starts from. Its `memory` begins with the library's taps, and may have more.

    def model(self, code: Code, memory: TapMemory, rng: np.random.Generator | None = None) -> Model:
        """The coded model, with no residual. With `rng`, the code is a draw."""
        weights = code.draw(rng) if rng else code.mean
        if self.settings.start == "nearest":
            weights = self._unit_codes[code.distances(self._unit_codes).argmin()]
        change, reward = (f.at(weights * self._atoms.deviations) for f in self._atoms.functions)
        termination, terminal_reward = self._endings
        states, actions_range, rewards_range = self._ranges

        observed, actions = np.arange(memory.observed), np.arange(len(memory.rest))
        known, width = memory.observed + self.memory.size, memory.observed + memory.size
        of_change = np.r_[:known, width + actions], width + len(actions)
        of_reward = (
            np.r_[observed, width + actions, width + len(actions) + observed],
            2 * width + len(actions),
        )
        return Model(
            OutputGPs.of(reading(change, *of_change)),
            OutputGPs.of(reading(reward, *of_reward)),
            OutputGPs.of(reading(termination, observed, width)) if termination else None,
            OutputGPs.of(reading(terminal_reward, *of_reward)),
            None,
            np.hstack([states, np.tile([[-np.inf], [np.inf]], width - known)]),
            actions_range,
            rewards_range,
            memory,
            np.r_[self.periods, np.zeros(memory.size)],
            irrelevant=(),
            tuned_at=0,
        )

    def lend_to(self, replay: Replay, memory: TapMemory) -> Replay:
        """The replay, with a sample of the tasks' steps."""
        known, starts = self._replay, np.vstack([task.starts for task in self.tasks.values()])
        own_taps = replay.states[np.arange(len(known)) % len(replay), known.states.shape[1] :]
        borrowed = Borrowed(
            np.hstack([known.states, own_taps]),
            known.actions,
            np.hstack([known.next_states, own_taps]),
            self._start_chances,
            memory.states(starts, np.zeros((len(starts), 1 + memory.size))),
            max(task.horizon for task in self.tasks.values()),
            known.reward_deviation,
        )
        return replay.borrowing(borrowed)

    @property
    def _atoms(self) -> Atoms:
        assert self.atoms is not None
        return self.atoms

    @cached_property
    def _unit_codes(self) -> Array:
        return self.codes / self._atoms.deviations

    @cached_property
    def _sample(self) -> Steps:
        steps = Steps.then(*(task.steps for task in self.tasks.values()))
        rng = np.random.default_rng(0)
        return steps.at(sample(np.ones(len(steps.states)), steps.ended, _SAMPLED_STEPS, rng))

    @cached_property
    def _replay(self) -> Replay:
        return self._sample.replay(self.memory, self.interface.actions.count)

    @cached_property
    def _start_chances(self) -> Array:
        """Most stored steps are near a goal, and a policy that practised only there would fail."""
        replay, rng = self._replay, np.random.default_rng(0)
        visits = count_visits(replay, self.memory.observed, self.settings.agent, rng)
        chances: Array = 1 / (1 + visits(replay.states)[:, 0])
        return chances / float(chances.sum())

    @cached_property
    def _ranges(self) -> tuple[Array, Array, Array]:
        periods = np.r_[self.periods, np.zeros(self.memory.size)]
        return ranges_of(self._replay, self.memory.observed, self.bounds, periods)

    @cached_property
    def _endings(self) -> tuple[_core.KernelFunction | None, _core.KernelFunction]:
        """The log odds of a termination, and its reward. All the tasks share them."""
        settings, rng, ended = self.settings.agent, np.random.default_rng(0), self._sample.ended
        size, rows = settings.model_size, self._sample.at(ended).rows[1]
        reward = OutputGPs.fit(None, *rows, size // 4, settings, rng).functions[0]
        if not ended.any():
            return None, reward
        reached = self._replay.next_states[:, : self.memory.observed]
        labels = ended[:, None].astype(float)
        fit = OutputGPs.fit(None, reached, labels, size // 3, settings, rng, likelihood="logistic")
        return fit.functions[0], reward
