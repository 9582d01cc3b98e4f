"""The interface between `RKRL` and its populations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from klrl import _core
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.base import Agent
from klrl.agents.connection import SEGMENT_STEPS, Log
from klrl.envs.adapter import Env
from klrl.envs.layers import time_limit_of
from klrl.selection.priors import Prior
from klrl.selection.sampler import Sampler
from klrl.selection.settings import PopulationSettings

SettingsType = TypeVar("SettingsType", bound=PopulationSettings)


@dataclass(frozen=True)
class Context:
    """The arguments of one call of `Population.advance`.

    - `environment` is `env`, connected to the core.
    - `steps`: once this many have been taken, the calling process starts no further segment.
    - `budget` is what remains of `learn`'s budget. Workers may take this many steps at once.
    - `num_timesteps` is the number of steps that the agent has taken so far.
    - `count` adds episodes to the agent's history, and `report` adds an update's diagnostics.
    """

    env: Env
    environment: _core.Environment
    steps: int
    budget: int
    num_timesteps: int
    n_jobs: int | None
    count: Callable[[Log], None]
    report: Callable[[Mapping[str, float]], None]

    @property
    def longest_segment(self) -> int:
        return min(time_limit_of(self.env) or SEGMENT_STEPS, SEGMENT_STEPS)


class Population(Stateful, ABC, Generic[SettingsType]):
    """Agents of one class that differ in their kernels."""

    _saved = entries("settings", "sampler")
    agent_class: ClassVar[type[Agent]]
    settings_class: ClassVar[type[PopulationSettings]]

    @abstractmethod
    def __init__(
        self, env: Env, seed: int, settings: SettingsType, agent_options: dict[str, Any]
    ) -> None:
        self.settings = settings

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
