"""Lifelong policy gradient: a stream of tasks that share a library of skills."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from klrl import _core
from klrl._checks import Seed, as_count, as_seed
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import Model, entries
from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.base import Callback, as_callbacks, asked_to_stop
from klrl.agents.dyna.agent import GPDyna
from klrl.agents.history import History
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env, Interface, as_env
from klrl.kernels import Kernel, as_kernel
from klrl.lifelong.identification import ScaleMismatch, require_known_scale
from klrl.lifelong.kernel_choice import choose_kernel
from klrl.lifelong.library import empty_library
from klrl.lifelong.memory import Memory
from klrl.lifelong.models.learner import LifelongDyna
from klrl.lifelong.settings import LifelongPGSettings
from klrl.lifelong.skills import Skill, SkillSet
from klrl.lifelong.task import Task, TaskName, name_for, summarise
from klrl.lifelong.task_agent import TaskAgent


class LifelongPG(Model, ABC, saved_as="LifelongPG"):
    """Learns tasks with `Box` actions one after another, each policy being Ls + a residual.

    - `n_atoms`: K, the number of functions in the library L.
    - `kernel`: shared by all tasks. By default it spans the states that the first task explores.
    - `settings`: a `LifelongPG.Settings`. Any of them may also be given by name, such as `update`,
      `max_size` and `residual_tolerance`.
    - `agent`: `KernelPG`, or its settings. With `GPDyna` or its settings, the call makes a
      `LifelongDyna`, which shares the tasks' models and needs far fewer steps.
    """

    Settings = LifelongPGSettings
    _saved = entries(
        "seed",
        "settings",
        given_kernel="_given_kernel",
        earlier="_earlier",
        latest="_latest",
        turn_began="_turn_began",
        open="_open",
        other_timesteps="_other_timesteps",
    )
    _learning = False
    _folded: tuple[int, Memory] | None = None  # `_earlier` with the latest task, at that many steps

    def __new__(cls, *args: Any, **options: Any) -> Any:
        agent = options.get("agent")
        if agent is GPDyna:
            del options["agent"]
        elif not isinstance(agent, GPDyna.Settings) and not isinstance(
            options.get("settings"), LifelongDyna.Settings
        ):
            return super().__new__(cls)
        return LifelongDyna(*args, **options)

    def __init__(
        self,
        n_atoms: int | None = None,
        *,
        kernel: Kernel | None = None,
        settings: LifelongPGSettings | None = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        self.seed = as_seed(rng)
        atoms = {} if n_atoms is None else {"n_atoms": n_atoms}
        if changes.get("agent") is KernelPG:
            del changes["agent"]
        self.settings = LifelongPGSettings.of(settings, changes | atoms)
        self._given_kernel = None if kernel is None else as_kernel(kernel)
        # The latest task keeps its agent, apart from the memory of those before it. Training it
        # further then gives the same result as never having stopped.
        self._earlier: Memory | None = None
        self._latest: tuple[TaskName, TaskAgent] | None = None
        # A turn is an unbroken run of `learn` calls on one task.
        self._turn_began = 0  # in the latest agent's steps
        # A short turn is mostly lost without its critic and its batch, so those agents are kept.
        self._open: dict[TaskName, TaskAgent] = {}
        self._other_timesteps = 0  # on choosing the kernel, or on a task that finished no episode

    def learn(
        self,
        env: Env | str,
        total_timesteps: int,
        task: TaskName | None = None,
        *,
        callback: Callback | Sequence[Callback] | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Spend `total_timesteps` on a task, probing included, and fold it into the library.

        A new task starts from the library, and a known name is trained further. Unnamed tasks are
        called "task-0", "task-1" and so on. `callback(learner)` runs after each episode, and stops
        the run by returning False.
        """
        checked = as_env(env)
        budget = as_count(total_timesteps, "total_timesteps")
        callbacks = as_callbacks(callback)
        with self._lock:
            self._require_idle()
            agent = self._agent_for(self._name(task), checked)
            agent.learner.adviser = self._suggest_starts
            relay = [lambda _: not asked_to_stop(callbacks, self)] if callbacks else []
            try:
                self._learning = True
                agent.learn(budget, relay, progress_bar=progress_bar)
            except ScaleMismatch:
                self._other_timesteps += agent.num_timesteps
                self._latest = None
                raise
            finally:
                self._learning, self._folded, agent.env = False, None, None
                del agent.learner.adviser
        return self

    def select_kernel(
        self,
        envs: Sequence[Env | str],
        timesteps_per_score: int = 5000,
        *,
        n_particles: int = 8,
        generations: int = 4,
        n_jobs: int | None = None,
    ) -> Self:
        """Before the first task, choose the kernel's length scales by SMC on a few tasks' reward.

        Each candidate trains for `timesteps_per_score` on each of `envs`, and all of that counts
        in `num_timesteps`. The search is around the given kernel, if there is one.
        """
        if not isinstance(envs, Sequence) or isinstance(envs, str) or not envs:
            raise TypeError(f"envs must be a list of one or more environments, got {envs!r}")
        with self._lock:
            if self.tasks:
                raise ValueError("the kernel is fixed once the library has tasks")
            self._given_kernel, steps = choose_kernel(
                self._given_kernel,
                [as_env(env) for env in envs],
                steps=as_count(timesteps_per_score, "timesteps_per_score"),
                n_particles=n_particles,
                generations=as_count(generations, "generations"),
                n_jobs=n_jobs,
                seed=derive_seed(self.seed, Stream.SELECTION, self._other_timesteps),
                settings=self.settings.agent,
            )
            self._other_timesteps += steps
        return self

    def add(self, agent: KernelPG, task: TaskName | None = None) -> Self:
        """Fold in a task that `agent` has learned by itself, with the library's kernel."""
        with self._lock:
            self._require_idle()
            name = self._name(task)
            if name in self.tasks:
                raise ValueError(f"task {name!r} already exists")
            learned = self._task_of(agent)
            self._commit(self._with_task(self._memory(), name, learned))
        return self

    def rehearse(self, passes: int = 1) -> Self:
        """Present every task to the library again, in random order. It takes no steps."""
        count = as_count(passes, "passes", minimum=0)
        with self._lock:
            self._require_idle()
            for _ in range(count):
                self._commit(self._memory_with_tasks().rehearsed())
        return self

    def policy(self, task: TaskName) -> KernelPolicy:
        """The task's policy in today's library; inside a callback, the one being trained."""
        with self._lock:
            if self._learning and self._latest is not None and task == self._latest[0]:
                return self._latest[1].policy
            return self._memory_with_tasks().skills([task]).policy(task)

    def export(self) -> SkillSet:
        """Only what acting needs: a much smaller model, which cannot learn."""
        with self._lock:
            memory = self._memory_with_tasks()
            return memory.skills(memory.tasks)

    def reconstruct(self, agent: KernelPG) -> KernelPolicy:
        """The nearest policy Ls to `agent`'s, with no residual. The library does not change."""
        with self._lock:
            library = self._memory_with_tasks().library
            skill = Skill(
                library, self._task_of(agent), replace(self.settings, residual_tolerance=None)
            )
            return SkillSet(library, {0: skill}, agent.interface, self.seed).policy(0)

    def objective(self) -> float:
        """The paper's equation 8 over all tasks, with actions scaled to unit size."""
        with self._lock:
            memory = self._memory_with_tasks()
            return memory.library.objective([task.summary for task in memory.tasks.values()])

    @property
    def tasks(self) -> list[TaskName]:
        """The names of the tasks that have finished an episode, in order of arrival."""
        with self._lock:
            names = dict.fromkeys(self._earlier_tasks)
            if self._latest is not None and self._latest[1].has_played:
                names[self._latest[0]] = None
            return list(names)

    @property
    def kernel(self) -> Kernel | None:
        """The library's kernel; None until it is given or the first task has found it."""
        with self._lock:
            return self._kernel_of(self._earlier) or self._kernel_of(self._memory())

    @property
    def num_timesteps(self) -> int:
        """Every step taken on any task, probes and trials included."""
        with self._lock:
            steps = {name: task.num_timesteps for name, task in self._earlier_tasks.items()}
            if self._latest is not None:
                steps[self._latest[0]] = self._latest[1].num_timesteps
            return self._other_timesteps + sum(steps.values())

    @property
    def history(self) -> History:
        """The episodes of the task that `learn` was last given."""
        with self._lock:
            return History() if self._latest is None else self._latest[1].history

    def _name(self, task: object) -> TaskName:
        return name_for(task, self.tasks)

    @property
    def _earlier_tasks(self) -> dict[TaskName, Task]:
        return self._earlier.tasks if self._earlier else {}

    def _kernel_of(
        self, memory: Memory | None, apart_from: TaskName | None = None
    ) -> Kernel | None:
        return self._given_kernel or (memory.kernel(apart_from) if memory else None)

    def _require_idle(self) -> None:
        if self._learning:
            raise RuntimeError("the learner cannot be changed from inside its own learn")

    def _require_spaces_of(self, env: Env) -> None:
        if (memory := self._earlier or self._memory()) is not None:
            memory.interface.require_same(Interface(env), "env")
        elif Interface(env).actions.count:
            raise ValueError(f"LifelongPG needs continuous actions, not env's {env.action_space}")

    def _task_of(self, agent: KernelPG) -> Task:
        if not isinstance(agent, KernelPG):
            raise TypeError(f"agent must be a KernelPG, got {agent!r}")
        with agent._lock:
            if (memory := self._memory()) is not None:
                memory.interface.require_same(agent.interface, "agent")
            if self.kernel not in (None, agent.kernel):
                raise ValueError(f"agent's kernel must be the library's, {self.kernel}")
            states, returns = agent.recent_states()
            if not len(states):
                raise ValueError("agent has no recent episode that finished; train it first")
            return Task(
                summarise(agent.learner.policy, states, None, self.settings.task_states),
                agent.interface,
                agent.noise,
                agent.learner.progress,
                float(returns.mean()),
                agent.num_timesteps,
                agent.num_segments,
                model=None,
            )

    def _agent_for(self, name: TaskName, env: Env) -> TaskAgent:
        """The latest agent if it is this task's. Otherwise its turn ends, and a new one begins."""
        if self._latest is not None and name == self._latest[0]:
            self._latest[1].set_env(env)
            return self._latest[1]
        self._require_spaces_of(env)
        memory = self._memory()
        kernel = self._kernel_of(memory, apart_from=name)
        if (agent := self._open.get(name)) is not None:
            agent.set_env(env)
        else:
            known = memory.tasks.get(name) if memory else None
            probe = not known and bool(memory and memory.models)
            seed = derive_seed(self.seed, Stream.TASK, [*self.tasks, name].index(name))
            agent = TaskAgent(env, known, kernel, self.settings, probe=probe, seed=seed)
        with uninterrupted():
            if kernel is not None:
                agent.learner.fix_kernel(kernel)
            self._open.pop(name, None)
            self._commit(memory)
            self._latest, self._turn_began = (name, agent), agent.num_timesteps
        return agent

    def _suggest_starts(self, probe: _core.Buffer) -> tuple[list[_core.KernelFunction], float]:
        assert self._earlier is not None
        if self._given_kernel is None:
            require_known_scale([*self._earlier.models.values()], probe, self.settings.scale_limit)
        return self._earlier.suggest_starts(probe)

    def _memory(self) -> Memory | None:
        """Of all tasks, the latest as far as it has got."""
        if self._latest is None or not self._latest[1].has_played:
            return self._earlier
        name, agent = self._latest
        if self._folded is None or self._folded[0] != agent.num_timesteps:
            task = agent.as_task(self._earlier_tasks.get(name))
            memory = self._with_task(self._earlier, name, task)
            self._folded = agent.num_timesteps, memory
        return self._folded[1]

    def _memory_with_tasks(self) -> Memory:
        if (memory := self._memory()) is None:
            raise ValueError("the library has no tasks yet; call learn first")
        return memory

    def _with_task(self, memory: Memory | None, name: TaskName, task: Task) -> Memory:
        if memory is None:
            library = empty_library(task, self.settings)
            memory = Memory(self.settings, library, {}, derive_seed(self.seed, Stream.LIBRARY, 0))
        return memory.presented(name, task)

    @uninterrupted()
    def _commit(self, memory: Memory | None) -> None:
        """Ends the latest agent's turn. `memory` holds what it has learned."""
        if self._latest is not None:
            name, agent = self._latest
            if not agent.has_played:
                self._other_timesteps += agent.num_timesteps - self._turn_began
            elif (
                agent.num_timesteps - self._turn_began < self.settings.stage_steps
                or agent.learner.awaits_first_race
            ):
                self._open[name] = agent
                if len(self._open) > self.settings.open_tasks:
                    del self._open[next(iter(self._open))]
        self._earlier, self._latest, self._folded = memory, None, None


LifelongPG.register(LifelongDyna)
