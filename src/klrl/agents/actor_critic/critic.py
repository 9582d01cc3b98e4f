"""The critic: V(x) = [1, ψ(x)]·w by LSTD(λ), from statistics that decay batch by batch."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.actor import FORGETTING, NOVELTY, with_room
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.kernels import Kernel
from klrl.parts.functions import covering_dictionary, padded
from klrl.parts.rewards import winsorized_rewards

_RIDGE = 3e-7  # The penalty is this times the number of steps that the statistics hold.


class Critic(Stateful, saved_as="Critic"):
    """LSTD(λ) (Boyan, 2002), with the features φ = [1, ψ] and their eligibility traces z."""

    _saved = entries("dictionary", "regression", "moments")

    def __init__(self, dictionary: _core.Dictionary) -> None:
        self.dictionary = dictionary
        self.regression = _core.Regression()  # It holds A = Σ z(φ − γφ′)ᵀ.
        self.moments: Array = np.zeros((0, 1))  # This is b = Σ z·r.

    def learn(
        self, batch: _core.Buffer, rewards: Array, gamma: float, settings: KernelPGSettings
    ) -> Array:
        """Fit the values to one more batch, and return its errors r + γV(x′) − V(x)."""
        features = _core.grow_and_featurize(
            self.dictionary, batch.observations, NOVELTY, critic_size(settings)
        )
        traces, differences, targets = _core.lstd_rows(
            batch, features, rewards, gamma, settings.trace_decay, settings.anchor
        )
        self.regression.add_instrumented(traces, differences, kept=FORGETTING)
        earlier = FORGETTING * padded(self.moments, self.regression.size)
        self.moments = earlier + _core.matmul(traces, targets, transpose_a=True)
        self.regression.factorize(_RIDGE * self.regression.weight)
        weights = self.regression.solve(self.moments)
        errors: Array = rewards - _core.matmul(differences, weights)[: len(rewards), 0]
        return errors


def rebuilt_critic(
    kernel: Kernel, buffer: _core.Buffer, unlearned: int, gamma: float, settings: KernelPGSettings
) -> Critic:
    """A critic on a new dictionary, fitted to about as many steps as the old one remembered.

    The buffer's latest `unlearned` steps are left out, as the caller is about to learn from them.
    """
    size = with_room(critic_size(settings))
    critic = Critic(covering_dictionary(kernel, buffer.observations, size, NOVELTY))
    end = buffer.size - unlearned
    if count := min(end, int(unlearned * FORGETTING / (1 - FORGETTING))):
        earlier = buffer.latest(0)
        earlier.extend(buffer, end - count, count)
        critic.learn(
            earlier, winsorized_rewards(buffer, count + unlearned)[:count], gamma, settings
        )
    return critic


def critic_size(settings: KernelPGSettings) -> int:
    """A small policy still needs good values."""
    return max(settings.max_size, KernelPGSettings.max_size)
