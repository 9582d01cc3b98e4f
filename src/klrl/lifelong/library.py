"""What `LifelongPG` asks of a library."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self

from klrl._checks import Array
from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.dyna.agent import GPDyna
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.kernels import Kernel
from klrl.parts.task_names import TaskName


class Library(Protocol):
    """What some tasks share. It also makes the agents that train them.

    An update returns a new library, so a failure loses nothing. A turn is an unbroken run of
    `learn` calls on one task. Every `seed` is the stream's.
    """

    @property
    def agent(self) -> type[KernelPG | GPDyna]: ...

    @property
    def codes_policies(self) -> bool:
        """Whether it computes policies from the atoms, so that adding a task changes them."""

    @property
    def settings(self) -> Any: ...

    @property
    def tasks(self) -> Mapping[TaskName, Any]:
        """A record of each task, which includes its `interface` and `num_timesteps`."""

    @property
    def kernel(self) -> Kernel | None: ...

    @property
    def codes(self) -> dict[TaskName, Array]: ...

    @property
    def nbytes(self) -> int: ...

    def begin_turn(self, name: TaskName, env: Env, seed: int) -> tuple[Self, Any]:
        """The library that a task starts from, and the agent that will train it."""

    def training(self, name: TaskName, agent: Any) -> AbstractContextManager[None]:
        """Give the agent access to the library while it learns."""

    def can_add(self, agent: Any) -> bool:
        """Whether the agent has enough experience for `with_agent`."""

    def with_agent(self, name: TaskName, agent: Any, seed: int) -> Self:
        """The library with what the agent has learned so far."""

    def end_turn(self, latest: tuple[TaskName, Any] | None, steps: int) -> Self:
        """The library after a turn of `steps` steps. `latest` is the task that it added, if any."""

    def rehearsal(self, seed: int) -> Iterator[Self]:
        """One pass over all tasks. It yields the library wherever the pass may be interrupted."""

    def policy(self, name: TaskName, seed: int) -> KernelPolicy: ...

    def export(self, policy_of: Callable[[TaskName], KernelPolicy]) -> Any:
        """Only what acting needs. `policy_of` is `LifelongPG.policy`."""
