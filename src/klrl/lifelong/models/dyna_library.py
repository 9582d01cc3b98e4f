"""Trains a stream's tasks with GPDyna, starting each one from the models of those before it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from klrl._checks import Array
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.dyna.agent import GPDyna
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.kernels import Kernel
from klrl.lifelong.models.folding import with_task
from klrl.lifelong.models.library import ModelLibrary
from klrl.lifelong.models.policy_set import PolicySet
from klrl.lifelong.models.rehearsal import rehearsed
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import ModelledTask
from klrl.lifelong.models.task_agent import TaskAgent, TaskDyna
from klrl.parts.task_names import TaskName

_MIN_STEPS = 20  # A task needs this many steps to join the library.


@dataclass(frozen=True, eq=False)
class DynaLibrary(Stateful, saved_as="DynaLibrary"):
    """A `Library` in which the tasks' models share atoms, and each task keeps its own policy."""

    _saved = entries("settings", "kernel", "models", "turns")
    agent = GPDyna
    codes_policies = False

    settings: LifelongDynaSettings
    kernel: Kernel
    models: ModelLibrary | None = None  # It is None until the first task is added.
    turns: int = 0  # Each turn or rehearsal derives its seeds from this count.

    @property
    def tasks(self) -> dict[TaskName, ModelledTask]:
        return self.models.tasks if self.models else {}

    @property
    def codes(self) -> dict[TaskName, Array]:
        return dict(zip(self.tasks, self.models.codes.copy(), strict=True)) if self.models else {}

    @property
    def nbytes(self) -> int:
        return self.models.nbytes if self.models else 0

    def with_settings(self, **changes: Any) -> Self:
        settings = LifelongDynaSettings.of(self.settings, changes)
        models = self.models and replace(self.models, settings=settings)
        return replace(self, settings=settings, models=models)

    def begin_turn(self, name: TaskName, env: Env, seed: int) -> tuple[Self, GPDyna]:
        models = self.models
        for number in range(self.settings.rehearsals if len(self.tasks) > 1 else 0):
            models = self._rehearse_one(models, seed, self.turns, number)
        library = replace(self, models=models)
        return library, library.make_agent(
            name, env, rng=derive_seed(seed, Stream.TASK, self.turns)
        )

    def make_agent(self, name: TaskName | None, env: Env, **options: Any) -> GPDyna:
        if name in self.tasks and self.tasks[name].is_supervised and not options.get("baseline"):
            raise ValueError(
                f"task {name!r} runs beside a baseline; train it with "
                f"make_agent(task={name!r}, baseline=...), and add that"
            )
        options |= {"kernel": self.kernel, "settings": self.settings.agent}
        return (
            TaskAgent(env, self.models, name, **options) if self.models else GPDyna(env, **options)
        )

    def training(self, name: TaskName, agent: GPDyna) -> AbstractContextManager[None]:
        return nullcontext()

    def with_added(self, name: TaskName, agent: GPDyna, seed: int) -> Self:
        """With an agent that the user has trained. Only a task's own agent may replace it."""
        if not isinstance(agent, GPDyna):
            raise TypeError(f"agent must be a GPDyna, got {type(agent).__name__}")
        with agent.lock:
            learner = agent.learner
            if name in self.tasks and not (isinstance(learner, TaskDyna) and learner.name == name):
                raise ValueError(f"task {name!r} already exists; use make_agent(task={name!r})")
            if self.models:
                self.models.interface.require_same(agent.interface, "agent")
            if not learner.state.model:
                raise ValueError("agent has no model yet; give it more steps, and call improve")
            return self.with_agent(name, agent, seed)

    def can_add(self, agent: GPDyna) -> bool:
        return agent.learner.buffer.size >= _MIN_STEPS

    def with_agent(self, name: TaskName, agent: GPDyna, seed: int) -> Self:
        rng = np.random.default_rng(derive_seed(seed, Stream.LIBRARY, self.turns))
        return replace(self, models=with_task(self.models, name, agent, self.settings, rng))

    def end_turn(self, latest: object, steps: int) -> Self:
        return replace(self, turns=self.turns + 1)

    def rehearsal(self, seed: int) -> Iterator[Self]:
        models = self.models
        for turn in range(self.turns, self.turns + len(self.tasks)):
            models = self._rehearse_one(models, seed, turn, 0)
            yield replace(self, models=models, turns=turn)

    def policy(self, name: TaskName, seed: int) -> KernelPolicy:
        assert self.models is not None
        task, memory = self.tasks[name], self.models.memory
        if task.is_supervised:
            if task.proven is None:
                raise RuntimeError(
                    f"no policy of task {name!r} has won a trial against its baseline; run "
                    f"make_agent(task={name!r}, baseline=...) on the plant, and add that again"
                )
            return task.proven
        taps = memory if memory.size else None
        return KernelPolicy(task.policy, task.interface, task.noise, seed, taps)

    def export(self, policy_of: Callable[[TaskName], KernelPolicy]) -> PolicySet:
        """It leaves out any task that its baseline still controls."""
        names = [name for name, task in self.tasks.items() if task.proven or not task.is_supervised]
        return PolicySet({name: policy_of(name) for name in names})

    def resemblance(self, name: TaskName) -> dict[TaskName, float]:
        assert self.models is not None
        return self.models.resemblance(name)

    def _rehearse_one(
        self, models: ModelLibrary | None, seed: int, turn: int, number: int
    ) -> ModelLibrary:
        """Rehearse the task that has waited longest."""
        assert models is not None
        name = min(models.tasks, key=lambda name: models.tasks[name].rehearsed_at)
        return rehearsed(
            models, name, self.kernel, derive_seed(seed, Stream.REHEARSAL, turn, number)
        )
