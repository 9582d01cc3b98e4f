"""The baseline for kernel selection: GP-SARSA with each kernel of a grid."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import MAX_COUNT, Array
from klrl._seeds import Stream, derive_seed
from klrl.agents.acting import Mask
from klrl.agents.base import Agent
from klrl.agents.gp_sarsa import GPSARSA
from klrl.agents.state_action import default_state_kernel
from klrl.envs.adapter import Env
from klrl.selection.population import Context
from klrl.selection.sarsa_population import (
    DEFAULT_FACTORS,
    OPTION_RANGES,
    SarsaPopulation,
    SarsaPrior,
)
from klrl.selection.settings import RKRLSettings
from klrl.selection.trials import Trial, run_trials, trial_steps
from klrl.selection.validation import Validation

LARGEST_GRID = 27


class GridSearch(Agent):
    """Agents on a grid over RKRL's prior learn in turns, and a champion is picked as in RKRL."""

    _action_kind = "discrete"

    def __init__(self, env: Env, *, expanded: bool, rng: int, **options: Any) -> None:
        super().__init__(env, rng=rng)
        space = env.observation_space
        assert isinstance(space, Box)
        kernel = default_state_kernel((space.high - space.low).astype(float), space)
        template = GPSARSA(env, kernel=kernel, rng=rng, **options)
        prior = SarsaPrior(template, expanded, DEFAULT_FACTORS, options)
        generator = np.random.default_rng(rng)
        factor_count = prior.sample(1, generator).size - len(prior.options)
        ranges = [DEFAULT_FACTORS] * factor_count + [OPTION_RANGES[name] for name in prior.options]
        self._agents = [prior.build(point) for point in grid_points(ranges, generator)]
        self._trials: list[Trial] = []
        self._validation = Validation(derive_seed(rng, Stream.VALIDATION))
        self._settings = RKRLSettings(**SarsaPopulation.defaults)

    @property
    def champion(self) -> Agent:
        return self._validation.champion.candidate if self._validation.champion else self._agents[0]

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        assert self.env is not None
        spent = self.num_timesteps
        context = Context(self.env, environment, steps, steps, spent, 1, self.count, lambda _: None)
        if not self._trials or self._trials[-1].finished:
            if self._trials:
                rewards = np.array([trial.returns.mean() for trial in self._trials])
                self._validation.enter_leaders(self._agents, rewards, spent, self._settings)
            seed, length = (
                derive_seed(self.seed, spent),
                trial_steps(spent, len(self._agents), self._settings),
            )
            self._trials = [Trial(a, seed, steps=length, episodes=MAX_COUNT) for a in self._agents]
        if self._validation.is_open:
            self._validation.advance(context, self._settings)
        else:
            run_trials(self._trials, context)

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        return self.champion._act(observations, masks, rng)

    def _actor(self) -> _core.Actor | None:
        return self.champion._actor()


def grid_points(ranges: list[tuple[float, float]], rng: np.random.Generator) -> Array:
    """A logarithmic grid, or LARGEST_GRID random points of it if it has more."""
    levels = 5 if len(ranges) <= 2 else 3
    count = levels ** len(ranges)
    chosen = np.sort(rng.choice(count, min(count, LARGEST_GRID), replace=False))
    places = np.column_stack(np.unravel_index(chosen, [levels] * len(ranges))) / (levels - 1)
    low, high = np.array(ranges).T
    points: Array = low * (high / low) ** places
    return points
