"""Lifelong policy gradient: a stream of tasks that share a library of skills."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from klrl import _core
from klrl._checks import Array, Seed, as_count, as_real, as_seed
from klrl._interrupts import uninterrupted
from klrl._state import Model
from klrl.agents.base import Callback, History, as_callbacks, asked_to_stop
from klrl.agents.kernel_pg import KernelPG
from klrl.agents.policy import KernelPolicy
from klrl.envs.adapter import Env, Interface, as_env
from klrl.kernels import Kernel, as_kernel, kernel_from_state
from klrl.lifelong.identification import identify
from klrl.lifelong.kernel_choice import choose_kernel
from klrl.lifelong.library import LibraryRule
from klrl.lifelong.skills import Skill, SkillSet, TaskName, require_known
from klrl.lifelong.task import Task
from klrl.lifelong.task_agent import TaskAgent
from klrl.lifelong.starts import Start, mixed_start

_TASK_STREAM, _PRESENTATION_STREAM, _ORDER_STREAM, _SELECTION_STREAM = range(4)


class LifelongPG(Model):
    """Learns tasks with `Box` actions one after another, each policy being Ls + a residual.

    n_atoms: K, the number of functions in the library L.
    kernel: shared by all tasks. By default it is the one that the first task ends with.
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

    _saved = (
        "seed",
        "_rule",
        "_given_kernel",
        "_residual_tolerance",
        "_interface",
        "_tasks",
        "_library",
        "_presentations",
        "_unattached_timesteps",
        "_active",
        "_agent",
        "_library_before",
        "_stale",
    )
    _learning = False

    def __init__(
        self,
        n_atoms: int = 10,
        *,
        kernel: Kernel | None = None,
        update: str = "closed-form",
        init: str = "tasks",
        sparsity: float = 1e-5,
        regularization: float = 1e-7,
        max_size: int = 200,
        pool_tolerance: float = 1e-3,
        residual_tolerance: float | None = 0.25,
        rng: Seed = None,
    ) -> None:
        self.seed = as_seed(rng)
        self._rule = LibraryRule(
            n_atoms, update, init, sparsity, regularization, max_size, pool_tolerance
        )
        self._given_kernel = None if kernel is None else as_kernel(kernel)
        self._residual_tolerance = (
            None
            if residual_tolerance is None
            else as_real(residual_tolerance, "residual_tolerance", positive=True)
        )
        self._interface: Interface | None = None
        self._tasks: dict[TaskName, Task] = {}
        self._library: _core.SkillLibrary | None = None
        self._presentations = 0
        self._unattached_timesteps = 0  # on choosing the kernel, or on a task that never got going
        # The latest task keeps its agent, and the library as it was before it. Training it further
        # then gives the same result as never having stopped.
        self._active: TaskName | None = None
        self._agent: TaskAgent | None = None
        self._library_before: _core.SkillLibrary | None = None
        self._stale = False  # the agent has learned what the library has not yet seen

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
            agent = self._activate(self._name(task), checked)
            agent.adviser = self._suggest_start
            relay = [lambda _: not asked_to_stop(callbacks, self)] if callbacks else []
            try:
                self._learning = self._stale = True
                agent.learn(budget, relay, progress_bar=progress_bar)
            finally:
                self._learning = False
                agent.env = None
                del agent.adviser
            self._settle()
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
                seed=self._seed_for(_SELECTION_STREAM, self._unattached_timesteps),
            )
            self._unattached_timesteps += steps
        return self

    def add(self, agent: KernelPG, task: TaskName | None = None) -> Self:
        """Fold in a task that `agent` has learned by itself, with the library's kernel."""
        with self._lock:
            self._require_idle()
            name = self._name(task)
            if name in self.tasks:
                raise ValueError(f"task {name!r} already exists")
            remembered = self._task_of(agent)
            interface = self._interface or agent._interface
            self._retire_active()
            library = self._presented(self._library, name, remembered)
            with uninterrupted():
                self._interface, self._library, self._tasks[name] = interface, library, remembered
                self._presentations += 1
        return self

    def rehearse(self, passes: int = 1) -> Self:
        """Present every task to the library again, in random order. It takes no steps."""
        count = as_count(passes, "passes", minimum=0)
        with self._lock:
            self._require_idle()
            self._retire_active()
            names = list(self._tasks)
            for _ in range(count):
                rng = np.random.default_rng(self._seed_for(_ORDER_STREAM, self._presentations))
                for name in (names[index] for index in rng.permutation(len(names))):
                    library = self._presented(self._library, name, self._tasks[name], new=False)
                    self._library, self._presentations = library, self._presentations + 1
        return self

    def policy(self, task: TaskName) -> KernelPolicy:
        """The task's policy in today's library; inside a callback, the one being trained."""
        with self._lock:
            if self._learning and self._agent is not None and task == self._active:
                return self._agent.policy
            return self.export([task]).policy(task)

    def export(self, tasks: Sequence[TaskName] | None = None) -> SkillSet:
        """Only what acting needs, for all tasks or some: a much smaller model that cannot learn."""
        with self._lock:
            library = self._settled_library()
            for name in tasks or ():
                require_known(name, list(self._tasks))
            return self._skill_set(library, self._tasks if tasks is None else tasks)

    def reconstruct(self, agent: KernelPG) -> KernelPolicy:
        """The nearest policy Ls to `agent`'s, with no residual. The library does not change."""
        with self._lock:
            library = self._settled_library()
            skill = Skill(library, self._task_of(agent), None)
            return SkillSet(library, {0: skill}, agent._interface, self.seed).policy(0)

    def objective(self) -> float:
        """The paper's equation 8 over all tasks, with actions scaled to unit size."""
        with self._lock:
            library = self._settled_library()
            return library.objective([task.summary for task in self._tasks.values()])

    @property
    def tasks(self) -> list[TaskName]:
        """The tasks' names, in order of arrival."""
        with self._lock:
            self._settle()
            arriving = self._learning and self._active not in self._tasks
            return [*self._tasks, *([self._active] if arriving and self._active is not None else [])]

    @property
    def kernel(self) -> Kernel | None:
        """The library's kernel; None until it is given or the first task has found it."""
        with self._lock:
            self._settle()
            if self._library is None:
                return self._given_kernel
            return kernel_from_state(self._library.kernel.state())

    @property
    def num_timesteps(self) -> int:
        """Every step taken on any task, probes and trials included."""
        with self._lock:
            steps = {name: task.num_timesteps for name, task in self._tasks.items()}
            if self._active is not None and self._agent is not None:
                steps[self._active] = self._agent.num_timesteps
            return self._unattached_timesteps + sum(steps.values())

    @property
    def history(self) -> History:
        """The episodes of the task that `learn` was last given."""
        return History() if self._agent is None else self._agent.history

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

    def _task_of(self, agent: KernelPG) -> Task:
        if not isinstance(agent, KernelPG):
            raise TypeError(f"agent must be a KernelPG, got {agent!r}")
        with agent._lock:
            (self._interface or agent._interface).require_same(agent._interface, "agent")
            if self.kernel not in (None, agent.kernel):
                raise ValueError(f"agent's kernel must be the library's, {self.kernel}")
            if not len(agent.recent_states()[0]):
                raise ValueError("agent has not finished an episode yet")
            return Task(agent, None)

    def _require_spaces_of(self, env: Env) -> None:
        if self._interface is not None:
            self._interface.require_match(env)
        elif Interface(env).actions.count:
            raise ValueError(f"LifelongPG needs continuous actions, and env's are {env.action_space}")

    def _require_idle(self) -> None:
        if self._learning:
            raise RuntimeError("the learner cannot be changed from inside its own learn")

    def _seed_for(self, stream: int, number: int) -> int:
        return _core.derive_seed(_core.derive_seed(self.seed, stream), number)

    def _activate(self, name: TaskName, env: Env) -> TaskAgent:
        if self._agent is not None and name == self._active:
            self._agent.set_env(env)
            return self._agent
        self._require_spaces_of(env)
        self._settle()
        agent = self._new_agent(name, env)
        self._retire_active()
        with uninterrupted():
            self._active, self._agent, self._library_before = name, agent, self._library
            self._interface = self._interface or agent._interface
        return agent

    def _new_agent(self, name: TaskName, env: Env) -> TaskAgent:
        number = [*self._tasks, name].index(name)
        seed = self._seed_for(_TASK_STREAM, number)
        if (known := self._tasks.get(name)) is None:
            probe = any(task.model is not None for task in self._tasks.values())
            return TaskAgent(env, kernel=self.kernel, initial_policy=None, probe=probe, seed=seed)
        assert self._interface is not None
        learned = KernelPolicy(known.summary.policy, self._interface, known.noise, seed)
        agent = TaskAgent(env, kernel=None, initial_policy=learned, probe=False, seed=seed)
        agent.num_timesteps, agent.num_episodes = known.num_timesteps, known.num_episodes
        return agent

    def _retire_active(self) -> None:
        self._settle()
        with uninterrupted():
            if self._agent is not None and self._active not in self._tasks:
                self._unattached_timesteps += self._agent.num_timesteps
            self._presentations += self._active is not None
            self._active = self._agent = self._library_before = None

    def _settle(self) -> None:
        """Folds the latest task into the library as it was before that task."""
        if not self._stale or self._learning or self._agent is None or self._active is None:
            return
        if not len(self._agent.recent_states()[0]):
            return
        task = Task(self._agent, _core.DynamicsModel(self._agent.transitions))
        library = self._presented(self._library_before, self._active, task)
        with uninterrupted():
            self._library, self._tasks[self._active], self._stale = library, task, False

    def _settled_library(self) -> _core.SkillLibrary:
        self._settle()
        if self._library is None:
            raise ValueError("the library has no tasks yet; call learn first")
        return self._library

    def _presented(
        self, before: _core.SkillLibrary | None, name: TaskName, task: Task, *, new: bool = True
    ) -> _core.SkillLibrary:
        others = [other for other_name, other in self._tasks.items() if other_name != name]
        seed = self._seed_for(_PRESENTATION_STREAM, self._presentations)
        return self._rule.present(before or self._rule.start(task), task, others, seed, new=new)

    def _suggest_start(self, probe: _core.Transitions) -> Start:
        assert self._library_before is not None and self._interface is not None
        models = {
            name: task.model
            for name, task in self._tasks.items()
            if task.model is not None and name != self._active
        }
        actions = self._interface.actions
        neighbours = identify(models, probe, _core.action_centre(actions.low, actions.high))
        skills = self._skill_set(self._library_before, [each.task for each in neighbours])
        return mixed_start(neighbours, skills, self._tasks)

    def _skill_set(self, library: _core.SkillLibrary, names: Iterable[TaskName]) -> SkillSet:
        assert self._interface is not None
        skills = {
            name: Skill(library, self._tasks[name], self._residual_tolerance) for name in names
        }
        return SkillSet(library, skills, self._interface, self.seed)
