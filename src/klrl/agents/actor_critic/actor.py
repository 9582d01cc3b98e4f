"""The actor: a kernel policy, and its natural gradient steps.

In whitened features ψ, the Fisher matrix of a Gaussian policy is F = E[ψψᵀ] for every action. The
natural gradient F⁻¹E[ψ·Â·ε] is therefore the regression of Â·ε on ψ.
"""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.kernels import Constant, Kernel, Linear, Polynomial, Product, Sum, kernel_from_state
from klrl.parts.functions import covering_dictionary, function_of, padded, root_mean_square

_ROUNDING_RIDGE = 1e-9


class Actor(Stateful, saved_as="Actor"):
    """`policy` is the mean action: centre + ψ(x)·weights."""

    _saved = entries("dictionary", "weights", "policy", "fisher", "finite_rank")

    def __init__(self, dictionary: _core.Dictionary, weights: Array, centre: Array) -> None:
        self.dictionary, self.weights = dictionary, weights
        self.policy = function_of(dictionary, weights, centre)
        self.fisher = _core.Regression()
        # Such a kernel has few features and needs them all, however unequal their scales.
        self.finite_rank = _has_finite_rank(kernel_from_state(dictionary.kernel.state()))

    def features(self, states: Array, settings: KernelPGSettings) -> Array:
        """ψ(states), after the novel ones have joined the dictionary."""
        novelty = 0.0 if self.finite_rank else settings.novelty
        features = _core.grow_and_featurize(self.dictionary, states, novelty, settings.max_size)
        self.weights = padded(self.weights, self.dictionary.size)
        return features

    def step(
        self, features: Array, scores: Array, pull: Array, move: Array, settings: KernelPGSettings
    ) -> float:
        """Follow the regression of `scores`, typically as far as `move`, and add that of `pull`.

        Returns the share of `move` that was taken.
        """
        fisher, centre = self.fisher, self.policy.offset
        fisher.add(features, kept=settings.memory)
        ridge = _ROUNDING_RIDGE if self.finite_rank else settings.actor_ridge
        fisher.factorize(ridge * fisher.trace)
        fitted = fisher.fit(features, np.concatenate([scores, pull], axis=1))
        direction, pulled = fitted[:, : len(move)], fitted[:, len(move) :]
        typical = root_mean_square(_core.matmul(features, direction))
        if not typical > 0:
            return 0.0
        # A step that piles up on a few states, visited lately or not, can wreck a good policy.
        moves = function_of(self.dictionary, direction, 0 * centre)
        greatest = np.abs(moves(self.dictionary.points)).max()
        share = min(1.0, settings.greatest_move * typical / greatest)
        self.weights = (
            self.weights
            + direction * (move * (share / typical))
            + pulled * (fisher.weight / len(features))
        )
        self.policy = function_of(self.dictionary, self.weights, centre)
        return float(share)

    def refitted(
        self, kernel: _core.Kernel, states: Array, tolerance: Array, settings: KernelPGSettings
    ) -> "Actor":
        """The same policy on a new dictionary over `states`; or this actor, if its error is too large."""
        novelty = 0.0 if self.finite_rank else settings.novelty
        dictionary = covering_dictionary(kernel, states, with_room(settings.max_size), novelty)
        features = _core.grow_and_featurize(dictionary, states, novelty, settings.max_size)
        targets = self.policy(states) - self.policy.offset
        fisher = _core.Regression()
        fisher.add(features)
        fisher.factorize(_ROUNDING_RIDGE * fisher.trace)
        weights = fisher.fit(features, targets)
        errors = (_core.matmul(features, weights) - targets) / tolerance
        if not root_mean_square(errors) <= 1:
            return self
        actor = Actor(dictionary, weights, self.policy.offset)
        actor.fisher = fisher
        return actor


def with_room(max_size: int) -> int:
    """A rebuilt dictionary leaves room for the states to come."""
    return max_size - max_size // 5


def _has_finite_rank(kernel: Kernel) -> bool:
    if isinstance(kernel, Sum | Product):
        return _has_finite_rank(kernel.k1) and _has_finite_rank(kernel.k2)
    return isinstance(kernel, Polynomial | Linear | Constant)
