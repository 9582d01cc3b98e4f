"""Policy improvement: what to do in each imagined state, from a look ahead through the model."""

from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.agents.dyna.world import World
from klrl.parts.functions import root_mean_square

_TINY = 1e-300
_SLOPE_LIMIT = 3.0  # A correction to ∇V is at most this many times as long as ∇V.
_SATURATION = 0.3  # Outputs may pass a bound by this many half ranges, so that they stay on it.
_SHORT_SLOPE = 0.3  # A ∂Q/∂a of this fraction of the typical length gets half a step.
_TARGET_SHARE = 0.93  # The step size adapts until the line search keeps this fraction of the moves.
_MOMENTUM = 0.5  # The scores of discrete actions decay by this factor in each sweep.


class Step(NamedTuple):
    targets: Array  # The policy's outputs are regressed on these (states × actions).
    size: float  # The next sweep uses this step size.
    move: float  # This is the root mean square change, or the fraction of changed choices.


class LookAhead:
    """Q(s, a) = r + γV(s′) at a roll-out's states.

    The later steps of a path correct V's slope, as in value gradients (Heess et al., 2015).
    """

    def __init__(
        self,
        world: World,
        paths: _core.RollOut,
        policy: _core.KernelFunction,
        value: _core.KernelFunction,
    ) -> None:
        self.world, self.paths, self.value, self.gamma = world, paths, value, world.settings.gamma
        decays = world.settings.slope_decay * paths.continues
        self.slopes, self.corrections = _core.value_gradients(
            world.simulator, paths, policy, value, decays, self.gamma, _SLOPE_LIMIT
        )

    def __call__(self, actions: Array) -> Array:
        simulator, bonus = self.world.simulator, self.world.bonus
        return _core.action_values(
            simulator, self.paths, actions, self.value, self.corrections, self.gamma, bonus
        )

    def of_own_actions(self) -> Array:
        later = self.value(self.paths.next_states)[:, 0]
        return self.paths.rewards + self.gamma * (1 - self.paths.endings) * later


def better_actions(q: LookAhead, unit: Array, size: float) -> Step:
    """A Newton step along ∂Q/∂a, of at most `size`. That shrinks as the policy nears its best."""
    paths, settings, (low, high) = q.paths, q.world.settings, q.world.model.action_range
    lengths = np.sqrt(np.square(q.slopes * unit).mean(axis=1, keepdims=True))
    moves = size * q.slopes * unit / (lengths + _SHORT_SLOPE * root_mean_square(lengths) + _TINY)

    # The line search fits a parabola to Q along each move, and stops the move at its peak.
    tried = (paths.actions + moves * unit).clip(low, high)
    expected = (q.slopes * (tried - paths.actions)).sum(axis=1) + _TINY
    deficits = expected - (q(tried) - q.of_own_actions())
    shares = np.where(expected > _TINY, expected / np.maximum(2 * deficits, expected), 1)
    moves *= shares[:, None]

    size *= (np.average(shares, weights=expected) / _TARGET_SHARE) ** 2
    size = min(max(size, settings.least_step_size), settings.step_size)
    means = paths.outputs.clip(low - _SATURATION * unit, high + _SATURATION * unit)
    return Step(means + moves * unit, size, root_mean_square(moves))


def better_scores(q: LookAhead, size: float) -> Step:
    """Adds each legal action's standardised advantage to its decaying score."""
    scores, legal = q.paths.outputs, q.paths.legal > 0
    values = np.stack([q(np.tile(row, (len(scores), 1))) for row in np.eye(scores.shape[1])], 1)
    advantages = legal * (values - values.mean(axis=1, keepdims=True, where=legal))
    deviations = advantages.std(axis=1, keepdims=True, where=legal)
    advantages *= deviations > 0  # Where all actions tie, only the mean's rounding is left.
    scale = deviations + root_mean_square(deviations) + _TINY
    targets = np.where(legal, _MOMENTUM * scores + advantages / scale, scores)
    old, new = (np.where(legal, each, -np.inf).argmax(axis=1) for each in (scores, targets))
    return Step(targets, size, float(np.mean(old != new)))
