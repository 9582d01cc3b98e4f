"""The slides' population: GP-SARSA agents that each learn from their own episodes."""

from itertools import starmap, zip_longest
from typing import Any

import numpy as np

from klrl._checks import MAX_COUNT, Array
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.sarsa.agent import GPSARSA
from klrl.envs.adapter import Env
from klrl.kernels import RBF
from klrl.selection.population import Context, Population
from klrl.selection.priors import KernelFamily, sample_log_uniform
from klrl.selection.settings import SarsaSettings
from klrl.selection.trials import MIN_TRIAL_STEPS, Trial, run_trials, trial_steps
from klrl.selection.validation import Validation

# The priors of the agent's options that are selected unless given. The one for γ is on 1/(1 − γ).
OPTION_RANGES = {"noise": (0.3, 3.0), "gamma": (10.0, 200.0)}
# The prior for ordered actions is centred on this multiple of the default length scale. A child
# seldom tries an action that its parent avoided, so it must learn its value from nearby actions.
_ACTION_LENGTH_FACTOR = 3.0


class SarsaPrior(Stateful, saved_as="SarsaPrior"):
    """A particle has the state kernel's factors, the action kernel's, then options not `given`."""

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
                lengths = np.multiply(_ACTION_LENGTH_FACTOR, kernel.length_scale)
                kernel = kernel.with_params(length_scale=lengths)
            self._actions = KernelFamily(kernel, expanded=action_width, factors=factors)
        self.options = [name for name in OPTION_RANGES if name not in given]
        self._bounds: Array = template.learner.bounds

    def update_ranges(self, agents: list[GPSARSA]) -> None:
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
        state_factors, action_factors, rest = np.split(
            parameters, [self._states.size, first_option]
        )
        options = dict(zip(self.options, rest.tolist(), strict=True))
        if "gamma" in options:
            # γ has a lower bound, since an inherited policy scores well even with γ near 0,
            # but can then never improve.
            options["gamma"] = 1 - 1 / max(options["gamma"], OPTION_RANGES["gamma"][0])
        action_kernel = self._actions.build(action_factors) if self._actions else None
        return self.template.variant(
            self._states.build(state_factors), action_kernel, parent, **options
        )


class SarsaPopulation(Population[SarsaSettings], saved_as="SarsaPopulation"):
    agent_class = GPSARSA
    settings_class = SarsaSettings
    _saved = entries(
        prior="_prior",
        seed="_seed",
        validation="_validation",
        trials="_trials",
        parents="_parents",
        warming_up="_warming_up",
    )

    def __init__(
        self, env: Env, seed: int, settings: SarsaSettings, agent_options: dict[str, Any]
    ) -> None:
        super().__init__(env, seed, settings, agent_options)
        template = GPSARSA(env, rng=seed, **agent_options)
        self._prior = SarsaPrior(template, settings.expanded, settings.factors, agent_options)
        self._start_sampling(self._prior, seed)
        self._seed = seed
        self._validation = Validation(derive_seed(seed, Stream.VALIDATION))
        self._parents: list[GPSARSA] = []  # It stays empty unless children inherit.
        self._trials: list[Trial] = []
        # The default kernel needs the observations' ranges, so a random warm-up comes first.
        self._warming_up = template.ranges is not None
        if self._warming_up:
            random_agent = GPSARSA(env, rng=seed, **agent_options)
            self._trials = [Trial(random_agent, seed, steps=MIN_TRIAL_STEPS, episodes=MAX_COUNT)]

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
        if self._validation.has_challengers:
            self._validation.advance(context)
        else:
            self._trials = self._trials or self._new_trials(context.num_timesteps)
            run_trials(self._trials, context)

    def _new_trials(self, num_timesteps: int) -> list[Trial]:
        """The trials share a seed, so that every particle is scored from the same start states."""
        particles = self.sampler.parameters
        seed = derive_seed(self._seed, len(self.sampler.generations))
        if self.settings.episodes:
            steps, episodes = MAX_COUNT, self.settings.episodes
        else:
            steps, episodes = trial_steps(num_timesteps, len(particles), self.settings), MAX_COUNT
        agents = starmap(self._prior.build, zip_longest(particles, self._parents))
        return [Trial(agent, seed, steps=steps, episodes=episodes) for agent in agents]

    def _end_generation(self, context: Context) -> None:
        agents = [trial.agent for trial in self._trials]
        self._prior.update_ranges(agents)
        if not self._warming_up:
            rewards = np.array([trial.returns.mean() for trial in self._trials])
            likelihoods = [agent.learner.log_likelihood for agent in agents]
            parents = self.sampler.advance(
                rewards if self.settings.score == "reward" else likelihoods
            )
            share = self.settings.redraw_share
            self.sampler.redraw(
                self._prior,
                self.settings.perturbation if share is None else share,
                derive_seed(self._seed, Stream.REDRAWS, len(self.sampler.generations)),
            )
            self._parents = [agents[i] for i in parents] if self.settings.inherit else []
            self._validation.add_challengers(agents, rewards, context.num_timesteps, self.settings)
            context.report(
                self.champion.diagnostics()
                | {
                    "effective_particles": self.sampler.generations[-1].effective_size,
                    "champion": self._validation.champion.score
                    if self._validation.champion
                    else np.nan,
                }
            )
        self._trials, self._warming_up = [], False
