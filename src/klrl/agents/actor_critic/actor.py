"""The actor: a kernel policy, and its natural gradient steps.

In whitened features ψ, the Fisher matrix of a Gaussian policy is F = E[ψψᵀ] for every action. The
natural gradient F⁻¹E[ψ·Â·ε] is therefore the regression of Â·ε on ψ.
"""

import math
from functools import cached_property

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.kernels import Constant, Kernel, Linear, Polynomial, Product, Sum, kernel_from_state
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import covering_dictionary, function_of, padded, root_mean_square

FORGETTING = 0.75  # Each batch multiplies the actor's and the critic's statistics by this.
NOVELTY = 0.004  # A state becomes a point if this fraction of its k(x, x) is still unexplained.
_RIDGE, _ROUNDING_RIDGE = 1e-3, 1e-9  # These are fractions of the Fisher matrix's trace.


class Actor(Stateful, saved_as="Actor"):
    """`policy` is the mean action: centre + ψ(x)·weights."""

    _saved = entries("dictionary", "weights", "policy", "fisher")

    def __init__(self, dictionary: _core.Dictionary, weights: Array, centre: Array) -> None:
        self.dictionary, self.weights = dictionary, weights
        self.policy = function_of(dictionary, weights, centre)
        self.fisher = _core.Regression()

    @cached_property
    def kernel(self) -> Kernel:
        return kernel_from_state(self.dictionary.kernel.state())

    @cached_property
    def finite_rank(self) -> bool:
        """Such a kernel has few features and needs them all, however unequal their scales."""
        return _has_finite_rank(self.kernel)

    def step(
        self,
        batch: _core.Buffer,
        scores: Array,
        sigma: Array,
        bounds: ActionBounds,
        size: float,
        settings: KernelPGSettings,
    ) -> float:
        """Follow the regression of `scores` by at most `size`·σ, in root mean square.

        `scores` is Â·ε (steps × actions). Returns the size that was taken.
        """
        dictionary, fisher = self.dictionary, self.fisher
        novelty = 0.0 if self.finite_rank else NOVELTY
        features = _core.grow_and_featurize(
            dictionary, batch.observations, novelty, settings.max_size
        ).take(batch.states, axis=0)
        self.weights = padded(self.weights, dictionary.size)
        fisher.add(features, kept=FORGETTING)
        ridge = _ROUNDING_RIDGE if self.finite_rank else _RIDGE
        fisher.factorize(ridge * fisher.trace)
        direction = fisher.fit(features, scores)
        if not (typical := root_mean_square(_core.matmul(features, direction))) > 0:
            return 0.0
        # A step that is concentrated on a few states, even old ones, can ruin a good policy.
        greatest = math.sqrt(
            np.square(_core.values_at_points(dictionary, direction)).sum(axis=1).max()
        )
        allowed = settings.greatest_move / math.sqrt(root_mean_square(sigma / bounds.unit))
        size = min(size, allowed * typical / greatest)
        self.weights = self.weights + direction * (sigma * (size / typical))
        self.policy = function_of(dictionary, self.weights, self.policy.offset)
        return size

    def refitted(
        self, kernel: Kernel, states: Array, sigma: Array, settings: KernelPGSettings
    ) -> "Actor":
        """The same policy over a new dictionary of `states`, or this actor if that fails."""
        novelty = 0.0 if self.finite_rank else NOVELTY
        dictionary = covering_dictionary(kernel, states, with_room(settings.max_size), novelty)
        features, centre = dictionary.features(states), self.policy.offset
        fisher = _core.Regression()
        fisher.add(features)
        fisher.factorize(_ROUNDING_RIDGE * fisher.trace)
        targets = self.policy(states) - centre
        weights = fisher.fit(features, targets)
        errors = _core.matmul(features, weights) - targets
        if root_mean_square(errors / sigma) > settings.refit_tolerance:
            return self
        actor = Actor(dictionary, weights, centre)
        actor.fisher = fisher
        return actor


def with_room(max_size: int) -> int:
    """A rebuilt dictionary leaves room for the states to come."""
    return max_size - max_size // 5


def _has_finite_rank(kernel: Kernel) -> bool:
    if isinstance(kernel, Sum | Product):
        return _has_finite_rank(kernel.k1) and _has_finite_rank(kernel.k2)
    return isinstance(kernel, Polynomial | Linear | Constant)
