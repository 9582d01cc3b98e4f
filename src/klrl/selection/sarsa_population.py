"""The slides' population: GP-SARSA agents that each learn from their own episodes."""

from itertools import starmap, zip_longest
from typing import Any, ClassVar

import numpy as np

from klrl._checks import MAX_COUNT, Array
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.gp_sarsa import GPSARSA
from klrl.envs.adapter import Env
from klrl.kernels import RBF
from klrl.selection.population import Context, Population
from klrl.selection.priors import KernelFamily, sample_log_uniform
from klrl.selection.settings import RKRLSettings
from klrl.selection.trials import Trial, run_trials, trial_steps
from klrl.selection.validation import Validation

DEFAULT_FACTORS = (0.25, 2.5)
# The priors of the agent's options that are selected too, unless given. γ's is on 1/(1 − γ).
OPTION_RANGES = {"noise": (0.3, 3.0), "gamma": (10.0, 200.0)}
# Of the default kernel on ordered actions. A child seldom tries an action that its parent avoided,
# so it must learn that action's value from the neighbouring ones.
_ACTION_STRETCH = 3.0
_REDRAWN_SHARE = 0.35  # of a child's parameters, if it redraws any


class SarsaPrior(Stateful, saved_as="SarsaPrior"):
    """Factors of the state kernel, then of the action kernel, then the options not `given`."""

    _saved = entries(
        "template", states="_states", actions="_actions", options="options", bounds="_bounds"
    )

    def __init__(
        self, template: GPSARSA, expanded: bool, factors: tuple[float, float], given: dict[str, Any]
    ) -> None:
        self.template = template
        widths = template.interface.observations.size, template.action_features.shape[1]
        state_width, action_width = widths if expanded else (None, None)
        self._states = KernelFamily(template.kernel, expanded=state_width, factors=factors)
        self._actions: KernelFamily | None = None
        if kernel := template.action_kernel:
            if isinstance(kernel, RBF) and given.get("action_kernel") is None:
                lengths = np.multiply(_ACTION_STRETCH, kernel.length_scale)
                kernel = kernel.with_params(length_scale=lengths)
            self._actions = KernelFamily(kernel, expanded=action_width, factors=factors)
        self.options = [name for name in OPTION_RANGES if name not in given]
        self._bounds: Array = template.learner.bounds

    def follow_ranges(self, agents: list[GPSARSA]) -> None:
        """Fit the default kernel, which the factors multiply, to all that has been observed."""
        if self.template.ranges is not None:
            lows, highs = np.stack([self._bounds, *(a.learner.bounds for a in agents)], axis=1)
            self._bounds = np.array([lows.min(axis=0), highs.max(axis=0)])
            self._states.kernel = self.template.default_kernel(np.ptp(self._bounds, axis=0))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        columns = [family.sample(count, rng) for family in (self._states, self._actions) if family]
        low, high = np.reshape([OPTION_RANGES[name] for name in self.options], (-1, 2)).T
        return np.hstack([*columns, sample_log_uniform(low, high, count, rng)])

    def build(self, parameters: Array, parent: GPSARSA | None = None) -> GPSARSA:
        first_option = len(parameters) - len(self.options)
        of_states, of_actions, rest = np.split(parameters, [self._states.size, first_option])
        options = dict(zip(self.options, rest.tolist(), strict=True))
        if "gamma" in options:
            # An inherited policy scores well even with no horizon, but can then never improve.
            options["gamma"] = 1 - 1 / max(options["gamma"], OPTION_RANGES["gamma"][0])
        action_kernel = self._actions.build(of_actions) if self._actions else None
        return self.template.variant(
            self._states.build(of_states), action_kernel, parent, **options
        )


