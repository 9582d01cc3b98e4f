"""Process plants that are drawn at random.

A plant has one to three loops. Each path from an input to an output is a delayed lag of order one
to three, which may oscillate or respond the wrong way at first. One plant in seven integrates.
Half of the plants have a curved valve, a curved sensor or stiction.
"""

import numpy as np
from scipy import linalg, signal

from process_plants import TrackingPlant

_LONGEST_DELAY = 40


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _path(rng, integrates):
    """The matrices A, B and C of a sampled path with a gain of 1."""
    slowest, order = _log_uniform(rng, 3, 40), rng.integers(1, 4)
    numerator, denominator = [1.0], [slowest, 1.0 - integrates]
    if order > 1 and not integrates and rng.random() < 0.3:
        damping = rng.uniform(0.2, 0.7)
        denominator = [slowest**2 / 4, damping * slowest, 1.0]
    else:
        for _ in range(order - 1):
            denominator = np.convolve(denominator, [slowest * rng.uniform(0.1, 0.6), 1.0])
    if order > 1 and rng.random() < 0.2:
        numerator = [-slowest * rng.uniform(0.1, 0.5), 1.0]
    return signal.cont2discrete(signal.tf2ss(numerator, denominator), 1.0)[:3]


class RandomPlant(TrackingPlant):
    """Inputs lie within ±1, and setpoints within ±0.3."""

    def __init__(self, number):
        rng = np.random.default_rng([27, number])
        loops, coupling = rng.choice([1, 1, 2, 2, 3]), rng.uniform(0, 0.6)
        self.integrates = rng.random() < 1 / 7
        self.kind = rng.choice(["linear", "valve", "sensor", "stiction"], p=[0.5, 0.2, 0.2, 0.1])
        self.curvature = rng.choice([-1, 1]) * rng.uniform(1, 2.5)
        self.signs = rng.choice([-1, 1], loops)
        gains = np.eye(loops) + coupling * rng.uniform(-1, 1, (loops, loops)) * (1 - np.eye(loops))
        self.gains = gains * self.signs * rng.uniform(0.8, 2, (loops, 1))
        longest = rng.choice([2, 8, _LONGEST_DELAY], p=[0.45, 0.4, 0.15])
        self.delays = rng.integers(0, longest + 1, (loops, loops))
        paths = [_path(rng, self.integrates and k == 0) for k in range(loops * loops)]
        self.a, self.b, self.c = (
            linalg.block_diag(*(matrices[k] for matrices in paths)) for k in range(3)
        )
        super().__init__(
            low=-np.ones(loops),
            high=np.ones(loops),
            u0=np.zeros(loops),
            sp_low=np.full(loops, -0.3),
            sp_high=np.full(loops, 0.3),
            noise=_log_uniform(rng, 0.003, 0.15),
            move=_log_uniform(rng, 0.3, 10),
            load=rng.uniform(0.02, 0.1),
        )

    def start(self):
        self.state, self.valves = np.zeros(len(self.a)), np.zeros(len(self.u0))
        self.past_inputs = np.zeros((_LONGEST_DELAY + 1, len(self.u0)))  # The newest is first.
        return np.zeros(len(self.u0))

    def advance(self, inputs):
        if self.kind == "stiction":
            self.valves = np.where(np.abs(inputs - self.valves) > 0.03, inputs, self.valves)
        else:
            self.valves = self._curved(inputs, "valve")
        self.past_inputs = np.vstack([self.valves, self.past_inputs[:-1]])
        delayed = self.past_inputs[self.delays, np.arange(len(inputs))]
        self.state = self.a @ self.state + self.b @ delayed.ravel()
        paths = (self.c @ self.state).reshape(self.gains.shape)
        return self._curved((self.gains * paths).sum(axis=1), "sensor")

    def _curved(self, values, kind):
        """It keeps 0 and the slope there, which changes by a factor of e^curvature over a unit."""
        if self.kind != kind:
            return values
        inner = values.clip(-1, 1)
        rise = np.exp(self.curvature * inner)
        return (rise - 1) / self.curvature + rise * (values - inner)
