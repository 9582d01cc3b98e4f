"""What `RKRL` asks of a population of agents, and what it offers one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from klrl import _core
from klrl._state import Stateful
from klrl.agents.base import Agent
from klrl.envs.adapter import Env
from klrl.selection.sampler import Sampler


@dataclass
class Log:
    """The core's `EpisodeLog`, in a form that a worker can send back."""

    steps: int
    started: int
    ends: list[int]
    returns: list[float]

    @classmethod
    def take(cls, environment: _core.Environment) -> "Log":
        log = environment.take_log()
        return cls(log.steps, log.started, log.ends, log.returns)


@dataclass(frozen=True)
class Context:
    """One call of `Population.advance`."""

    env: Env
    environment: _core.Environment  # `env`, connected
    steps: int  # start no episode in this process once this many have been taken
    budget: int  # what is left of `learn`'s budget; workers may take up to this many at once
    spent: int  # the agent's steps so far
    n_jobs: int | None
    count: Callable[[Log], None]  # adds a log that the population took to the agent's history

    @property
    def longest_episode(self) -> int:
        return self.environment.time_limit or self.env.get_wrapper_attr("_max_episode_steps")


class Population(Stateful, ABC):
    """Agents of one class that differ in their kernels.

    A subclass is made as `cls(env, seed=, **options)`, with those of `RKRL`'s options that the
    user gave, and hands the ones it does not know to the agent's class.
    """

    agent_class: ClassVar[type[Agent]]
    sampler: Sampler

    @abstractmethod
    def __init__(self, env: Env, *, seed: int, **options: Any) -> None: ...

    @property
    @abstractmethod
    def champion(self) -> Agent:
        """The best agent so far. There is one from the start."""

    @abstractmethod
    def advance(self, context: Context) -> None:
        """Run at least one episode. How a run is cut into calls must not change its result."""
