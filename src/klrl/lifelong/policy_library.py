"""The library of policies, whose tasks are trained by KernelPG."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.agent import KernelPG
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env, Interface
from klrl.kernels import Kernel, kernel_from_state
from klrl.lifelong.atom_update import initial_atoms, updated_atoms
from klrl.lifelong.identification import identify, require_known_scale
from klrl.lifelong.settings import LifelongPGSettings
from klrl.lifelong.skills import Skill, SkillSet
from klrl.lifelong.task import Task
from klrl.lifelong.task_agent import TaskAgent
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import function_of
from klrl.parts.task_names import TaskName


@dataclass(frozen=True, eq=False)
class PolicyLibrary(Stateful, saved_as="PolicyLibrary"):
    """A `Library` in which each task's policy is Ls plus a residual, for atoms L and a code s."""

    _saved = entries("settings", "given_kernel", "seed", "atoms", "tasks", "open_agents")
    agent = KernelPG
    codes_policies = True

    settings: LifelongPGSettings
    given_kernel: Kernel | None
    seed: int  # It advances with every update of the atoms.
    atoms: _core.SkillLibrary | None = None
    tasks: dict[TaskName, Task] = field(default_factory=dict)
    # Most of a short turn would be lost without its critic and its batch, so its agent is kept.
    open_agents: dict[TaskName, TaskAgent] = field(default_factory=dict)

    @property
    def kernel(self) -> Kernel | None:
        return self.given_kernel or self._kernel_in_use(apart_from=None)

    @property
    def codes(self) -> dict[TaskName, Array]:
        return {name: self._skill(task).code for name, task in self.tasks.items()}

    @property
    def nbytes(self) -> int:
        arrays = [self.atoms.points, self.atoms.atom_coefficients()] if self.atoms else []
        for each in (task.summary for task in self.tasks.values()):
            arrays += [each.states, each.dictionary.points, each.policy_weights]
        return sum(array.nbytes for array in arrays)

    def begin_turn(self, name: TaskName, env: Env, seed: int) -> tuple[Self, TaskAgent]:
        kernel = self.given_kernel or self._kernel_in_use(apart_from=name)
        open_agents = dict(self.open_agents)
        if (agent := open_agents.pop(name, None)) is not None:
            agent.set_env(env)
        else:
            known = self.tasks.get(name)
            probe = not known and bool(self._models)
            seed = derive_seed(seed, Stream.TASK, [*self.tasks, name].index(name))
            agent = TaskAgent(env, known, kernel, self.settings, probe=probe, seed=seed)
        if kernel is not None:
            with uninterrupted():
                agent.learner.fix_kernel(kernel)
        return replace(self, open_agents=open_agents), agent

    @contextmanager
    def training(self, name: TaskName, agent: TaskAgent) -> Iterator[None]:
        agent.learner.adviser = self._suggest_starts
        try:
            yield
        finally:
            del agent.learner.adviser

    def can_add(self, agent: TaskAgent) -> bool:
        return agent.has_finished_episode

    def with_agent(self, name: TaskName, agent: TaskAgent, seed: int) -> Self:
        return self.with_task(name, agent.as_task(self.tasks.get(name)))

    def with_task(self, name: TaskName, task: Task) -> Self:
        """The library after one update with `task`, which replaces any task of that name."""
        atoms, tasks = self.atoms, self.tasks | {name: task}
        new = name not in self.tasks or not self.tasks[name].is_trained
        if atoms is None or self._kernel_in_use(apart_from=name) is None:
            # No other policy depends on the atoms yet, so they start again with this task's kernel.
            atoms, new = initial_atoms(task, self.settings), True
            kernel = task.summary.dictionary.kernel
            tasks = {
                n: task if n == name else each.with_kernel(kernel) for n, each in tasks.items()
            }
        elif not task.is_trained:
            tasks[name] = task = task.with_kernel(atoms.kernel)
        others = [other for other_name, other in tasks.items() if other_name != name]
        atoms = updated_atoms(atoms, task, others, self.settings, self.seed, new=new)
        return replace(self, atoms=atoms, tasks=tasks, seed=derive_seed(self.seed, 0))

    def end_turn(self, latest: tuple[TaskName, TaskAgent] | None, steps: int) -> Self:
        if latest is None or steps >= self.settings.stage_steps:
            return self
        open_agents = self.open_agents | dict([latest])
        if len(open_agents) > self.settings.open_tasks:
            del open_agents[next(iter(open_agents))]
        return replace(self, open_agents=open_agents)

    def rehearsal(self, seed: int) -> Iterator[Self]:
        library, pairs = self, list(self.tasks.items())
        for index in np.random.default_rng(self.seed).permutation(len(pairs)):
            library = library.with_task(*pairs[index])
        yield library

    def policy(self, name: TaskName, seed: int) -> KernelPolicy:
        return self._skills([name]).policy(name)

    def export(self, policy_of: object) -> SkillSet:
        return self._skills(self.tasks)

    def task_of(self, agent: KernelPG) -> Task:
        """The record of a task that `agent` has learned outside the library."""
        if not isinstance(agent, KernelPG):
            raise TypeError(f"agent must be a KernelPG, got {agent!r}")
        with agent.lock:
            if self.tasks:
                self._interface.require_same(agent.interface, "agent")
            if self.kernel not in (None, agent.kernel):
                raise ValueError(f"agent's kernel must be the library's, {self.kernel}")
            return Task.of(agent, self.settings.task_states)

    def reconstruct(self, agent: KernelPG, seed: int) -> KernelPolicy:
        assert self.atoms is not None
        skill = Skill(self.atoms, self.task_of(agent), tolerance=None)
        return SkillSet(self.atoms, {0: skill}, agent.interface, seed).policy(0)

    def objective(self) -> float:
        assert self.atoms is not None
        return self.atoms.objective([task.summary for task in self.tasks.values()])

    @property
    def _interface(self) -> Interface:
        return next(iter(self.tasks.values())).interface

    @property
    def _models(self) -> dict[TaskName, _core.KernelFunction]:
        """The dynamics models of the trained tasks, whose policies can start a new one."""
        return {n: task.model for n, task in self.tasks.items() if task.model and task.is_trained}

    def _kernel_in_use(self, apart_from: TaskName | None) -> Kernel | None:
        """The atoms' kernel, if the policy of any task but `apart_from` depends on it."""
        is_used = any(task.is_trained for name, task in self.tasks.items() if name != apart_from)
        return kernel_from_state(self.atoms.kernel.state()) if self.atoms and is_used else None

    def _skill(self, task: Task) -> Skill:
        """Codes are computed on demand, so old tasks cost nothing when the atoms change."""
        assert self.atoms is not None
        return Skill(self.atoms, task, self.settings.residual_tolerance)

    def _skills(self, names: Iterable[TaskName]) -> SkillSet:
        assert self.atoms is not None
        skills = {name: self._skill(self.tasks[name]) for name in names}
        return SkillSet(self.atoms, skills, self._interface, self.seed)

    def _suggest_starts(self, probe: _core.Buffer) -> tuple[list[_core.KernelFunction], float]:
        """Candidate policies for a new task, and the return to expect of the first.

        The first is a mixture of the nearest tasks' policies, and the rest are those policies.
        """
        if self.settings.start == "latest":
            *_, latest = self.tasks.values()
            return [latest.policy], latest.score
        if self.given_kernel is None:
            require_known_scale([*self._models.values()], probe, self.settings.scale_limit)
        bounds = ActionBounds(self._interface.actions.low, self._interface.actions.high)
        neighbours = identify(self._models, probe, bounds)
        skills = self._skills(each.task for each in neighbours)

        def mixture(shares: dict[int, float]) -> _core.KernelFunction:
            """Σ share·sign·policy, projected on the first one's points to keep it small."""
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
        episode_steps = probe.size / np.count_nonzero(~probe.continues)
        expected = sum(
            each.share * (self.tasks[each.task].score + episode_steps * each.reward_shift)
            for each in neighbours
        )
        return starts, float(expected)
