"""The Bellman side of fitted-Q: from values on a buffer to the next regression targets."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.agents.q_iteration.settings import GPFittedQSettings
from klrl.parts.rewards import believed_rewards


class Backup:
    """`lowest` and `highest` bound any return, given the rewards. `best` is the best return seen,
    and `spread` its distance from the worst, or some positive margin if all are alike.
    """

    def __init__(self, buffer: _core.Buffer, settings: GPFittedQSettings) -> None:
        self.settings, self.states, self.next_states = settings, buffer.states, buffer.next_states
        self.rewards = rewards = believed_rewards(buffer)
        self.discounts = settings.gamma * ~buffer.terminated
        self.decays = np.where(buffer.continues, settings.gamma, 0.0)
        for_ever = rewards / (1 - self.discounts)
        self.lowest, self.highest = min(for_ever.min(), 0), max(for_ever.max(), 0)
        # An episode that was cut short is taken to go on earning at its recent, discounted rate.
        earlier = np.append(self.decays[-2::-1], 0)
        total, count = (
            _core.discounted_sums(terms[::-1], earlier)[::-1]
            for terms in (rewards, np.ones(len(rewards)))
        )
        later = np.where(buffer.continues, 0, self.discounts * total / count / (1 - settings.gamma))
        returns = _core.discounted_sums(rewards + later, self.decays)
        self.best, spread = float(returns.max()), float(np.ptp(returns))
        self.spread = spread if spread > 1e-6 * abs(self.best) else (abs(self.best) or 1.0)

    def targets(self, values: Array, taken: Array, prior: float) -> Array:
        """From V of each state and Q of each transition. With gap = V(s) − Q(s, a):

            G = r + γ·(V(s′) + c′·(G′ − V(s′)))        c = λ/(1 + gap/mean gap)
            y = G − α·gap

        The trace c carries real returns back along nearly greedy actions, which keeps maxima over
        noisy values from feeding on themselves. V and the gaps are clipped to what the rewards
        allow, so iterating cannot diverge.
        """
        alpha, highest = self.settings.gap_widening, max(self.highest, prior)
        gaps = np.minimum(values[self.states] - taken, (highest - self.lowest) / (1 - alpha))
        traces = self.settings.trace_decay / (1 + gaps / (gaps.mean() or 1))
        values = values.clip(self.lowest, highest)
        here = values[self.states]
        errors = self.rewards + self.discounts * values[self.next_states] - here
        corrections = _core.discounted_sums(errors, self.decays * np.append(traces[1:], 0))
        targets: Array = here + corrections - alpha * gaps
        return targets
