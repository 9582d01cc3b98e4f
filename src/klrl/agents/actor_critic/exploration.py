"""How widely to explore. σ follows the data, so it needs no schedule in the actions' units."""

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.parts.bounds import ActionBounds

INITIAL_NOISE = 0.6  # σ starts at this fraction of half the action range.
_LEARNING_RATE = 0.5  # This scales the gradient step on log σ.
# The search for a sparse reward multiplies the first σ by this, and has this lag-1 autocorrelation.
_SEARCH_SCALE, _SEARCH_CORRELATION = 2.5, 0.9
_WIDEST_UNBOUNDED = 1e6


class Exploration(Stateful, saved_as="Exploration"):
    """A batch is uninformative if its rewards say nothing about the state, as when they are sparse.
    While batches are so, most of them search, with wide and slowly varying noise.
    """

    _saved = entries("sigma", "first_sigma", "informed", blank_batches="uninformative_batches")

    def __init__(self, sigma: Array) -> None:
        self.sigma = self.first_sigma = sigma
        self.uninformative_batches = 0  # This counts consecutive ones.
        self.informed = False  # It is true once any batch has been informative.

    def searches(self, settings: KernelPGSettings) -> bool:
        """Some batches do not search, so that a reward of the action alone is still learned."""
        count, patience = self.uninformative_batches, settings.search_cycle if self.informed else 0
        return count > patience and count % settings.search_cycle > 0

    def noise(self, settings: KernelPGSettings) -> tuple[Array, float]:
        """The next batch's σ, and its correlation from step to step."""
        if self.searches(settings):
            return _SEARCH_SCALE * self.first_sigma, _SEARCH_CORRELATION
        return self.sigma, 0.0

    def observe(self, is_informative: bool, rewards: Array) -> None:
        if is_informative:
            if self.uninformative_batches and not self.informed:
                self.sigma = self.first_sigma  # So far σ had adapted only to the actions' cost.
            self.informed, self.uninformative_batches = True, 0
        # A steady positive reward after informative ones means that the task is solved.
        elif not self.informed or rewards[0] <= 0:
            self.uninformative_batches += 1

    def adapt(
        self,
        scores: Array,
        noise: Array,
        means: Array,
        bounds: ActionBounds,
        fade: float,
        settings: KernelPGSettings,
    ) -> None:
        """log σ takes a natural gradient step E[Â·ε²]/2, between a floor and a ceiling that fade.

        Steps are in units of σ, so without the floor learning could stall. Wide noise drives
        the mean beyond the bounds, so it has a ceiling, and falls faster when it does harm.
        """
        gradient = (scores * noise).sum(axis=0) / (2 * len(noise)) + settings.entropy_bonus * fade
        spread = means.std(axis=0)
        floor = np.maximum(settings.noise_floor * fade**2 * spread, 1e-9 * bounds.unit)
        widest = np.where(bounds.bounded, INITIAL_NOISE * bounds.unit, _WIDEST_UNBOUNDED)
        ceiling = fade * np.maximum(widest, self.first_sigma)
        cut = settings.wide_noise_rate * bounds.bounded * self.sigma / bounds.unit * (gradient < 0)
        sigma = self.sigma * np.exp(np.maximum((_LEARNING_RATE + cut) * gradient, -1))
        self.sigma = np.minimum(np.maximum(sigma, floor), ceiling)
