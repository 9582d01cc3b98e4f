"""The slides' population: GP-SARSA agents that each learn from their own episodes."""

from itertools import starmap, zip_longest
from typing import Any

import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT, Array, as_choice, as_count
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, entries
from klrl.agents.base import Agent
from klrl.agents.gp_sarsa import GPSARSA
from klrl.envs.adapter import Env
from klrl.selection.population import Context, Population
from klrl.selection.priors import KernelFamily, sample_log_uniform
from klrl.selection.sampler import Sampler
from klrl.selection.trials import SHORTEST_TRIAL, Trial, run_trials, trial_steps
from klrl.selection.validation import Validation

DEFAULT_FACTORS = (0.25, 2.5)
# The priors of the agent's options that are selected too, unless given. γ's is on 1/(1 − γ).
OPTION_RANGES = {"noise": (0.5, 50.0), "gamma": (10.0, 200.0)}
_VALIDATION_STREAM, _SAMPLER_STREAM = MAX_COUNT, MAX_COUNT + 1  # the others are generations


class SarsaPrior(Stateful, saved_as="SarsaPrior"):
    """Factors of the state kernel, then of the action kernel, then the selected `options`."""

    _saved = entries(
        "template", states="_states", actions="_actions", options="_options", bounds="_bounds"
    )

    def __init__(
        self, template: GPSARSA, expanded: bool, factors: tuple[float, float], options: list[str]
    ) -> None:
        self.template = template
        widths = template.interface.observations.size, template._action_features.shape[1]
        state_width, action_width = widths if expanded else (None, None)
        self._states = KernelFamily(template.kernel, expanded=state_width, factors=factors)
        self._actions: KernelFamily | None = None
        if template.action_kernel:
            self._actions = KernelFamily(
                template.action_kernel, expanded=action_width, factors=factors
            )
        self._options = options
        self._bounds: Array = template._learner.bounds

    def follow_ranges(self, agents: list[GPSARSA]) -> None:
        """Fit the default kernel, which the factors multiply, to all that has been observed."""
        if self.template._ranges is not None:
            lows, highs = np.stack([self._bounds, *(a._learner.bounds for a in agents)], axis=1)
            self._bounds = np.array([lows.min(axis=0), highs.max(axis=0)])
            self._states.kernel = self.template._default_kernel(np.ptp(self._bounds, axis=0))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        columns = [family.sample(count, rng) for family in (self._states, self._actions) if family]
        low, high = np.reshape([OPTION_RANGES[name] for name in self._options], (-1, 2)).T
        return np.hstack([*columns, sample_log_uniform(low, high, count, rng)])

    def build(self, parameters: Array, parent: GPSARSA | None = None) -> GPSARSA:
        first_option = len(parameters) - len(self._options)
        of_states, of_actions, rest = np.split(parameters, [self._states.size, first_option])
        options = dict(zip(self._options, rest.tolist(), strict=True))
        if "gamma" in options:
            # An inherited policy scores well even with no horizon, but can then never improve.
            options["gamma"] = 1 - 1 / max(options["gamma"], OPTION_RANGES["gamma"][0])
        action_kernel = self._actions.build(of_actions) if self._actions else None
        return self.template._variant(
            self._states.build(of_states), action_kernel, parent, **options
        )


class SarsaPopulation(Population, saved_as="SarsaPopulation"):
    agent_class = GPSARSA
    _saved = entries(
        "sampler",
        prior="_prior",
        seed="_seed",
        inherit="_inherit",
        episodes="_episodes",
        score="_score",
        validation="_validation",
        trials="_trials",
        parents="_parents",
        scouting="_scouting",
    )

    def __init__(
        self,
        env: Env,
        *,
        seed: int,
        expanded: bool = True,
        inherit: bool = True,
        factors: tuple[float, float] = DEFAULT_FACTORS,
        n_particles: int = 12,
        temperature: float | None = None,
        perturbation: float = 0.15,
        episodes: int | None = None,
        score: str = "reward",
        **agent_options: Any,
    ) -> None:
        template = GPSARSA(env, rng=seed, **agent_options)
        selected = [name for name in OPTION_RANGES if name not in agent_options]
        self._prior = SarsaPrior(template, expanded, factors, selected)
        self.sampler = Sampler(
            self._prior,
            n_particles=n_particles,
            temperature=temperature,
            perturbation=perturbation,
            seed=_core.derive_seed(seed, _SAMPLER_STREAM),
        )
        self._seed, self._inherit = seed, bool(inherit)
        self._episodes = None if episodes is None else as_count(episodes, "episodes")
        self._score = as_choice(score, "score", ("reward", "likelihood"))
        self._validation = Validation(_core.derive_seed(seed, _VALIDATION_STREAM))
        self._parents: list[GPSARSA] = []  # of the next generation, if it inherits
        self._trials: list[Trial] = []
        # The default kernel needs ranges, so random play comes first.
        self._scouting = template._ranges is not None
        if self._scouting:
            scout = GPSARSA(env, rng=seed, **agent_options)
            self._trials = [Trial(scout, seed, steps=SHORTEST_TRIAL, episodes=MAX_COUNT)]

    @property
    def champion(self) -> Agent:
        """Until the first generation ends, that is the agent with the best returns so far."""
        tried = [trial for trial in self._trials if len(trial.returns)]
        return self._validation.champion or (
            max(tried, key=lambda t: t.returns.mean()).agent if tried else self._prior.template
        )

    def advance(self, context: Context) -> None:
        if self._trials and self._trials[-1].finished:
            with uninterrupted():
                self._end_generation(context.spent)
        if self._validation.is_open:
            self._validation.advance(context)
        else:
            self._trials = self._trials or self._new_trials(context.spent)
            run_trials(self._trials, context)

    def _new_trials(self, spent: int) -> list[Trial]:
        """They share a seed, so that the luck of the starts does not decide their ranks."""
        particles = self.sampler.parameters
        seed = _core.derive_seed(self._seed, len(self.sampler.generations))
        steps = trial_steps(spent, len(particles))
        steps, episodes = (MAX_COUNT, self._episodes) if self._episodes else (steps, MAX_COUNT)
        agents = starmap(self._prior.build, zip_longest(particles, self._parents))
        return [Trial(agent, seed, steps=steps, episodes=episodes) for agent in agents]

    def _end_generation(self, spent: int) -> None:
        agents = [trial.agent for trial in self._trials]
        self._prior.follow_ranges(agents)
        if not self._scouting:
            rewards = np.array([trial.returns.mean() for trial in self._trials])
            likelihoods = [agent._learner.log_likelihood for agent in agents]
            parents = self.sampler.advance(rewards if self._score == "reward" else likelihoods)
            self._parents = [agents[i] for i in parents] if self._inherit else []
            self._validation.enter_leaders(agents, rewards, spent)
        self._trials, self._scouting = [], False
