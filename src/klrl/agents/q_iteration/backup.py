"""The Bellman side of fitted-Q: from values on a buffer to the next regression targets."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.agents.q_iteration.settings import GPFittedQSettings
from klrl.parts.rewards import winsorized_rewards


class Backup:
    """`lowest` and `highest` bound any return, given the rewards. `best` is the best return seen,
    and `spread` its distance from the worst, or some positive margin if all are alike.
    """

    def __init__(self, buffer: _core.Buffer, settings: GPFittedQSettings) -> None:
        self.buffer, self.settings = buffer, settings
        self.rewards = rewards = winsorized_rewards(buffer)
        continues, discounts = buffer.continues, settings.gamma * ~buffer.terminated
        decays = np.where(continues, settings.gamma, 0.0)
        for_ever = rewards / (1 - discounts)
        self.lowest, self.highest = min(for_ever.min(), 0), max(for_ever.max(), 0)
        # An episode that was cut short is taken to go on earning at its recent, discounted rate.
        reversed_decays = np.append(decays[-2::-1], 0)
        total, count = (
            _core.discounted_sums(terms[::-1], reversed_decays)[::-1]
            for terms in (rewards, np.ones(len(rewards)))
        )
        later = np.where(continues, 0, discounts * total / count / (1 - settings.gamma))
        returns = _core.discounted_sums(rewards + later, decays)
        self.best, spread = float(returns.max()), float(np.ptp(returns))
        self.spread = spread if spread > 1e-6 * abs(self.best) else (abs(self.best) or 1.0)

    def targets(self, values: Array, taken: Array, prior: float) -> Array:
        """λ-returns, from V of each state and the Q `taken` in each transition.

        Their action gaps are widened, as in advantage learning (Bellemare et al., 2016).
        """
        settings, bounds = self.settings, (self.lowest, max(self.highest, prior))
        numbers = settings.gamma, settings.trace_decay, settings.gap_widening
        return _core.bellman_targets(self.buffer, self.rewards, values, taken, *numbers, *bounds)
