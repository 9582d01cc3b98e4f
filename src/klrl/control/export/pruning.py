"""Drops a policy's points by KOMP, and measures what that does to its actions."""

from bisect import bisect_left
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic

import numpy as np

from klrl import _core
from klrl._checks import Array, as_array
from klrl.control.function_policy import AnyPolicy, FunctionPolicy
from klrl.control.policy import best_legal
from klrl.parts.data_pruning import prune_on_rows
from klrl.parts.functions import even_sample

FEWEST_STATES, _MOST_STATES = 20, 20_000


@dataclass(frozen=True)
class ActionError:
    """For each component of the action; for discrete actions, one share and no `largest`."""

    typical: Array
    largest: Array | None
    where: str

    @property
    def worst(self) -> float:
        return float(self.typical.max())

    def __str__(self) -> str:
        if self.largest is None:
            return f"On {self.where}, {self.worst:.2%} of the actions changed."
        typical, largest = (
            ", ".join(f"{value:.3g}" for value in each) for each in (self.typical, self.largest)
        )
        return (
            f"On {self.where}, the action changed by {typical} in root mean square, and by at "
            f"most {largest}."
        )


def states_of(policy: FunctionPolicy, observations: Any, episode_starts: Any) -> Array:
    """The policy's inputs. With a memory, the observations are successive steps."""
    try:
        rows, _ = policy.interface.observations.rows(observations)
    except ValueError as error:
        raise ValueError(f"observations must be a batch as predict takes it: {error}") from None
    if len(rows) < FEWEST_STATES:
        raise ValueError(f"observations must hold at least {FEWEST_STATES} rows, got {len(rows)}")
    starts = np.zeros(len(rows)) if episode_starts is None else episode_starts
    if (starts := as_array(starts, "episode_starts")).shape != (len(rows),):
        raise ValueError(f"episode_starts must hold a flag for each of {len(rows)} observations")
    if (memory := policy.memory) is None:
        return rows
    states, carried = [], None
    for row, is_start in zip(rows[:, None], starts, strict=True):
        states.append(memory.states(row, memory.read(carried, is_start, 1)))
        action = policy._act(states[-1], policy._legal_actions(row, None), None)
        carried = memory.carry(states[-1], policy.interface.actions.applied(action))
    return np.concatenate(states)


def prune(
    policy: AnyPolicy, states: Array | None, max_size: int, tol: float
) -> tuple[AnyPolicy, ActionError | None]:
    """About the fewest points whose error is within `tol`, and at most `max_size`, which wins."""
    whole = policy.function.size
    if whole == 0 or (max_size >= whole and tol == 0):
        return policy, None
    pruner, most = _Pruner(policy, states), min(max_size, whole - 1)
    best = cache(pruner.best)
    if tol and best(most)[1].worst <= tol:
        return best(bisect_left(range(most), True, key=lambda size: best(size)[1].worst <= tol))
    return best(most) if max_size < whole else (policy, None)


class _Pruner(Generic[AnyPolicy]):
    def __init__(self, policy: AnyPolicy, states: Array | None) -> None:
        self._policy, function = policy, policy.function
        if states is None:
            self._fitted, self._measured = function.points, _unscaled_points(function)
            self._where = f"those {function.size} points, which may understate the error in use"
            self._masks = None  # a scaler may have dropped their columns
        else:
            states = states[np.sort(even_sample(len(states), _MOST_STATES))]
            # Neighbouring steps are alike, so those held out are the last quarter, in one piece.
            fitted, self._measured = np.split(states, [3 * len(states) // 4])
            self._fitted = function.scaler(fitted)
            self._where = f"{len(self._measured):,} held-out observations"
            observed = self._measured[:, : policy.interface.observations.size]
            self._masks = policy._legal_actions(observed, None)
        self._actions = self._actions_of(function)

    def best(self, size: int) -> tuple[AnyPolicy, ActionError]:
        policy, function = self._policy, self._policy.function
        weights, units = function.coefficients, np.ones(len(function.offset))
        if policy.interface.actions.count:  # what all the scores share does not choose an action
            weights = weights - weights.mean(axis=1, keepdims=True)
        else:  # so that an action in small units counts as much as the others
            ranges = np.ptp(self._actions, axis=0)
            units = np.where(ranges > 0, ranges, ranges.max() or 1.0)
        kept = prune_on_rows(policy.kernel, function.points, weights / units, self._fitted, 0, size)
        small = _core.KernelFunction(
            function.kernel,
            function.scaler,
            kept.points,
            kept.weights * units,
            function.offset,
            function.slopes,
        )
        pruned = copy(policy)
        pruned.function = small
        return pruned, self._error(small)

    def _error(self, small: _core.KernelFunction) -> ActionError:
        changes = np.abs(self._actions_of(small) - self._actions)
        if self._policy.interface.actions.count:
            return ActionError((changes > 0).mean(axis=0), None, self._where)
        return ActionError(np.sqrt((changes**2).mean(axis=0)), changes.max(axis=0), self._where)

    def _actions_of(self, function: _core.KernelFunction) -> Array:
        actions, values = self._policy.interface.actions, function(self._measured)
        if actions.count:
            return best_legal(values, self._masks, 0, None)[:, None].astype(float)
        return actions.applied(values)


def _unscaled_points(function: _core.KernelFunction) -> Array:
    """Inputs that the scaler maps to the points. What it ignores is left at its centre."""
    centre, metric = function.scaler.centre, function.scaler.metric
    if len(metric) > 1:
        units = np.abs(metric).max(axis=1)
        units[units == 0] = 1
        offsets: Array = function.points @ np.linalg.pinv(metric / units[:, None]) / units
        return centre + offsets
    return centre + function.points / np.where(metric == 0, np.inf, metric)
