"""Lifelong learning with models: a stream of tasks whose dynamics and rewards share a library."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from klrl._checks import Array, Seed, as_count, as_seed
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import Model, entries
from klrl.agents.base import Callback, as_callbacks, asked_to_stop
from klrl.agents.dyna.agent import GPDyna
from klrl.agents.history import History
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env, Interface, as_env
from klrl.kernels import Kernel, Matern, as_kernel
from klrl.lifelong.models.folding import with_task
from klrl.lifelong.models.library import ModelLibrary
from klrl.lifelong.models.rehearsal import rehearsed
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import size_of
from klrl.lifelong.models.task_agent import TaskDyna
from klrl.lifelong.skills import require_known
from klrl.lifelong.task import TaskName, name_for

_LEAST_STEPS = 20  # for a task to join the library


class LifelongDyna(Model, saved_as="LifelongDyna"):
    """Learns tasks one after another with `GPDyna`. `LifelongPG(agent=GPDyna)` makes one.

    It is Mowakeaa, Kim and Emge's library of coded kernel functions, applied to the tasks' models.

    A new task's first steps give its code, and so a model of it. Its policy starts from its
    code's or a neighbour's, whichever does best in that model, and improves there.

    - `n_atoms`: K, the number of ways in which the library's models can differ from their mean.
    - `kernel`: of the policies, as for `GPDyna`.
    - `settings`: a `LifelongDyna.Settings`. Any of them may also be given by name, such as `agent`,
      which is a `GPDyna.Settings`.
    """

    Settings = LifelongDynaSettings
    _saved = entries(
        "seed",
        "settings",
        "kernel",
        earlier="_earlier",
        latest="_latest",
        turns="_turns",
        other_timesteps="_other_timesteps",
    )
    _learning = False
    _folded: tuple[int, ModelLibrary] | None = None  # with the latest task, at that many steps

    def __init__(
        self,
        n_atoms: int | None = None,
        *,
        kernel: Kernel | None = None,
        settings: LifelongDynaSettings | None = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        self.seed = as_seed(rng)
        atoms = {} if n_atoms is None else {"n_atoms": n_atoms}
        self.settings = LifelongDynaSettings.of(settings, changes | atoms)
        self.kernel = Matern(nu=1.5) if kernel is None else as_kernel(kernel)
        # The latest task keeps its agent, apart from the library of those before it. Training it
        # further then gives the same result as never having stopped.
        self._earlier: ModelLibrary | None = None
        self._latest: tuple[TaskName, GPDyna] | None = None
        self._turns = 0  # of tasks and of rehearsal, which number their seeds
        self._other_timesteps = 0  # of turns too short to keep

    def learn(
        self,
        env: Env | str,
        total_timesteps: int,
        task: TaskName | None = None,
        *,
        callback: Callback | Sequence[Callback] | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Spend `total_timesteps` on a task, which then joins the library.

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
            relay = [lambda _: not asked_to_stop(callbacks, self)] if callbacks else []
            try:
                self._learning = True
                agent.learn(budget, relay, progress_bar=progress_bar)
            finally:
                self._learning, agent.env = False, None
        return self

    def rehearse(self, passes: int = 1) -> Self:
        """Improve every task's policy in its model. It takes no steps, and seconds a task."""
        count = as_count(passes, "passes", minimum=0)
        with self._lock:
            self._require_idle()
            for _ in range(count * len(self._library_with_tasks().tasks)):
                self._commit(self._rehearsed(self._library_with_tasks(), 0))
        return self

    def policy(self, task: TaskName) -> KernelPolicy:
        """The task's policy in today's library, or its agent's if it is the latest."""
        with self._lock:
            if self._latest and task == self._latest[0]:
                return self._latest[1].policy
            require_known(task, self.tasks)
            assert self._earlier is not None
            known, memory = self._earlier.tasks[task], self._earlier.memory
            taps = memory if memory.size else None
            return KernelPolicy(known.policy, known.interface, known.noise, self.seed, taps)

    def export(self) -> "PolicySet":
        """Only what acting needs: a much smaller model, which cannot learn."""
        with self._lock:
            self._library_with_tasks()
            return PolicySet({name: self.policy(name) for name in self.tasks})

    def resemblance(self, task: TaskName) -> dict[TaskName, float]:
        """How well each other task's model predicts this one's steps, as shares, greatest first."""
        with self._lock:
            require_known(task, self.tasks)
            library = self._library_with_tasks()
            return library.resemblance(library.coded(library.tasks[task].steps), apart_from=task)

    @property
    def codes(self) -> dict[TaskName, Array]:
        """Each task's code. The atoms are in order of how much the tasks differ along them."""
        with self._lock:
            library = self._library()
            return dict(zip(library.tasks, library.codes.copy(), strict=True)) if library else {}

    @property
    def nbytes(self) -> int:
        """Of the atoms, and of every task's code, steps and policy."""
        with self._lock:
            return library.nbytes if (library := self._library()) else 0

    @property
    def tasks(self) -> list[TaskName]:
        """The names of the tasks, in order of arrival."""
        with self._lock:
            names = dict.fromkeys(self._earlier.tasks if self._earlier else ())
            return list(
                names | ({self._latest[0]: None} if self._latest and self._has_played else {})
            )

    @property
    def num_timesteps(self) -> int:
        """Every step taken on any task."""
        with self._lock:
            tasks = self._earlier.tasks if self._earlier else {}
            steps = {name: task.num_timesteps for name, task in tasks.items()}
            steps |= {self._latest[0]: self._latest[1].num_timesteps} if self._latest else {}
            return self._other_timesteps + sum(steps.values())

    @property
    def history(self) -> History:
        """The episodes and updates of the latest task's turn."""
        with self._lock:
            return self._latest[1].history if self._latest else History()

    @property
    def _has_played(self) -> bool:
        return self._latest is not None and self._latest[1].learner.buffer.size >= _LEAST_STEPS

    def _name(self, task: object) -> TaskName:
        return name_for(task, self.tasks)

    def _require_idle(self) -> None:
        if self._learning:
            raise RuntimeError("the learner cannot be changed from inside its own learn")

    def _require_spaces_of(self, env: Env) -> None:
        if holder := self._earlier or (
            self._latest[1] if self._latest and self._has_played else None
        ):
            holder.interface.require_same(Interface(env), "env")

    def _agent_for(self, name: TaskName, env: Env) -> GPDyna:
        if self._latest and name == self._latest[0]:
            agent = self._latest[1]
            agent.set_env(env)
        else:
            self._require_spaces_of(env)
            seed = derive_seed(self.seed, Stream.TASK, self._turns)
            agent = GPDyna(env, kernel=self.kernel, settings=self.settings.agent, rng=seed)
            if library := self._library():
                for number in range(self.settings.rehearsals * (len(library.tasks) > 1)):
                    library = self._rehearsed(library, number)
                if known := library.tasks.get(name):
                    known.interface.require_match(env)
                    agent.num_timesteps, agent.num_segments = (
                        known.num_timesteps,
                        known.num_segments,
                    )
                agent.learner = TaskDyna(library, known, self.kernel, seed)
            with uninterrupted():
                self._commit(library)
                self._latest = name, agent
        if isinstance(agent.learner, TaskDyna) and self._earlier:
            agent.learner.library, agent.learner.known = (
                self._earlier,
                self._earlier.tasks.get(name),
            )
        return agent

    def _library(self) -> ModelLibrary | None:
        """Of all tasks, the latest as far as it has got."""
        if not (self._latest and self._has_played):
            return self._earlier
        name, agent = self._latest
        if self._folded is None or self._folded[0] != agent.num_timesteps:
            rng = np.random.default_rng(derive_seed(self.seed, Stream.LIBRARY, self._turns))
            self._folded = (
                agent.num_timesteps,
                with_task(self._earlier, name, agent, self.settings, rng),
            )
        return self._folded[1]

    def _library_with_tasks(self) -> ModelLibrary:
        if (library := self._library()) is None:
            raise ValueError("the library has no tasks yet; call learn first")
        return library

    def _rehearsed(self, library: ModelLibrary, number: int) -> ModelLibrary:
        name = min(library.tasks, key=lambda name: library.tasks[name].rehearsed_at)
        seed = derive_seed(self.seed, Stream.DREAMS, self._turns, number)
        return rehearsed(library, name, self.kernel, seed)

    @uninterrupted()
    def _commit(self, library: ModelLibrary | None) -> None:
        """Ends the latest agent's turn. `library` holds what it has learned."""
        if self._latest and not self._has_played:
            self._other_timesteps += self._latest[1].learner.buffer.added
        self._earlier, self._latest, self._folded = library, None, None
        self._turns += 1


class PolicySet(Model, saved_as="PolicySet"):
    """The tasks' policies, and nothing else."""

    _saved = entries(policies="_policies")

    def __init__(self, policies: dict[TaskName, KernelPolicy]) -> None:
        self._policies = policies

    @property
    def tasks(self) -> list[TaskName]:
        """The tasks' names."""
        return list(self._policies)

    @property
    def nbytes(self) -> int:
        """The size of the policies' arrays."""
        return sum(size_of(policy.function) for policy in self._policies.values())

    def policy(self, task: TaskName) -> KernelPolicy:
        """That task's policy."""
        require_known(task, self.tasks)
        return self._policies[task]
