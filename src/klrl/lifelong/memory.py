"""The library and the tasks it has seen. An update makes a new one, so failure loses nothing."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from klrl import _core
from klrl._state import Stateful, entries
from klrl.envs.adapter import Interface
from klrl.kernels import Kernel, kernel_from_state
from klrl.lifelong.identification import identify
from klrl.lifelong.library import LibraryRule
from klrl.lifelong.skills import Skill, SkillSet, TaskName, require_known
from klrl.lifelong.starts import Start, mixed_start
from klrl.lifelong.task import Task


class Memory(Stateful, saved_as="Memory"):
    _saved = entries("rule", "interface", "library", "tasks", "seed")

    def __init__(
        self,
        rule: LibraryRule,
        interface: Interface,
        library: _core.SkillLibrary,
        tasks: dict[TaskName, Task],
        seed: int,
    ) -> None:
        self.rule, self.interface, self.library, self.tasks = rule, interface, library, tasks
        self.seed = seed  # moves on with every presentation

    @property
    def kernel(self) -> Kernel:
        return kernel_from_state(self.library.kernel.state())

    def presented(self, name: TaskName, task: Task) -> Self:
        others = [other for other_name, other in self.tasks.items() if other_name != name]
        library = self.rule.present(
            self.library, task, others, self.seed, new=name not in self.tasks
        )
        tasks, seed = self.tasks | {name: task}, _core.derive_seed(self.seed, 0)
        return type(self)(self.rule, self.interface, library, tasks, seed)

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
            skills[name] = Skill(self.library, self.tasks[name], self.rule.residual_tolerance)
        return SkillSet(self.library, skills, self.interface, self.seed)

    @property
    def models(self) -> dict[TaskName, _core.DynamicsModel]:
        return {name: task.model for name, task in self.tasks.items() if task.model is not None}

    def suggest_start(self, probe: _core.Transitions) -> Start:
        actions = self.interface.actions
        neighbours = identify(self.models, probe, _core.action_centre(actions.low, actions.high))
        return mixed_start(neighbours, self.skills(each.task for each in neighbours), self.tasks)
