"""Replacing-kernel reinforcement learning: SMC over agents' kernels, while they learn."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Seed, as_count
from klrl._parallel import as_jobs
from klrl._state import entries
from klrl.agents.acting import Mask
from klrl.agents.base import Agent, Callback
from klrl.agents.gp_dyna import GPDyna
from klrl.agents.gp_sarsa import GPSARSA, AfterstatePolicy
from klrl.agents.memory import Memory
from klrl.agents.policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.selection.population import Context, Population
from klrl.selection.sampler import Generation
from klrl.selection.sarsa_population import SarsaPopulation
from klrl.selection.settings import RKRLSettings
from klrl.selection.shared_model import SharedModelPopulation
from klrl.selection.shared_replay import SharedReplayPopulation

_POPULATIONS: list[type[Population]] = [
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


class RKRL(Agent, saved_as="RKRL"):
    """A population of `agent`s whose kernels are scored, resampled and perturbed. It acts as its
    champion, which is picked on separate episodes; `num_timesteps` counts those too.

    `settings` is an `RKRL.Settings`, and any of those may also be given by name. Other options go
    to the agent, such as the `kernel` whose family is searched. With `GPSARSA`, `noise` and `gamma`
    are selected along with the kernel, unless they are given. With `GPFittedQ` the particles share
    one replay, and the champion learns with the kernel at their weighted centre. With `GPDyna`,
    which is the default for continuous actions, they share its model and cost no steps. It then
    also selects the kind of kernel, and the observed values to ignore.

    `n_jobs` does not change the result, and is not saved. With workers, callbacks run after each
    batch of particles and not after each of its episodes.
    """

    Settings = RKRLSettings
    _action_kind = "any"
    _saved = entries(population="_population")
    n_jobs: int | None = None
    _last_timestep = 0

    def __init__(
        self,
        env: Env | str,
        *,
        agent: type[Agent] | None = None,
        settings: RKRLSettings | None = None,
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
        ours = {
            each.name: options.pop(each.name)
            for each in fields(RKRLSettings)
            if each.name in options
        }
        self._population = kinds[agent](
            self.env, self.seed, RKRLSettings.of(settings, ours), options
        )

    @property
    def settings(self) -> RKRLSettings:
        """The numbers of the selection. The champion has its own."""
        settings: RKRLSettings = self._population.settings
        return settings

    @classmethod
    def from_slides(cls, env: Env | str, **options: Any) -> Self:
        """With the settings of Reisinger, Stone and Miikkulainen's slides, but for `options`."""
        return cls(env, **_SLIDES | options)

    @property
    def champion(self) -> Agent:
        """A copy of the best agent so far, with its `kernel` and `values`."""
        with self._lock:
            champion = self._population.champion
            champion.env = None  # shared, not copied
            copied = copy.deepcopy(champion)
            copied.env, copied.interface = self.env, self.interface
            return copied

    @property
    def policy(self) -> KernelPolicy | AfterstatePolicy:
        """A copy of the champion's present policy, which later learning leaves alone."""
        champion: Any = self.champion
        policy: KernelPolicy | AfterstatePolicy = champion.policy
        return policy

    @property
    def generations(self) -> list[Generation]:
        """The finished generations. A particle's parameters are the kernel's factors; with
        `GPSARSA`, then the action kernel's, and `noise` and 1/(1 − `gamma`) if they are selected.
        With `GPDyna` they are a smoothness, and a factor on the length scale.
        """
        with self._lock:
            return list(self._population.sampler.generations)

    def learn(
        self,
        total_timesteps: int,
        callback: Callback | Sequence[Callback] | None = None,
        *,
        progress_bar: bool = False,
    ) -> Self:
        """Take `total_timesteps` more steps, as any agent does. Trials and races count."""
        with self._lock:
            budget = as_count(total_timesteps, "total_timesteps", minimum=0)
            self._last_timestep = self.num_timesteps + budget
            return super().learn(budget, callback, progress_bar=progress_bar)

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        assert self.env is not None
        spent = self.num_timesteps
        budget = self._last_timestep - spent
        self._population.advance(
            Context(
                self.env, environment, steps, budget, spent, self.n_jobs, self.count, self._report
            )
        )

    def _report(self, diagnostics: Mapping[str, float]) -> None:
        self.history.add_update(self.num_timesteps, diagnostics)

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        champion = self._population.champion
        champion.env = self.env
        return champion._act(observations, masks, rng)

    def _memory(self) -> Memory | None:
        return self._population.champion._memory()

    def _actor(self) -> _core.Actor | None:
        return self._population.champion._actor()
