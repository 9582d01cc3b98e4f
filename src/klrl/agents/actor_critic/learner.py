"""Natural actor-critic (Peters and Schaal, 2008) in a reproducing kernel Hilbert space."""

import math
import statistics

import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT, Array
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, entries
from klrl.agents.acting import Mask
from klrl.agents.actor_critic.actor import Actor, with_room
from klrl.agents.actor_critic.bounds import ActionBounds
from klrl.agents.actor_critic.critic import Critic, critic_size
from klrl.agents.actor_critic.exploration import Exploration
from klrl.agents.actor_critic.guard import Guard
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.agents.learner import Diagnostics
from klrl.agents.policy import with_noise
from klrl.kernels import RBF, Kernel, Matern, kernel_from_state
from klrl.parts.functions import covering_dictionary, root_mean_square, whitened
from klrl.parts.scaling import spreads
from klrl.parts.rewards import believed_rewards

_IGNORED_LENGTH = 1e30


class ActorCritic(Stateful, saved_as="ActorCritic"):
    """Starts from the policy `start`, whose kernel follows the data if `adapts_kernel`."""

    _saved = entries(
        "settings",
        "bounds",
        "adapts_kernel",
        "buffer",
        "actor",
        "critic",
        "exploration",
        "guard",
        "held_updates",
        "progress",
        "spreads",
        "batch_start",
        "batch_returns",
        "rebuilt_at",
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
        self.settings, self.bounds, self.adapts_kernel = settings, bounds, adapts_kernel
        # It holds a few times what the statistics remember.
        capacity = int(settings.batch_size * (settings.warm_up + 2 / (1 - settings.memory)) + 2 * settings.batch_size / math.sqrt(settings.least_fade))
        self.buffer = _core.Buffer(observed, 0, len(bounds.low), capacity)
        self.actor = Actor(*whitened(start), start.offset)
        self.critic = Critic(_core.Dictionary(start.kernel, observed))
        if sigma is None:
            sigma = settings.first_noise * bounds.unit
            if is_trained:
                spread = bounds.clip(start(start.points)).std(axis=0)
                sigma = np.maximum(settings.warm_noise * spread, bounds.unit / 100)
        self.exploration = Exploration(sigma)
        self.guard = Guard(start)
        self.held_updates = settings.warm_up * is_trained  # in which only the critic learns
        self.progress = 0  # steps in batches that were not blank
        self.spreads = np.zeros(observed)  # that the policy's kernel was made for
        self.batch_start = self.rebuilt_at = 0  # in steps added to the buffer
        self.batch_returns: list[float] = []

    @property
    def policy(self) -> _core.KernelFunction:
        """The mean action: the latest, unless that is clearly worse than the champion."""
        return self.guard.race.champion.candidate if self.guard.trails else self.actor.policy

    @property
    def fade(self) -> float:
        return max(1 / (1 + self.progress / self.settings.halving_steps), self.settings.least_fade)

    @property
    def update_is_due(self) -> bool:
        return self._steps_to_batch_end()[0] <= 0

    def collect(
        self, environment: _core.Environment, seed: int, segment: int, steps: int
    ) -> list[float]:
        """Returns the return of each segment that the learner's own policy finished."""
        noise = self.exploration.noise(self.settings)
        if self.guard.retest_is_due and not environment.running:
            champion = _core.GaussianActor(self.guard.race.champion.candidate, *noise)
            unused = self.buffer.latest(0)
            (score,) = _core.collect(champion, environment, unused, seed, segment, 1, MAX_COUNT)
            self.guard.record_retest(score, self.settings)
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
        rewards = believed_rewards(self.buffer, batch.size)
        sigma, searched = exploration.noise(settings)[0], exploration.searches(settings)

        # Check: the batch's own returns score the policy that played it.
        if self.batch_returns and not searched:
            score = statistics.fmean(self.batch_returns)
            self.guard.record(self.actor.policy, score, settings)
        states = batch.observations
        means = self.actor.policy(states)[batch.states]
        noise, clipped = (batch.actions - means) / sigma, bounds.clip(means)
        if self.buffer.added >= settings.rebuild_growth * self.rebuilt_at:
            self._rebuild_dictionaries(batch.size)

        # Fit: the critic's errors give generalised advantages.
        errors = self.critic.learn(batch, rewards, settings)
        decays = settings.gamma * settings.trace_decay * batch.continues
        advantages = _core.discounted_sums(errors, decays)
        advantages -= advantages.sum() / len(advantages)
        scale = root_mean_square(advantages)
        blank = not _core.depends_on_state(batch, bounds.low, bounds.high)
        exploration.observe(blank, rewards)
        self.progress += 0 if blank else batch.size

        # Improve: a natural gradient step on the mean, and one on σ.
        step = 0.0
        has_signal = scale > 1e-9 * abs(rewards[0]) and not (blank and searched)
        if has_signal and not self.held_updates:
            scores = (advantages / scale)[:, None] * noise
            # Far outside the bounds no sample differs from another, and the gradient vanishes.
            margin = 2 * sigma
            allowed = np.minimum(np.maximum(means, bounds.low - margin), bounds.high + margin)
            features = self.actor.features(states, settings)[batch.states]
            step = settings.step_size * self.fade
            step *= self.actor.step(
                features, scores, settings.pull * (allowed - means), step * exploration.sigma, settings
            )
            if not searched and not (blank and exploration.informed):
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
            "champion": self.guard.race.champion.score,
        }

    def act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> Array:
        return with_noise(self.policy(observations), self.exploration.sigma, rng)

    def native_policy(self) -> _core.Actor:
        return _core.GaussianActor(self.policy, 0 * self.exploration.sigma)

    def fix_kernel(self, kernel: Kernel) -> None:
        """From now on the policy has this kernel."""
        self.adapts_kernel = False
        if kernel_from_state(self.actor.dictionary.kernel.state()) != kernel:
            any_error = np.full(len(self.bounds.low), np.inf)
            self.actor = self.actor.refitted(kernel._native, self.buffer.observations, any_error, self.settings)
        if kernel_from_state(self.guard.race.champion.candidate.kernel.state()) != kernel:
            self.guard = Guard(self.actor.policy)

    def _steps_to_batch_end(self) -> tuple[int, int]:
        """A batch ends with an episode where it can: the least and the most steps that it lacks."""
        batches = self.settings.warm_up if not (self.batch_start or self.held_updates) else 1
        size = int(batches * self.settings.batch_size / math.sqrt(self.fade))
        collected = self.buffer.added - self.batch_start
        return size - size // 4 - collected, size + size // 2 - collected

    def _rebuild_dictionaries(self, batch_size: int) -> None:
        """The states move as the policy learns, and the kernels and their points must follow."""
        settings, states, actor = self.settings, self.buffer.observations, self.actor
        spread = spreads(_core.ColumnScales(states))
        kernel = default_kernel(spread, settings)
        size = with_room(critic_size(settings))
        self.critic = Critic(covering_dictionary(kernel, states, size, settings.novelty))
        remembered = int(batch_size / (1 - settings.memory))
        earlier = self.buffer.latest(batch_size + remembered)
        if earlier.size > batch_size:
            replay = earlier.latest(0)
            replay.extend(earlier, 0, earlier.size - batch_size)
            rewards = believed_rewards(self.buffer, earlier.size)[: replay.size]
            self.critic.learn(replay, rewards, settings)
        self.rebuilt_at = self.buffer.added

        # A given kernel's policy may know states that are not in the buffer, which a refit loses.
        if self.adapts_kernel:
            self.spreads = spread if settings.narrows_kernel else np.maximum(spread, self.spreads)
            kernel = default_kernel(self.spreads, settings)
        elif actor.dictionary.size >= settings.max_size and not self.held_updates:
            kernel = actor.dictionary.kernel
        else:
            return
        self.actor = actor.refitted(kernel, states, settings.refit_tolerance * self.exploration.sigma, settings)


def default_kernel(spread: Array, settings: KernelPGSettings) -> _core.Kernel:
    """Matérn 5/2, plus a wider RBF that carries the trend to states that have not been seen.

    More columns need smoother functions, so the length scales grow with their number.
    """
    lengths = settings.length_scale * np.count_nonzero(spread) * spread
    lengths[spread == 0] = _IGNORED_LENGTH
    return (Matern(lengths, 2.5) + RBF(settings.trend_length * lengths, 2.0))._native
