"""What `RKRL` asks of a population of agents, and what it offers one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from klrl import _core
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.base import Agent
from klrl.agents.connection import SEGMENT_STEPS, Log
from klrl.envs.adapter import Env
from klrl.envs.layers import time_limit_of
from klrl.selection.priors import Prior
from klrl.selection.sampler import Sampler
from klrl.selection.settings import RKRLSettings


@dataclass(frozen=True)
class Context:
    """One call of `Population.advance`."""

    env: Env
    environment: _core.Environment  # `env`, connected
    steps: int  # begin no segment in this process once this many have been taken
    budget: int  # what is left of `learn`'s budget; workers may take up to this many at once
    spent: int  # the agent's steps so far
    n_jobs: int | None
    count: Callable[[Log], None]  # adds a log that the population took to the agent's history
    report: Callable[[Mapping[str, float]], None]  # adds an update's diagnostics

    @property
    def longest_segment(self) -> int:
        return min(time_limit_of(self.env) or SEGMENT_STEPS, SEGMENT_STEPS)


class Population(Stateful, ABC):
    """Agents of one class that differ in their kernels.

    A subclass is made as `cls(env, seed, settings, agent_options)`.
    """

    _saved = entries("settings", "sampler")
    agent_class: ClassVar[type[Agent]]
    defaults: ClassVar[dict[str, Any]]  # for the settings that are None

    @abstractmethod
    def __init__(
        self, env: Env, seed: int, settings: RKRLSettings, agent_options: dict[str, Any]
    ) -> None:
        unset = {
            name: value for name, value in self.defaults.items() if getattr(settings, name) is None
        }
        self.settings: Any = replace(settings, **unset)

    def _start_sampling(self, prior: Prior, seed: int) -> None:
        self.sampler = Sampler(
            prior,
            n_particles=self.settings.n_particles,
            temperature=self.settings.temperature,
            perturbation=self.settings.perturbation,
            seed=derive_seed(seed, Stream.SAMPLER),
        )

    @property
    @abstractmethod
    def champion(self) -> Agent:
        """The best agent so far. There is one from the start."""

    @abstractmethod
    def advance(self, context: Context) -> None:
        """Take at least one step. How a run is cut into calls must not change its result."""
