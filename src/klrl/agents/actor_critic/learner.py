"""Natural actor-critic (Peters and Schaal, 2008) in a reproducing kernel Hilbert space."""

import math

import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT, Array, Mask
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.actor import Actor
from klrl.agents.actor_critic.critic import Critic, critic_size, rebuilt_critic
from klrl.agents.actor_critic.exploration import INITIAL_NOISE, Exploration
from klrl.agents.actor_critic.kernels import REBUILD_GROWTH, KernelScales
from klrl.agents.actor_critic.race import TrainingRace
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.learner import Diagnostics
from klrl.control.function_policy import deterministic_actor, with_noise
from klrl.kernels import Kernel, kernel_from_state
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import root_mean_square, whitened
from klrl.parts.rewards import winsorized_rewards

# The first batch is this many times the usual size. A given policy is held for this many updates.
_WARM_UP = 3
_WARM_START_NOISE = 0.4  # With a given policy, σ starts at this fraction of its actions' spread.
_HORIZON_SCALE = 2.5  # By default 1/(1 − γ) is this times the square root of the time limit.


class ActorCritic(Stateful, saved_as="ActorCritic"):
    """Starts from the policy `start`, whose kernel follows the data if `adapts_kernel`."""

    _saved = entries(
        "settings",
        "bounds",
        "scales",
        "buffer",
        "actor",
        "critic",
        "exploration",
        "race",
        "held_updates",
        "progress",
        "time_limit",
        "batch_start",
        "batch_returns",
    )

    def __init__(
        self,
        start: _core.KernelFunction,
        bounds: ActionBounds,
        settings: KernelPGSettings,
        sigma: Array | None = None,
        *,
        adapts_kernel: bool = False,
    ) -> None:
        observed, is_trained = start.points.shape[1], bool(start.coefficients.any())
        self.settings, self.bounds = settings, bounds
        self.scales = KernelScales(observed, adapts_policy=adapts_kernel)
        capacity = int(2 * settings.batch_size * max(_WARM_UP, 1 / settings.least_fade))
        self.buffer = _core.Buffer(observed, 0, len(bounds.low), capacity)
        self.actor = Actor(*whitened(start), start.offset)
        self.critic = Critic(_core.Dictionary(start.kernel, observed))
        if sigma is None:
            sigma = INITIAL_NOISE * bounds.unit
            if is_trained:
                spread = bounds.clip(start(start.points)).std(axis=0)
                sigma = np.maximum(_WARM_START_NOISE * spread, bounds.unit / 100)
        self.exploration = Exploration(sigma)
        self.race = TrainingRace(start)
        self.held_updates = _WARM_UP * is_trained  # In these, only the critic learns.
        self.progress = 0  # This counts the steps of informative batches.
        self.time_limit = 1.0  # It is estimated as the number of steps per truncation.
        self.batch_start = 0  # This is `buffer.added` at the start of the batch.
        self.batch_returns: list[float] = []

    @property
    def policy(self) -> _core.KernelFunction:
        """The mean action: the latest, unless that is clearly worse than the champion."""
        return self.race.champion.candidate if self.race.is_behind else self.actor.policy

    @property
    def fade(self) -> float:
        """The annealing schedule, from 1 down to `least_fade`."""
        return max(1 / (1 + self.progress / self.settings.halving_steps), self.settings.least_fade)

    @property
    def gamma(self) -> float:
        horizon = max(_HORIZON_SCALE * math.sqrt(self.time_limit), 1)
        return self.settings.gamma or 1 - 1 / horizon

    @property
    def update_is_due(self) -> bool:
        return self._steps_to_batch_end()[0] <= 0

    def collect(
        self, environment: _core.Environment, seed: int, segment: int, steps: int
    ) -> list[float]:
        """Returns the return of each segment that the learner's own policy finished."""
        noise = self.exploration.noise(self.settings)
        if self.race.retest_is_due and not environment.running:
            champion = _core.GaussianActor(self.race.champion.candidate, *noise)
            unused = self.buffer.latest(0)
            (score,) = _core.collect(champion, environment, unused, seed, segment, 1, MAX_COUNT)
            self.race.record_retest(score)
            return []
        least, most = self._steps_to_batch_end()
        explorer = _core.GaussianActor(self.actor.policy, *noise)
        returns = _core.collect(
            explorer, environment, self.buffer, seed, segment, max(min(least, steps), 1), most
        )
        self.batch_returns += returns
        return returns

    @uninterrupted()
    def update(self) -> Diagnostics:
        settings, bounds, exploration = self.settings, self.bounds, self.exploration
        batch = self.buffer.latest(self.buffer.added - self.batch_start)
        rewards = winsorized_rewards(self.buffer, batch.size)
        sigma, searched = exploration.noise(settings)[0], exploration.searches(settings)

        # Evaluate: the batch's own returns score the policy that played it.
        if self.batch_returns and not searched:
            total = sum(self.batch_returns) + (rewards - batch.rewards).sum()
            score = float(total) / len(self.batch_returns)
            self.race.record(self.actor.policy, score)

        # The noise ε (steps × actions) must be computed before a rebuild can change the policy.
        means = self.actor.policy(batch.observations).take(batch.states, axis=0)
        noise, clipped = (batch.actions - means) / sigma, bounds.clip(means)
        if self.buffer.added >= REBUILD_GROWTH * self.scales.checked_at:
            self._rebuild(batch.size)

        # Fit: the critic's errors give generalised advantages (Schulman et al., 2016).
        errors = self.critic.learn(batch, rewards, self.gamma, settings)
        decays = np.where(batch.continues, self.gamma * settings.trace_decay, 0.0)
        advantages = _core.discounted_sums(errors, decays)
        advantages -= advantages.sum() / len(advantages)
        scale = root_mean_square(advantages)
        is_informative = _core.depends_on_state(batch, bounds.low, bounds.high)
        exploration.observe(is_informative, rewards)
        self.progress += batch.size if is_informative else 0

        # Improve: the mean and σ each take a natural gradient step.
        step = 0.0
        # Until a reward depends on the state, the usual batches still show what actions cost.
        is_useful = is_informative or not (searched or exploration.informed)
        if is_useful and scale > 1e-9 * abs(rewards[0]) and not self.held_updates:
            scores = (advantages / scale)[:, None] * noise
            size = settings.step_size * self.fade
            step = self.actor.step(batch, scores, exploration.sigma, bounds, size, settings)
            if not searched:
                exploration.adapt(scores, noise, clipped, bounds, self.fade, settings)
        self.held_updates = max(self.held_updates - 1, 0)
        self.batch_start, self.batch_returns = self.buffer.added, []
        return {
            "reward": rewards.sum() / batch.size,
            "noise": (sigma / bounds.unit).sum() / len(sigma),
            "critic_error": root_mean_square(errors),
            "step_length": step,
            "dictionary_size": self.actor.dictionary.size,
            "saturated": np.count_nonzero(means != clipped) / means.size,
            "endings": np.count_nonzero(batch.terminated) / batch.size,
            "champion": self.race.champion.score,
        }

    def act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> Array:
        return with_noise(self.policy(observations), self.exploration.sigma, rng)

    def native_policy(self) -> _core.Actor:
        return deterministic_actor(self.policy, discrete=False)

    def fix_kernel(self, kernel: Kernel) -> None:
        """From now on the policy has this kernel."""
        self.scales.adapts_policy = False
        if self.actor.kernel != kernel:
            sigma = np.array(np.inf)  # With this σ, no refit is rejected for its error.
            self.actor = self.actor.refitted(kernel, self.buffer.observations, sigma, self.settings)
        if kernel_from_state(self.race.champion.candidate.kernel.state()) != kernel:
            self.race = TrainingRace(self.actor.policy)

    def _steps_to_batch_end(self) -> tuple[int, int]:
        """The fewest and most steps still needed. The slack lets a batch end with an episode."""
        batches = _WARM_UP if not (self.batch_start or self.held_updates) else 1
        size = int(batches * self.settings.batch_size / self.fade)
        collected = self.buffer.added - self.batch_start
        return size - size // 4 + 1 - collected, size + size // 2 - collected

    def _rebuild(self, batch_size: int) -> None:
        """Makes new dictionaries for critic and actor, if the states have moved or one is full."""
        settings, buffer, actor, scales = self.settings, self.buffer, self.actor, self.scales
        truncations = np.count_nonzero(~buffer.continues[:-1] & ~buffer.terminated[:-1])
        self.time_limit = max(
            self.time_limit, min(buffer.size / (int(truncations) + 1), SEGMENT_STEPS)
        )
        has_moved = scales.follow(buffer)
        if has_moved or not 0 < self.critic.dictionary.size < critic_size(settings):
            kernel = scales.critic_kernel(settings)
            self.critic = rebuilt_critic(kernel, buffer, batch_size, self.gamma, settings)
        # A given policy may know states that are not in the buffer, which a refit would lose.
        if scales.adapts_policy and (has_moved or not actor.dictionary.size):
            kernel = scales.policy_kernel(settings)
        elif actor.dictionary.size >= settings.max_size and not self.held_updates:
            kernel = actor.kernel
        else:
            return
        self.actor = actor.refitted(kernel, buffer.observations, self.exploration.sigma, settings)