class SarsaPopulation(Population, saved_as="SarsaPopulation"):
    agent_class = GPSARSA
    defaults: ClassVar[dict[str, Any]] = {
        "n_particles": 12,
        "perturbation": 0.15,
        "factors": DEFAULT_FACTORS,
        "generation_share": 0.07,
    }
    _saved = entries(
        prior="_prior",
        seed="_seed",
        validation="_validation",
        trials="_trials",
        parents="_parents",
        scouting="_scouting",
    )

    def __init__(
        self, env: Env, seed: int, settings: RKRLSettings, agent_options: dict[str, Any]
    ) -> None:
        super().__init__(env, seed, settings, agent_options)
        template = GPSARSA(env, rng=seed, **agent_options)
        self._prior = SarsaPrior(template, settings.expanded, self.settings.factors, agent_options)
        self._start_sampling(self._prior, seed)
        self._seed = seed
        self._validation = Validation(derive_seed(seed, Stream.VALIDATION))
        self._parents: list[GPSARSA] = []  # of the next generation, if it inherits
        self._trials: list[Trial] = []
        # The default kernel needs ranges, so random play comes first.
        self._scouting = template.ranges is not None
        if self._scouting:
            scout = GPSARSA(env, rng=seed, **agent_options)
            self._trials = [Trial(scout, seed, steps=settings.shortest_trial, episodes=MAX_COUNT)]

    @property
    def champion(self) -> GPSARSA:
        """Until the first generation ends, that is the agent with the best returns so far."""
        if self._validation.champion:
            return self._validation.champion.candidate
        tried = [trial for trial in self._trials if len(trial.returns)]
        return max(tried, key=lambda t: t.returns.mean()).agent if tried else self._prior.template

    def advance(self, context: Context) -> None:
        if self._trials and self._trials[-1].finished:
            with uninterrupted():
                self._end_generation(context)
        if self._validation.is_open:
            self._validation.advance(context, self.settings)
        else:
            self._trials = self._trials or self._new_trials(context.spent)
            run_trials(self._trials, context)

    def _new_trials(self, spent: int) -> list[Trial]:
        """They share a seed, so that the luck of the starts does not decide their ranks."""
        particles = self.sampler.parameters
        seed = derive_seed(self._seed, len(self.sampler.generations))
        steps = trial_steps(spent, len(particles), self.settings)
        steps, episodes = (
            (MAX_COUNT, fixed) if (fixed := self.settings.episodes) else (steps, MAX_COUNT)
        )
        agents = starmap(self._prior.build, zip_longest(particles, self._parents))
        return [Trial(agent, seed, steps=steps, episodes=episodes) for agent in agents]

    def _end_generation(self, context: Context) -> None:
        agents = [trial.agent for trial in self._trials]
        self._prior.follow_ranges(agents)
        if not self._scouting:
            rewards = np.array([trial.returns.mean() for trial in self._trials])
            likelihoods = [agent.learner.log_likelihood for agent in agents]
            parents = self.sampler.advance(
                rewards if self.settings.score == "reward" else likelihoods
            )
            self._redraw_some()
            self._parents = [agents[i] for i in parents] if self.settings.inherit else []
            self._validation.enter_leaders(agents, rewards, context.spent, self.settings)
            context.report(
                self.champion.diagnostics()
                | {
                    "effective_particles": self.sampler.generations[-1].effective_size,
                    "champion": self._validation.champion.score
                    if self._validation.champion
                    else np.nan,
                }
            )
        self._trials, self._scouting = [], False

    def _redraw_some(self) -> None:
        """A few children take part of their parameters from the prior again.

        Resampling soon leaves one lineage, and small steps would not lead it out of a poor region.
        """
        particles, generation = self.sampler.parameters, len(self.sampler.generations)
        rng = np.random.default_rng(derive_seed(self._seed, Stream.REDRAWS, generation))
        rows = rng.permutation(len(particles))[: round(self.sampler.perturbation * len(particles))]
        if len(rows):
            fresh = self._prior.sample(len(rows), rng)
            is_redrawn = rng.random(fresh.shape) < _REDRAWN_SHARE
            particles[rows] = np.where(is_redrawn, fresh, particles[rows])
