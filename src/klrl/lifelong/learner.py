"""Lifelong policy gradient: a stream of tasks that share a library of skills."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Seed, as_count, as_seed
from klrl._interrupts import uninterrupted
from klrl._state import Model, entries
from klrl.agents.base import Callback, History, as_callbacks, asked_to_stop
from klrl.agents.kernel_pg import KernelPG
from klrl.agents.policy import KernelPolicy
from klrl.envs.adapter import Env, Interface, as_env
from klrl.kernels import Kernel, as_kernel
from klrl.lifelong.kernel_choice import choose_kernel
from klrl.lifelong.library import LibraryRule
from klrl.lifelong.memory import Memory
from klrl.lifelong.skills import Skill, SkillSet, TaskName
from klrl.lifelong.starts import Start
from klrl.lifelong.task import Task
from klrl.lifelong.task_agent import TaskAgent

_TASK_STREAM, _LIBRARY_STREAM, _SELECTION_STREAM = range(3)


class LifelongPG(Model, saved_as="LifelongPG"):
    """Learns tasks with `Box` actions one after another, each policy being Ls + a residual.

    n_atoms: K, the number of functions in the library L.
    kernel: shared by all tasks. By default it spans the states that the first task explores.
    update: "closed-form" refits L to up to 32 remembered tasks; "sgd" is the paper's step;
        "frozen" leaves the atoms as they were initialised.
    init: "tasks" makes the first K policies the first atoms; "random" draws them.
    sparsity, regularization: μ and λ of the paper's equation 8, for actions of unit size.
    max_size, pool_tolerance: KOMP keeps the pool within this many points, and prunes further while
        that changes the library by less than this share of its norm.
    residual_tolerance: how far a task's policy may lie from the one it learned, in root mean
        square and as a share of its exploration noise. None keeps no residuals, as in the paper,
        and then later tasks can ruin earlier ones.
    """

    _saved = entries(
        "seed",
        rule="_rule",
        given_kernel="_given_kernel",
        earlier="_earlier",
        latest="_latest",
        other_timesteps="_other_timesteps",
    )
    _learning = False
    _folded: tuple[int, Memory] | None = None  # `_earlier` with the latest task, at that many steps

    def __init__(
        self,
        n_atoms: int = 10,
        *,
        kernel: Kernel | None = None,
        update: str = "closed-form",
        init: str = "tasks",
        sparsity: float = 1e-5,
        regularization: float = 1e-7,
        max_size: int = 128,
        pool_tolerance: float = 1e-3,
        residual_tolerance: float | None = 0.25,
        rng: Seed = None,
    ) -> None:
        self.seed = as_seed(rng)
        self._rule = LibraryRule(
            n_atoms=n_atoms,
            update=update,
            init=init,
            sparsity=sparsity,
            regularization=regularization,
            max_size=max_size,
            pool_tolerance=pool_tolerance,
            residual_tolerance=residual_tolerance,
        )
        self._given_kernel = None if kernel is None else as_kernel(kernel)
        # The latest task keeps its agent, apart from the memory of those before it. Training it
        # further then gives the same result as never having stopped.
        self._earlier: Memory | None = None
        self._latest: tuple[TaskName, TaskAgent] | None = None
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
            agent.adviser = self._suggest_start
            relay = [lambda _: not asked_to_stop(callbacks, self)] if callbacks else []
            try:
                self._learning = True
                agent.learn(budget, relay, progress_bar=progress_bar)
            finally:
                self._learning, self._folded, agent.env = False, None, None
                del agent.adviser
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
                seed=_core.derive_seed(self.seed, _SELECTION_STREAM, self._other_timesteps),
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
            self._commit(self._with_task(self._memory(), name, learned, agent.interface))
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
            skill = Skill(library, self._task_of(agent), None)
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
            if self._latest is not None and len(self._latest[1].history):
                names[self._latest[0]] = None
            return list(names)

    @property
    def kernel(self) -> Kernel | None:
        """The library's kernel; None until it is given or the first task has found it."""
        with self._lock:
            memory = self._earlier or self._memory()
            return self._given_kernel if memory is None else memory.kernel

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
        if task is None:
            taken = set(self.tasks)
            names = (f"task-{number}" for number in range(len(taken), 2 * len(taken) + 1))
            return next(name for name in names if name not in taken)
        if isinstance(task, str):
            return str(task)
        if isinstance(task, int | np.integer):
            return int(task)
        raise TypeError(f"task must be a string or an integer, got {task!r}")

    @property
    def _earlier_tasks(self) -> dict[TaskName, Task]:
        return self._earlier.tasks if self._earlier else {}

    def _require_idle(self) -> None:
        if self._learning:
            raise RuntimeError("the learner cannot be changed from inside its own learn")

    def _require_spaces_of(self, env: Env) -> None:
        if (memory := self._earlier or self._memory()) is not None:
            memory.interface.require_match(env)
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
            if not len(agent.recent_states()[0]):
                raise ValueError("agent has no recent episode that finished; train it first")
            return Task(agent, None)

    def _agent_for(self, name: TaskName, env: Env) -> TaskAgent:
        if self._latest is not None and name == self._latest[0]:
            self._latest[1].set_env(env)
            return self._latest[1]
        self._require_spaces_of(env)
        memory = self._memory()
        seed = _core.derive_seed(self.seed, _TASK_STREAM, [*self.tasks, name].index(name))
        if memory is not None and name in memory.tasks:
            agent = TaskAgent.resuming(env, memory.tasks[name], seed)
        else:
            probe = memory is not None and bool(memory.models)
            agent = TaskAgent(env, kernel=self.kernel, probe=probe, seed=seed)
        self._commit(memory)
        self._latest = name, agent
        return agent

    def _suggest_start(self, probe: _core.Transitions) -> Start:
        assert self._earlier is not None
        return self._earlier.suggest_start(probe)

    def _memory(self) -> Memory | None:
        """Of all tasks, the latest as far as it has got."""
        if self._latest is None or not len(self._latest[1].history):
            return self._earlier
        name, agent = self._latest
        if self._folded is None or self._folded[0] != agent.num_timesteps:
            task = agent.as_task(self._earlier_tasks.get(name))
            memory = self._with_task(self._earlier, name, task, agent.interface)
            self._folded = agent.num_timesteps, memory
        return self._folded[1]

    def _memory_with_tasks(self) -> Memory:
        if (memory := self._memory()) is None:
            raise ValueError("the library has no tasks yet; call learn first")
        return memory

    def _with_task(
        self, memory: Memory | None, name: TaskName, task: Task, interface: Interface
    ) -> Memory:
        if memory is None:
            seed = _core.derive_seed(self.seed, _LIBRARY_STREAM, 0)
            memory = Memory(self._rule, interface, self._rule.start(task), {}, seed)
        return memory.presented(name, task)

    def _commit(self, memory: Memory | None) -> None:
        """Lets go of the latest agent, whose learning `memory` holds."""
        with uninterrupted():
            if self._latest is not None and not len(self._latest[1].history):
                name, agent = self._latest
                known = self._earlier_tasks.get(name)
                self._other_timesteps += agent.num_timesteps - (known.num_timesteps if known else 0)
            self._earlier, self._latest, self._folded = memory, None, None
