"""Policy evaluation: V is fitted to the λ-returns of imagined paths."""

import numpy as np

from klrl import _core
from klrl.agents.dyna.basis import Basis
from klrl.agents.dyna.world import World
from klrl.parts.functions import root_mean_square


def fit_value(
    earlier: _core.KernelFunction, world: World, paths: _core.RollOut, basis: Basis
) -> tuple[_core.KernelFunction, float]:
    """The new V, and the root mean square of λ-return − V in the last backup.

    Where a path rejoins the replay, V's error at the real next state stands in for its error at the
    imagined one. That holds only if the two are near each other, so the trace
    decays with the distance between them. Otherwise V would diverge.
    """
    settings, next_states = world.settings, paths.next_states
    rewards, discounts = paths.rewards, settings.gamma * (1 - paths.endings)
    jumps = basis.scaler(next_states) - basis.scaler(world.replay.next_states[paths.anchors])
    similarity = np.exp(-np.square(jumps / settings.trace_reach).sum(axis=1) / 2)
    decays = discounts * settings.trace_decay * (paths.continues + paths.rejoins * similarity)
    low, high = world.model.value_range(settings.gamma, world.bonus.weight if world.bonus else 0)

    # Where a path continues, its next state is the next row's state.
    breaks = np.flatnonzero(paths.continues == 0)
    end_features = basis.features_at(next_states[breaks])
    if earlier.size:
        values, end_values = earlier(paths.states)[:, 0], earlier(next_states[breaks])[:, 0]
    else:
        values = np.full(len(rewards), rewards.mean() / (1 - discounts.mean()))
        end_values = values[breaks]

    for backups_left in reversed(range(settings.backups)):
        values = values.clip(low, high)
        next_values = np.roll(values, -1)
        next_values[breaks] = end_values.clip(low, high)
        errors = _core.discounted_sums(rewards + discounts * next_values - values, decays)
        returns = values + errors
        # Far from the paths V falls back to its offset, so a low one keeps the policy near them.
        offset = returns.mean(keepdims=True) - settings.pessimism * returns.std()
        coefficients = basis.fit((returns - offset)[:, None])
        if backups_left:
            values = _core.matmul(basis.features, coefficients)[:, 0] + offset
            end_values = _core.matmul(end_features, coefficients)[:, 0] + offset
    return basis.function(coefficients, offset), root_mean_square(errors)
