"""Chooses a real action by trying sequences of actions in the model, with V at their end."""

from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.agents.dyna.policy_iteration import Plan
from klrl.agents.dyna.settings import GPDynaSettings

_KNOTS = 5  # A sequence's noise is linear in time between this many draws.
_NOISE, _NOISE_SPAN = 1.2, 40.0  # Its greatest σ is in half ranges, and this many times its least.
_MIN_HORIZON = 3
_TRUST_RATE, _LEAST_TRUST = 0.25, 0.1


class Planner(NamedTuple):
    simulator: _core.Simulator
    plan: Plan
    bonus: _core.Bonus | None
    unit: Array  # This is half of each action's range, or 1 for each discrete action's score.
    settings: GPDynaSettings

    @property
    def horizon(self) -> int:
        """It looks no further than imagined paths went before the model's errors added up."""
        reach = 1 / max(self.plan.replay_share, 1e-9)
        return 0 if reach < _MIN_HORIZON else min(int(reach), self.settings.planner_horizon)

    def best_sequence(
        self, state: Array, guess: Array, legal: Mask, rng: np.random.Generator
    ) -> Array:
        """Half the sequences are around the policy, and half around `guess` (steps × actions)."""
        sequences = _core.shoot(
            self.simulator,
            self.plan.policy,
            self.plan.value,
            state[None],
            guess.reshape(1, -1),
            legal[None].astype(np.float64),
            sequences=2 * (self.settings.planner_sequences // 2),
            horizon=self.horizon,
            knots=_KNOTS,
            noise=_NOISE * self.unit,
            span=_NOISE_SPAN,
            gamma=self.settings.gamma,
            seed=int(rng.integers(2**63)),
            bonus=self.bonus,
        )
        return sequences.reshape(self.horizon, -1)


class Trust(Stateful, saved_as="PlannerTrust"):
    """The chance that the planner takes an exploring segment.

    It is a running mean of how often its latest segment earned more than a policy's latest.
    """

    _saved = entries("chance", "latest_returns")

    def __init__(self) -> None:
        self.chance = 1.0
        self.latest_returns = np.full(2, np.nan)  # of a policy, and of the planner

    def observe(self, segment_return: float, *, was_planned: bool) -> None:
        self.latest_returns[int(was_planned)] = segment_return
        if abs(lead := np.diff(self.latest_returns)[0]) > 0:
            self.chance += _TRUST_RATE * (float(lead > 0) - self.chance)

    def draw(self, rng: np.random.Generator) -> bool:
        return rng.random() < max(self.chance, _LEAST_TRUST)
