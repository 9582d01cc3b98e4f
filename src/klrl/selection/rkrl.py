"""Replacing-kernel reinforcement learning: SMC over agents' kernels, while they learn."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Self

from klrl import _core
from klrl._checks import Seed, as_count
from klrl._parallel import as_jobs
from klrl._state import entries
from klrl.agents.base import Agent, Callback
from klrl.agents.delegating import DelegatingAgent
from klrl.agents.dyna.agent import GPDyna
from klrl.agents.sarsa.agent import GPSARSA, AfterstatePolicy
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.selection.population import Context, Population
from klrl.selection.sampler import Generation
from klrl.selection.sarsa_population import SarsaPopulation
from klrl.selection.settings import (
    DynaSettings,
    FittedQSettings,
    PopulationSettings,
    RKRLSettings,
    SarsaSettings,
)
from klrl.selection.shared_model import SharedModelPopulation
from klrl.selection.shared_replay import SharedReplayPopulation

_POPULATIONS: list[type[Population[Any]]] = [
    SarsaPopulation,
    SharedReplayPopulation,
    SharedModelPopulation,
]
_SLIDES: dict[str, Any] = {
    "n_particles": 25,
    "perturbation": 0.01,
    "temperature": 0.5,
    "episodes": 100,
    "epsilon": 0.01,
    "gamma": 1.0,
    "noise": 1.0,
    "novelty": 0.0,
    "max_size": 1000,
}


class RKRL(DelegatingAgent, saved_as="RKRL"):
    """A population of `agent`s whose kernels are scored, resampled and perturbed.

    It acts as its champion, which is chosen on separate episodes. `num_timesteps` includes them.

    - With `GPSARSA`, each particle is a whole agent. `noise` and `gamma` are selected along with
      the kernel, unless they are given.
    - With `GPFittedQ`, the particles share one replay buffer, and the champion learns with the
      kernel at their weighted centre.
    - With `GPDyna`, the default for continuous actions, the particles share the model and take no
      real steps. The kind of kernel and the observed values to ignore are selected too.

    `settings` is an `RKRL.SarsaSettings`, `RKRL.FittedQSettings` or `RKRL.DynaSettings` to match
    `agent`, or an `RKRL.Settings`, which suits any agent. Each setting may also be given by name.
    Other options go to the agent, such as the `kernel` whose family is searched.

    `n_jobs` does not change the result, and is not saved. With workers, callbacks run after each
    batch of particles and not after each of its episodes.
    """

    Settings = RKRLSettings
    SarsaSettings = SarsaSettings
    FittedQSettings = FittedQSettings
    DynaSettings = DynaSettings
    _action_kind = "any"
    _saved = entries(population="_population")
    n_jobs: int | None = None
    _last_timestep = 0

    def __init__(
        self,
        env: Env | str,
        *,
        agent: type[Agent] | None = None,
        settings: PopulationSettings | RKRLSettings | None = None,
        n_jobs: int | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> None:
        super().__init__(env, rng=rng)
        assert self.env is not None
        self.n_jobs = as_jobs(n_jobs)
        if agent is None:
            agent = GPSARSA if self.interface.actions.count else GPDyna
        kinds = {kind.agent_class: kind for kind in _POPULATIONS}
        if not isinstance(agent, type) or agent not in kinds:
            names = " or ".join(f"klrl.{known.__name__}" for known in kinds)
            raise TypeError(f"agent must be the class {names}, got {agent!r}")
        population_class = kinds[agent]
        own_names = {each.name for each in fields(population_class.settings_class)}
        changes = {name: options.pop(name) for name in own_names & options.keys()}
        self._population = population_class(
            self.env, self.seed, population_class.settings_class.of(settings, changes), options
        )

    @property
    def settings(self) -> PopulationSettings:
        """The population's settings. The agent's own are in `champion.settings`."""
        settings: PopulationSettings = self._population.settings
        return settings

    @classmethod
    def from_slides(cls, env: Env | str, **options: Any) -> Self:
        """Use the settings of Reisinger, Stone and Miikkulainen's slides, changed by `options`."""
        return cls(env, **_SLIDES | options)

    @property
    def champion(self) -> Agent:
        """A copy of the best agent so far, with its `kernel` and `values`."""
        with self.lock:
            champion = self._population.champion
            champion.env = None  # The copy shares the environment, so deepcopy must not see it.
            copied = copy.deepcopy(champion)
            copied.env, copied.interface = self.env, self.interface
            return copied

    @property
    def policy(self) -> KernelPolicy | AfterstatePolicy:
        """A copy of the champion's present policy, which later learning does not change."""
        champion: Any = self.champion
        policy: KernelPolicy | AfterstatePolicy = champion.policy
        return policy

    @property
    def generations(self) -> list[Generation]:
        """The finished generations. A particle's parameters are the kernel's factors; with
        `GPSARSA`, then the action kernel's, and `noise` and 1/(1 − `gamma`) if they are selected.
        With `GPDyna` they are a smoothness, and a factor on the length scale.
        """
        with self.lock:
            return list(self._population.sampler.generations)

    def learn(
        self,
        total_timesteps: int,
        callback: Callback | Sequence[Callback] | None = None,
        *,
        progress_bar: bool = False,
    ) -> Self:
        """Take `total_timesteps` more steps, as any agent does. Trials and validation count."""
        with self.lock:
            budget = as_count(total_timesteps, "total_timesteps", minimum=0)
            self._last_timestep = self.num_timesteps + budget
            return super().learn(budget, callback, progress_bar=progress_bar)

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        assert self.env is not None
        taken = self.num_timesteps
        budget = self._last_timestep - taken
        self._population.advance(
            Context(
                self.env, environment, steps, budget, taken, self.n_jobs, self.count, self._report
            )
        )

    def _report(self, diagnostics: Mapping[str, float]) -> None:
        self.history.add_update(self.num_timesteps, diagnostics)

    def _delegate(self) -> Agent:
        return self._population.champion
