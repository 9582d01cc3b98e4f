"""Signs of harm that show at once, from real steps alone."""

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries

_SWING_MEMORY = 100  # steps, over which the count of swings fades
_ALLOWANCE_MEMORY = 100  # and an unused allowance


class Alarms(Stateful, saved_as="Alarms"):
    """Two running statistics, which the supervisor compares with their peaks under the baseline.

    `cusum` is the cumulative sum of the costs above the usual one (Page's CUSUM). `swings` is a
    fading count, for each action, of its reversals by more than an `amplitude`.
    """

    _saved = entries("cusum", "allowance", "swings", "turning_points", "directions")

    def __init__(self) -> None:
        self.cusum = 0.0
        self.allowance = 0.0  # what the baseline would still pay for recent changes of setpoint
        self.swings: list[float] = []
        self.turning_points: list[float] = []  # the furthest value since the last reversal
        self.directions: list[float] = []

    def add_cost(self, excess: float, new_allowance: float = 0.0) -> float:
        """An excess is paid out of the allowance first, since a large step is dear for anyone."""
        self.allowance = (1 - 1 / _ALLOWANCE_MEMORY) * self.allowance + new_allowance
        allowed = min(max(excess, 0.0), self.allowance)
        self.allowance -= allowed
        self.cusum = max(self.cusum + excess - allowed, 0.0)
        return self.cusum

    def allow_for_new_setpoint(self) -> None:
        """A brisk controller answers it with a push and a return, which is no oscillation."""
        self.swings = [max(count - 2, 0.0) for count in self.swings]

    def add_action(self, action: Array, amplitudes: Array) -> float:
        """Returns the greatest count of swings."""
        values = action.tolist()
        if not self.swings:
            self.swings, self.directions = [0.0] * len(values), [1.0] * len(values)
            self.turning_points = [*values]
        for k, (value, amplitude) in enumerate(zip(values, amplitudes.tolist(), strict=True)):
            move = value - self.turning_points[k]
            self.swings[k] *= 1 - 1 / _SWING_MEMORY
            if move * self.directions[k] > 0:
                self.turning_points[k] = value
            elif abs(move) > amplitude:
                self.swings[k] += 1
                self.turning_points[k], self.directions[k] = value, float(np.sign(move))
        return max(self.swings)
