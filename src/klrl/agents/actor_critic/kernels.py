"""The states move as the policy learns, and the kernels and their points must follow."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.kernels import RBF, Kernel, Matern
from klrl.parts.scaling import spreads

REBUILD_GROWTH = 1.3  # Kernels are rebuilt when a column's spread changes by this factor.
_IGNORED_LENGTH = 1e30  # With this length scale, a column has no effect.


class KernelScales(Stateful, saved_as="KernelScales"):
    """The `spreads` of the states when the kernels were last made, and the `widest` so far."""

    _saved = entries("adapts_policy", "spreads", "widest", "checked_at")

    def __init__(self, observed: int, *, adapts_policy: bool) -> None:
        self.adapts_policy = adapts_policy  # Otherwise the policy keeps its given kernel.
        self.spreads = self.widest = np.zeros(observed)
        self.checked_at = 0  # This is the number of steps at the last call of `follow`.

    def follow(self, buffer: _core.Buffer) -> bool:
        """Take the buffer's spreads if one has moved far enough. Returns whether so."""
        now, growth = spreads(_core.ColumnScales(buffer.observations)), REBUILD_GROWTH
        self.checked_at = buffer.added
        if has_moved := ((now > growth * self.spreads) | (growth * now < self.spreads)).any():
            self.spreads, self.widest = now, np.maximum(now, self.widest)
        return bool(has_moved)

    def critic_kernel(self, settings: KernelPGSettings) -> Kernel:
        return Matern(_lengths(self.spreads, settings), 2.5)

    def policy_kernel(self, settings: KernelPGSettings) -> Kernel:
        """It adds a wider RBF, which carries the trend to states that have not been seen."""
        lengths = _lengths(self.spreads if settings.narrows_kernel else self.widest, settings)
        return Matern(lengths, 2.5) + RBF(settings.trend_length * lengths, 2.0)


def _lengths(spread: Array, settings: KernelPGSettings) -> Array:
    """More columns need smoother functions, so length scales grow with their number."""
    lengths = settings.length_scale * np.count_nonzero(spread) * spread
    return np.where(spread > 0, lengths, _IGNORED_LENGTH)
