"""The baseline for kernel selection: GP-SARSA with each kernel of a grid."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from klrl import _core
from klrl._checks import MAX_COUNT, Array
from klrl._seeds import Stream, derive_seed
from klrl.agents.base import Agent
from klrl.agents.delegating import DelegatingAgent
from klrl.agents.sarsa.agent import GPSARSA
from klrl.agents.sarsa.state_action import default_state_kernel
from klrl.envs.adapter import Env
from klrl.selection.population import Context
from klrl.selection.sarsa_population import OPTION_RANGES, SarsaPrior
from klrl.selection.settings import SarsaSettings
from klrl.selection.trials import Trial, run_trials, trial_steps
from klrl.selection.validation import Validation

MAX_GRID_POINTS = 27


class GridSearch(DelegatingAgent):
    """Agents on a grid over RKRL's prior learn in turns, and a champion is picked as in RKRL."""

    _action_kind = "discrete"

    def __init__(self, env: Env, *, expanded: bool, rng: int, **options: Any) -> None:
        super().__init__(env, rng=rng)
        space = env.observation_space
        assert isinstance(space, Box)
        kernel = default_state_kernel((space.high - space.low).astype(float), space)
        template = GPSARSA(env, kernel=kernel, rng=rng, **options)
        self._settings = SarsaSettings()
        factors = self._settings.factors
        prior = SarsaPrior(template, expanded, factors, options)
        generator = np.random.default_rng(rng)
        factor_count = prior.sample(1, generator).size - len(prior.options)
        ranges = [factors] * factor_count + [OPTION_RANGES[name] for name in prior.options]
        self._agents = [prior.build(point) for point in grid_points(ranges, generator)]
        self._trials: list[Trial] = []
        self._validation = Validation(derive_seed(rng, Stream.VALIDATION))

    @property
    def champion(self) -> Agent:
        return self._validation.champion.candidate if self._validation.champion else self._agents[0]

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        assert self.env is not None
        taken = self.num_timesteps
        context = Context(self.env, environment, steps, steps, taken, 1, self.count, lambda _: None)
        if not self._trials or self._trials[-1].finished:
            if self._trials:
                rewards = np.array([trial.returns.mean() for trial in self._trials])
                self._validation.add_challengers(self._agents, rewards, taken, self._settings)
            seed, length = (
                derive_seed(self.seed, taken),
                trial_steps(taken, len(self._agents), self._settings),
            )
            self._trials = [Trial(a, seed, steps=length, episodes=MAX_COUNT) for a in self._agents]
        if self._validation.has_challengers:
            self._validation.advance(context)
        else:
            run_trials(self._trials, context)

    def _delegate(self) -> Agent:
        return self.champion


def grid_points(ranges: list[tuple[float, float]], rng: np.random.Generator) -> Array:
    """A logarithmic grid, or MAX_GRID_POINTS random points of it if it has more."""
    levels = 5 if len(ranges) <= 2 else 3
    count = levels ** len(ranges)
    chosen = np.sort(rng.choice(count, min(count, MAX_GRID_POINTS), replace=False))
    places = np.column_stack(np.unravel_index(chosen, [levels] * len(ranges))) / (levels - 1)
    low, high = np.array(ranges).T
    points: Array = low * (high / low) ** places
    return points
