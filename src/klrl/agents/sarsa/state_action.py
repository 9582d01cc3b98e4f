"""Kernels over state-action pairs, and their defaults."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from klrl import _core
from klrl._checks import Array, as_points
from klrl.envs.actions import Actions
from klrl.envs.adapter import Env
from klrl.kernels import RBF, Delta, Kernel, as_kernel


def default_state_kernel(ranges: Array, space: spaces.Space[Any]) -> Kernel:
    """An RBF for observed values that span `ranges`. More of them need longer length scales."""
    count = max(1, min(int(np.count_nonzero(ranges)), _degrees_of_freedom(space)))
    return _rbf_over(ranges, min(0.17 * count, 0.8 * math.sqrt(count)))


def describe_actions(
    env: Env, actions: Actions, features: ArrayLike | None, kernel: Kernel | None
) -> tuple[Array, Kernel]:
    """A row of features for each action, and a kernel on them: those given, or the defaults."""
    if features is None and env.action_space == env.unwrapped.action_space:
        features = getattr(env.unwrapped, "action_features", None)
    unordered = features is None and isinstance(actions.space, spaces.Discrete)
    if features is None:
        features = actions.decode(np.arange(actions.count)).reshape(actions.count, -1)
    rows = as_points(features, "action_features").copy()
    if len(rows) != actions.count:
        raise ValueError(f"action_features has {len(rows)} rows for {actions.count} actions")
    if kernel is None:
        kernel = Delta(0.5) + 0.5 if unordered else _rbf_over(np.ptp(rows, axis=0), 0.6)
    return rows, as_kernel_of_width(kernel, rows.shape[1], "action_kernel")


def as_kernel_of_width(kernel: object, width: int, name: str) -> Kernel:
    checked = as_kernel(kernel, name)
    try:
        checked.diag(np.zeros((1, width)))
    except ValueError as error:
        raise ValueError(f"{name} does not fit points of {width} values: {error}") from None
    return checked


def on_columns(kernel: Kernel, columns: range) -> Kernel:
    """The same kernel, for points that lie in these columns of wider ones."""
    moved = {
        name: [columns[i] for i in dims] if dims else columns
        for name, dims in kernel.params.items()
        if name.endswith("dims")
    }
    return kernel.with_params(**moved)


def values_by_action(
    kernel: Kernel, action_kernel: Kernel, features: Array, pairs: Array, weights: Array
) -> _core.KernelFunction:
    """Q(s, a) = Σᵢ kernel(s, sᵢ)·action_kernel(a, aᵢ)·weightsᵢ, with an output for each action."""
    size = pairs.shape[1] - features.shape[1]
    states, which = np.unique(pairs[:, :size], axis=0, return_inverse=True)
    coefficients = np.zeros((len(states), len(features)))
    np.add.at(coefficients, which.reshape(-1), action_kernel(pairs[:, size:], features) * weights)
    return _core.KernelFunction(
        kernel.native, _core.Scaler(size), states, coefficients, np.zeros(len(features))
    )


def _rbf_over(ranges: Array, share: float) -> Kernel:
    return RBF(share * np.where(ranges > 0, ranges, 1.0))


def _degrees_of_freedom(space: spaces.Space[Any]) -> int:
    """A discrete value counts once, however many columns encode it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return sum(map(_degrees_of_freedom, parts))
    return spaces.flatdim(space) if space.shape is None else math.prod(space.shape)
