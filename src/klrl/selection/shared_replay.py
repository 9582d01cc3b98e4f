"""A population of fitted-Q particles that all learn from one replay."""

from typing import Any

import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT, as_count
from klrl._interrupts import uninterrupted
from klrl._parallel import parallel_map
from klrl._state import entries
from klrl.agents.fitted_q import GPFittedQ
from klrl.envs.adapter import Env
from klrl.kernels import Kernel
from klrl.selection.population import Context, Log, Population
from klrl.selection.priors import KernelFamily
from klrl.selection.sampler import Sampler

# Shares of the steps taken so far: for all trials, and for one generation's.
_TRIAL_SHARE, _GENERATION_SHARE = 0.25, 0.06
_FITS_FROM_SCRATCH = 5
_TRIAL_STREAM, _SAMPLER_STREAM = MAX_COUNT + 2, MAX_COUNT + 3  # after the agent's own


class SharedReplayPopulation(Population, saved_as="SharedReplayPopulation"):
    """One `GPFittedQ` learns as usual, with the kernel at the population's weighted centre.

    In each generation every particle fits that agent's replay with its own kernel, and is scored
    on episodes with the same starts. Those episodes join the replay, so no step is wasted.
    """

    agent_class = GPFittedQ
    _saved = entries(
        "sampler",
        agent="_agent",
        family="_family",
        inherit="_inherit",
        episodes="_episodes",
        models="_models",
        rounds="_rounds",
        returns="_returns",
        trial_steps="_trial_steps",
    )

    def __init__(
        self,
        env: Env,
        *,
        seed: int,
        expanded: bool = True,
        inherit: bool = True,
        factors: tuple[float, float] = (0.5, 2.0),
        n_particles: int = 8,
        temperature: float | None = None,
        perturbation: float = 0.2,
        episodes: int | None = None,
        **agent_options: Any,
    ) -> None:
        self._agent = GPFittedQ(env, rng=seed, **agent_options)
        width = self._agent.interface.observations.size if expanded else None
        self._family = KernelFamily(self._agent.kernel, expanded=width, factors=factors)
        self.sampler = Sampler(
            self._family,
            n_particles=n_particles,
            temperature=temperature,
            perturbation=perturbation,
            seed=_core.derive_seed(seed, _SAMPLER_STREAM),
        )
        self._inherit = bool(inherit)
        self._episodes = None if episodes is None else as_count(episodes, "episodes")
        self._models: list[_core.QModel] = []  # the particles' fits, while they are on trial
        self._rounds = 0  # in each of which every particle plays one episode
        self._returns: list[float] = []
        self._trial_steps = 0

    @property
    def champion(self) -> GPFittedQ:
        return self._agent

    def advance(self, context: Context) -> None:
        try:
            if self._agent._worth_checking and self._trial_steps < _TRIAL_SHARE * context.spent:
                if not self._models:
                    self._begin_generation(context.n_jobs)
                self._play_trial(context.environment)
            else:
                self._agent._advance(context.environment, 1)
        finally:
            with uninterrupted():
                log = Log.take(context.environment)
                self._agent._count(log)
                context.count(log)

    def _begin_generation(self, n_jobs: int | None) -> None:
        agent, replay = self._agent, self._agent._replay
        parent, fits = agent._latest, 1
        if not self._inherit:
            parent, fits = agent._blank_model(), _FITS_FROM_SCRATCH
        kernels, options = map(self._family.build, self.sampler.parameters), agent._fit_options()
        jobs = [(parent, replay, kernel, options, fits) for kernel in kernels]
        models = list(parallel_map(_fit, jobs, n_jobs))
        affordable = int(_GENERATION_SHARE * agent.num_episodes / len(models))
        self._rounds, self._models = self._episodes or max(affordable, 1), models

    def _play_trial(self, environment: _core.Environment) -> None:
        played, particle = divmod(len(self._returns), len(self._models))
        seed = _core.derive_seed(self._agent.seed, _TRIAL_STREAM, len(self.sampler.generations))
        environment.reset(_core.episode_seed(seed, played))
        self._agent._check(environment, self._models[particle], self._record_trial)

    def _record_trial(self, stint: _core.Stint) -> None:
        self._trial_steps += stint.steps
        self._returns.append(stint.reward)
        if len(self._returns) == self._rounds * len(self._models):
            self.sampler.advance(np.reshape(self._returns, (self._rounds, -1)).mean(axis=0))
            self._agent.kernel = self._family.build(self.sampler.generations[-1].centre)
            self._models, self._returns = [], []


def _fit(
    model: _core.QModel, replay: _core.Replay, kernel: Kernel, options: dict[str, Any], fits: int
) -> _core.QModel:
    for _ in range(fits):
        model = model.refit(replay, kernel._native, **options)
    return model
