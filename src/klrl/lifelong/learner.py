"""A stream of tasks that are learned one after another, and share a library."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

from klrl._checks import Array, Seed, as_count, as_seed
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import Model, entries
from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.base import Callback, as_callbacks, asked_to_stop
from klrl.agents.dyna.agent import GPDyna
from klrl.agents.dyna.reward import RewardFunction
from klrl.agents.history import History
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env, Interface, SpacesOnly, as_env
from klrl.kernels import Kernel, Matern, as_kernel
from klrl.lifelong.identification import ScaleMismatch
from klrl.lifelong.kernel_choice import choose_kernel
from klrl.lifelong.library import Library
from klrl.lifelong.models.dyna_library import DynaLibrary
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.policy_library import PolicyLibrary
from klrl.lifelong.settings import LifelongPGSettings
from klrl.parts.task_names import TaskName, as_task_name, require_known, unused_name

_Kind = TypeVar("_Kind", PolicyLibrary, DynaLibrary)


class LifelongPG(Model, saved_as="LifelongPG"):
    """Learns tasks one after another. They share a library of policies or of models.

    - `n_atoms`: K, the number of functions that the tasks share.
    - `agent`: `KernelPG` (the default) or its settings, for a library of policies. `GPDyna` or its
      settings, for a library of models, which needs far fewer steps and allows discrete actions.
    - `kernel`: the kernel of all the tasks' policies. By default, a library of policies fits it to
      the states that the first task explores, and a library of models uses Matérn 3/2.
    - `settings`: a `LifelongPG.Settings` for a library of policies, or a `LifelongDyna.Settings`
      for a library of models. Any setting may also be given by name, such as `max_size`.
    """

    Settings: type[LifelongPGSettings | LifelongDynaSettings] = LifelongPGSettings
    _saved = entries(
        "seed",
        library="_earlier",
        latest="_latest",
        turn_began="_turn_began",
        other_timesteps="_other_timesteps",
    )
    _learning = False
    _folded: tuple[int, Library] | None = None  # The latest agent's steps, and `library` then.

    def __init__(
        self,
        n_atoms: int | None = None,
        *,
        agent: Any = None,
        kernel: Kernel | None = None,
        settings: Any = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        self.seed = as_seed(rng)
        if n_atoms is not None:
            changes["n_atoms"] = n_atoms
        shares_models = self._shares_models(agent, settings)
        if agent not in (None, GPDyna if shares_models else KernelPG):
            changes["agent"] = agent
        kernel = None if kernel is None else as_kernel(kernel)
        # The latest task keeps its agent, and is not in the library of the earlier ones. Training
        # it further therefore gives the same result as never having stopped.
        self._earlier: Library
        if shares_models:
            settings = LifelongDynaSettings.of(settings, changes)
            self._earlier = DynaLibrary(settings, kernel or Matern(nu=1.5))
        else:
            settings = LifelongPGSettings.of(settings, changes)
            seed = derive_seed(self.seed, Stream.LIBRARY, 0)
            self._earlier = PolicyLibrary(settings, kernel, seed)
        self._latest: tuple[TaskName, Any] | None = None
        self._turn_began = 0  # The latest agent's count of steps when its turn began.
        self._other_timesteps = 0  # Spent on choosing the kernel, or in turns too short to keep.

    @classmethod
    def from_library(cls, library: Library, *, rng: Seed = None) -> Self:
        """A learner that continues from a copy of another's `library`, with its own seed."""
        learner = cls(rng=rng)
        learner._end_turn(copy.deepcopy(library))
        return learner

    def learn(
        self,
        env: Env | str,
        total_timesteps: int,
        task: TaskName | None = None,
        *,
        callback: Callback | Sequence[Callback] | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Train on a task for `total_timesteps`, and add it.

        A new task starts from the library, and a known name is trained further. Unnamed tasks are
        called "task-0", "task-1" and so on. `callback(learner)` runs after each episode, and stops
        the run by returning False.
        """
        checked = as_env(env)
        budget = as_count(total_timesteps, "total_timesteps")
        callbacks = as_callbacks(callback)
        with self.lock:
            self._require_idle()
            name = self._name(task)
            agent = self._agent_for(name, checked)
            relay = [lambda _: not asked_to_stop(callbacks, self)] if callbacks else []
            try:
                self._learning = True
                with self._earlier.training(name, agent):
                    agent.learn(budget, relay, progress_bar=progress_bar)
            except ScaleMismatch:
                self._other_timesteps += agent.num_timesteps
                self._latest = None
                raise
            finally:
                self._learning, self._folded, agent.env = False, None, None
        return self

    def rehearse(self, passes: int = 1) -> Self:
        """Revisit every task without taking any steps.

        A library of policies updates its atoms with each task again, in random order. A library of
        models improves each task's policy in its model, which takes seconds for each.
        """
        count = as_count(passes, "passes", minimum=0)
        with self.lock:
            self._require_idle()
            for _ in range(count):
                self._require_tasks()
                for library in self.library.rehearsal(self.seed):
                    self._end_turn(library)
        return self

    def policy(self, task: TaskName) -> KernelPolicy:
        """The task's current policy. Inside a callback, it is the one that is being trained."""
        with self.lock:
            is_coded = self._earlier.codes_policies
            if self._latest and task == self._latest[0] and (self._learning or not is_coded):
                policy: KernelPolicy = self._latest[1].policy
                return policy
            self._require_tasks()
            require_known(task, self.tasks)
            return (self.library if is_coded else self._earlier).policy(task, self.seed)

    def export(self) -> Any:
        """Only what acting needs: a `SkillSet`, or for a library of models a `PolicySet`."""
        with self.lock:
            self._require_tasks()
            return self.library.export(self.policy)

    def require_spaces_of(self, env: Env) -> None:
        """Raise ValueError if `env`'s spaces rule it out as a further task."""
        with self.lock:
            if known := [*self._records(self._latest_to_add()).values()]:
                known[0].interface.require_same(Interface(env), "env")
        if self.agent is KernelPG and Interface(env).actions.count:
            raise ValueError(f"LifelongPG needs continuous actions, not env's {env.action_space}")

    def select_kernel(
        self,
        envs: Sequence[Env | str],
        timesteps_per_score: int = 5000,
        *,
        n_particles: int = 8,
        generations: int = 4,
        n_jobs: int | None = None,
    ) -> Self:
        """Choose the length scales of an empty library of policies, by SMC on a few tasks' returns.

        Each candidate trains for `timesteps_per_score` on each of `envs`, and all of that counts
        in `num_timesteps`. The search is around the given kernel, if there is one.
        """
        if not isinstance(envs, Sequence) or isinstance(envs, str) or not envs:
            raise TypeError(f"envs must be a list of one or more environments, got {envs!r}")
        with self.lock:
            library = self._library_as(PolicyLibrary, "select_kernel")
            if library.tasks:
                raise ValueError("the kernel is fixed once the library has tasks")
            kernel, steps = choose_kernel(
                library.given_kernel,
                [as_env(env) for env in envs],
                steps=as_count(timesteps_per_score, "timesteps_per_score"),
                n_particles=n_particles,
                generations=as_count(generations, "generations"),
                n_jobs=n_jobs,
                seed=derive_seed(self.seed, Stream.SELECTION, self._other_timesteps),
                settings=library.settings.agent,
            )
            self._earlier = PolicyLibrary(library.settings, kernel, library.seed)
            self._other_timesteps += steps
        return self

    def make_agent(
        self,
        env: Env | str | None = None,
        *,
        task: TaskName | None = None,
        baseline: Callable[[Any], Any] | None = None,
        reward: RewardFunction | None = None,
        rng: Seed = None,
    ) -> GPDyna:
        """A `GPDyna` that starts from a library of models, for a log, your loop or a baseline.

        It goes on from what the library holds of `task`, if that is known. With no `env` it has the
        tasks' spaces. The library learns nothing from it until you `add` it.
        """
        name = None if task is None else as_task_name(task)
        with self.lock:
            library = self._library_as(DynaLibrary, "make_agent")
            if env is not None:
                self.require_spaces_of(checked := as_env(env))
            elif library.models:
                spaces = library.models.interface
                checked = SpacesOnly(spaces.observations.space, spaces.actions.space)
            else:
                raise ValueError(
                    "the library has no tasks yet, so give env, or use GPDyna.from_spaces"
                )
            seed = derive_seed(self.seed, Stream.TASK, library.turns + 1) if rng is None else rng
            agent = library.make_agent(name, checked, baseline=baseline, reward=reward, rng=seed)
        if env is None:
            agent.env = None
        return agent

    def add(self, agent: KernelPG | GPDyna, task: TaskName | None = None) -> Self:
        """Add a task that `agent` has learned. For a library of policies it needs that kernel."""
        with self.lock:
            self._require_idle()
            library, name = self.library, self._name(task)
            if isinstance(library, DynaLibrary):
                self._end_turn(library.with_added(name, cast("GPDyna", agent), self.seed))
                return self
            library = self._library_as(PolicyLibrary, "add")
            if name in library.tasks:
                raise ValueError(f"task {name!r} already exists")
            self._end_turn(library.with_task(name, library.task_of(cast("KernelPG", agent))))
        return self

    def reconstruct(self, agent: KernelPG) -> KernelPolicy:
        """The policy Ls of a library of policies that is nearest to `agent`'s, with no residual."""
        with self.lock:
            self._require_tasks()
            return self._library_as(PolicyLibrary, "reconstruct").reconstruct(agent, self.seed)

    def objective(self) -> float:
        """The loss of a library of policies: the paper's equation 8, for actions of unit size."""
        with self.lock:
            self._require_tasks()
            return self._library_as(PolicyLibrary, "objective").objective()

    def resemblance(self, task: TaskName) -> dict[TaskName, float]:
        """For a library of models, how well each other task's model predicts this task's steps.

        The shares sum to 1, and the greatest comes first.
        """
        with self.lock:
            require_known(task, self.tasks)
            return self._library_as(DynaLibrary, "resemblance").resemblance(task)

    @property
    def library(self) -> Library:
        """The library of all tasks, including what the latest one has learned so far."""
        with self.lock:
            if (latest := self._latest_to_add()) is None:
                return self._earlier
            name, agent = latest
            if self._folded is None or self._folded[0] != agent.num_timesteps:
                self._folded = agent.num_timesteps, self._earlier.with_agent(name, agent, self.seed)
            return self._folded[1]

    @property
    def agent(self) -> type[KernelPG | GPDyna]:
        """The algorithm that trains each task: `KernelPG` or `GPDyna`."""
        return self._earlier.agent

    @property
    def latest_agent(self) -> Any:
        """The agent of the latest task, or None if its turn has ended. It is only for reading."""
        with self.lock:
            return self._latest[1] if self._latest else None

    @property
    def settings(self) -> Any:
        """The library's settings, which include those of each task's agent."""
        return self._earlier.settings

    @property
    def tasks(self) -> list[TaskName]:
        """The names of the tasks, in order of arrival."""
        with self.lock:
            return list(self._records(self._latest_to_add()))

    @property
    def kernel(self) -> Kernel | None:
        """The policies' kernel. A library of policies has none until it is given or fitted."""
        with self.lock:
            return self._earlier.kernel or self.library.kernel

    @property
    def codes(self) -> dict[TaskName, Array]:
        """Each task's sparse code: its weights on the atoms."""
        return self.library.codes

    @property
    def nbytes(self) -> int:
        """The size of the atoms, and of the states and the policy that are stored for each task."""
        return self.library.nbytes

    @property
    def num_timesteps(self) -> int:
        """Every step taken on any task, probes and trials included."""
        with self.lock:
            steps: list[int] = [each.num_timesteps for each in self._records(self._latest).values()]
            return self._other_timesteps + sum(steps)

    @property
    def history(self) -> History:
        """The episodes and updates of the latest task's agent."""
        return agent.history if (agent := self.latest_agent) else History()

    def _shares_models(self, agent: Any, settings: Any) -> bool:
        return (
            agent is GPDyna
            or isinstance(agent, GPDyna.Settings)
            or isinstance(settings, LifelongDynaSettings)
            or self.Settings is LifelongDynaSettings
        )

    def _name(self, task: object) -> TaskName:
        return unused_name(self.tasks) if task is None else as_task_name(task)

    def _require_idle(self) -> None:
        if self._learning:
            raise RuntimeError("the learner cannot be changed from inside its own learn")

    def _require_tasks(self) -> None:
        if not self.tasks:
            raise ValueError("the library has no tasks yet; call learn first")

    def _library_as(self, kind: type[_Kind], call: str) -> _Kind:
        if not isinstance(library := self.library, kind):
            raise TypeError(f"{call} needs a LifelongPG with agent={kind.agent.__name__}")
        return library

    def _latest_to_add(self) -> tuple[TaskName, Any] | None:
        """The latest task's name and agent, if that has enough experience to join the library."""
        return self._latest if self._latest and self._earlier.can_add(self._latest[1]) else None

    def _records(self, latest: tuple[TaskName, Any] | None) -> dict[TaskName, Any]:
        """The earlier tasks' records, with an agent standing in for the `latest` task's."""
        return dict([*self._earlier.tasks.items(), *filter(None, [latest])])

    def _agent_for(self, name: TaskName, env: Env) -> Any:
        """The latest agent if it is this task's. Otherwise its turn ends, and a new one begins."""
        if self._latest and name == self._latest[0]:
            self._latest[1].set_env(env)
            return self._latest[1]
        self.require_spaces_of(env)
        library, agent = self.library.begin_turn(name, env, self.seed)
        with uninterrupted():
            self._end_turn(library)
            self._latest, self._turn_began = (name, agent), agent.num_timesteps
        return agent

    @uninterrupted()
    def _end_turn(self, library: Library) -> None:
        """Replace the latest agent by `library`, which holds what that agent has learned."""
        steps = self._latest[1].num_timesteps - self._turn_began if self._latest else 0
        if (added := self._latest_to_add()) is None:
            self._other_timesteps += steps
        self._earlier, self._latest, self._folded = library.end_turn(added, steps), None, None


class LifelongDyna(LifelongPG):
    """Short for `LifelongPG(agent=GPDyna)`. Its `Settings` are those of a library of models."""

    Settings = LifelongDynaSettings
