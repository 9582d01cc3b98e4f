"""A population of fitted-Q particles that all learn from one replay buffer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from klrl import _core
from klrl._interrupts import uninterrupted
from klrl._parallel import parallel_map
from klrl._seeds import Stream, derive_seed
from klrl._state import entries
from klrl.agents.connection import Log
from klrl.agents.q_iteration.agent import GPFittedQ
from klrl.agents.q_iteration.fit import QFit, refit
from klrl.envs.adapter import Env
from klrl.selection.population import Context, Population
from klrl.selection.priors import KernelFamily
from klrl.selection.settings import FittedQSettings

# A particle that does not inherit starts from a blank Q-function, and is refitted this many times.
_FITS_FROM_SCRATCH = 5


class SharedReplayPopulation(Population[FittedQSettings], saved_as="SharedReplayPopulation"):
    """One `GPFittedQ` learns as usual, with the kernel at the population's weighted centre.

    In each generation every particle fits that agent's replay buffer with its own kernel. All are
    scored from the same start states, and those episodes are added to the buffer.
    """

    agent_class = GPFittedQ
    settings_class = FittedQSettings
    _saved = entries(
        agent="_agent",
        family="_family",
        policies="_policies",
        rounds="_rounds",
        returns="_returns",
        trial_steps="_trial_steps",
    )

    def __init__(
        self, env: Env, seed: int, settings: FittedQSettings, agent_options: dict[str, Any]
    ) -> None:
        super().__init__(env, seed, settings, agent_options)
        self._agent = GPFittedQ(env, rng=seed, **agent_options)
        width = self._agent.interface.observations.size if settings.expanded else None
        self._family = KernelFamily(self._agent.kernel, expanded=width, factors=settings.factors)
        self._start_sampling(self._family, seed)
        self._policies: list[_core.KernelFunction] = []  # It is empty between generations.
        self._rounds = 0  # In each round, every particle runs one episode.
        self._returns: list[float] = []
        self._trial_steps = 0

    @property
    def champion(self) -> GPFittedQ:
        return self._agent

    def advance(self, context: Context) -> None:
        agent, learner, environment = self._agent, self._agent.learner, context.environment
        if learner.update_is_due:
            context.report(learner.update())
        is_trial_due = self._trial_steps < self.settings.trial_share * context.num_timesteps
        try:
            if is_trial_due and learner.is_worth_evaluating and not environment.running:
                if not self._policies:
                    self._begin_generation(context.n_jobs)
                self._play_trial(environment)
            else:
                learner.collect(environment, agent.seed, agent.num_segments, context.steps)
        finally:
            with uninterrupted():
                log = Log.take(environment)
                agent.count(log)
                context.count(log)

    def _begin_generation(self, n_jobs: int | None) -> None:
        learner, settings = self._agent.learner, self.settings
        parent, fits = learner.fit, 1
        if not settings.inherit:
            sizes = len(parent.relevance), len(parent.policy.offset)
            parent, fits = QFit.blank(learner.kernel, *sizes), _FITS_FROM_SCRATCH
        shared: dict[str, Any] = {
            "buffer": learner.buffer,
            "settings": learner.settings,
            "learns_relevance": learner.learns_relevance,
        }
        kernels = map(self._family.build, self.sampler.parameters)
        jobs = [(partial(refit, kernel=kernel, **shared), parent, fits) for kernel in kernels]
        policies = list(parallel_map(_fitted_policy, jobs, n_jobs))
        affordable = int(settings.generation_share * self._agent.num_segments / len(policies))
        self._rounds, self._policies = settings.episodes or max(affordable, 1), policies

    def _play_trial(self, environment: _core.Environment) -> None:
        learner = self._agent.learner
        played, particle = divmod(len(self._returns), len(self._policies))
        seed = derive_seed(self._agent.seed, Stream.TRIAL, len(self.sampler.generations))
        before = learner.buffer.added
        score = learner.play(self._policies[particle], environment, seed, played)
        with uninterrupted():
            self._trial_steps += learner.buffer.added - before
            self._returns.append(score)
            if len(self._returns) == self._rounds * len(self._policies):
                self.sampler.advance(np.reshape(self._returns, (self._rounds, -1)).mean(axis=0))
                learner.adopt_kernel(self._family.build(self.sampler.generations[-1].centre))
                self._policies, self._returns = [], []


def _fitted_policy(next_fit: Callable[[QFit], QFit], fit: QFit, times: int) -> _core.KernelFunction:
    for _ in range(times):
        fit = next_fit(fit)
    return fit.policy
