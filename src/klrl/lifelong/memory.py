"""The library and the tasks it has seen. An update makes a new one, so failure loses nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from klrl import _core
from klrl._seeds import derive_seed
from klrl._state import Stateful, entries
from klrl.envs.adapter import Interface
from klrl.kernels import Kernel, kernel_from_state
from klrl.lifelong.identification import identify
from klrl.lifelong.library import empty_library, present
from klrl.lifelong.settings import LifelongPGSettings
from klrl.lifelong.skills import Skill, SkillSet, require_known
from klrl.lifelong.task import Task, TaskName
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import function_of


@dataclass(frozen=True, eq=False)
class Memory(Stateful, saved_as="Memory"):
    """The library, and what is kept of each task so that it can be presented again."""

    _saved = entries("settings", "library", "tasks", "seed")

    settings: LifelongPGSettings
    library: _core.SkillLibrary
    tasks: dict[TaskName, Task]
    seed: int  # moves on with every presentation

    @property
    def interface(self) -> Interface:
        """The spaces that all tasks share."""
        return next(iter(self.tasks.values())).interface

    def kernel(self, apart_from: TaskName | None = None) -> Kernel | None:
        """The library's, once a task's policy depends on it."""
        if any(task.is_trained for name, task in self.tasks.items() if name != apart_from):
            return kernel_from_state(self.library.kernel.state())
        return None

    def presented(self, name: TaskName, task: Task) -> Self:
        """After the library has been updated with `task`, which replaces any of that name."""
        library, tasks = self.library, self.tasks | {name: task}
        new = name not in self.tasks or not self.tasks[name].is_trained
        if self.kernel(apart_from=name) is None:  # no policy uses the library yet: start it again
            library, new = empty_library(task, self.settings), True
            kernel = task.summary.dictionary.kernel
            tasks = {
                n: task if n == name else each.with_kernel(kernel) for n, each in tasks.items()
            }
        elif not task.is_trained:
            tasks[name] = task = task.with_kernel(library.kernel)
        others = [other for other_name, other in tasks.items() if other_name != name]
        library = present(library, task, others, self.settings, self.seed, new=new)
        return replace(self, library=library, tasks=tasks, seed=derive_seed(self.seed, 0))

    def rehearsed(self) -> Self:
        """After one more presentation of every task, in random order."""
        memory, pairs = self, list(self.tasks.items())
        for index in np.random.default_rng(self.seed).permutation(len(pairs)):
            memory = memory.presented(*pairs[index])
        return memory

    def skills(self, names: Iterable[TaskName]) -> SkillSet:
        """Tasks are coded on demand, so old ones cost nothing as the library moves."""
        skills = {}
        for name in names:
            require_known(name, list(self.tasks))
            skills[name] = Skill(self.library, self.tasks[name], self.settings)
        return SkillSet(self.library, skills, self.interface, self.seed)

    @property
    def models(self) -> dict[TaskName, _core.KernelFunction]:
        """The dynamics models of the trained tasks, whose policies can start a new one."""
        return {n: task.model for n, task in self.tasks.items() if task.model and task.is_trained}

    def suggest_starts(self, probe: _core.Buffer) -> tuple[list[_core.KernelFunction], float]:
        """The neighbours' mean policy, then each of theirs alone; and their mean return."""
        bounds = ActionBounds(self.interface.actions.low, self.interface.actions.high)
        neighbours = identify(self.models, probe, bounds, self.settings)
        skills = self.skills(each.task for each in neighbours)

        def mixture(shares: dict[int, float]) -> _core.KernelFunction:
            """Σ share·sign·policy, on the first neighbour's points: fewer than the pool's."""
            onto = self.tasks[neighbours[next(iter(shares))].task].summary.dictionary
            weights = [
                share
                * neighbours[i].sign
                * _core.project_expansion(onto, *skills.expansion(neighbours[i].task))
                for i, share in shares.items()
            ]
            return function_of(onto, np.sum(weights, axis=0), bounds.centre)

        starts = [mixture({i: each.share for i, each in enumerate(neighbours)})]
        starts += [mixture({i: 1.0}) for i in range(len(neighbours)) if len(neighbours) > 1]
        steps = probe.size / np.count_nonzero(~probe.continues)  # in an episode
        expected = sum(
            each.share * (self.tasks[each.task].score + steps * each.reward_shift)
            for each in neighbours
        )
        return starts, float(expected)
