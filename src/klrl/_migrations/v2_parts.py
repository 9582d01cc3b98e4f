"""From format 1 to 2: the pieces that became kernel functions, buffers and regressions."""

from typing import Any

import numpy as np

from klrl._migrations.tree import Node, core_object, python_object

_STEP, _TERMINAL, _CUT, _TRUNCATED = range(4)  # the kinds of row in a format-1 table of experience


def kernel_function(
    kernel: Node, centre: Any, factors: Any, points: Any, coefficients: Any, offset: Any
) -> Node:
    scaler = {"centre": centre, "metric": factors[None]}
    state = {"points": points, "coefficients": coefficients, "offset": offset}
    return core_object("KernelFunction", {"kernel": kernel, "scaler": scaler, **state})


def policy_function(policy: Node) -> Node:
    """Format 1 kept whitened weights w, whose coefficients are L⁻ᵀw."""
    dictionary = policy["dictionary"]
    size, width = dictionary["points"].shape
    lower = np.zeros((size, size))
    lower[np.tril_indices(size)] = dictionary["factor"]
    coefficients = np.linalg.solve(lower.T, policy["weights"])
    return kernel_function(
        dictionary["kernel"],
        np.zeros(width),
        np.ones(width),
        dictionary["points"],
        coefficients,
        policy["centre"],
    )


def regression(gram: Any, weight: float, *, instrumented: bool) -> Node:
    return core_object("Regression", {"gram": gram, "weight": weight, "instrumented": instrumented})


def entrant(candidate: Any, returns: dict[int, float], kind: str = "Entrant", **more: Any) -> Node:
    pairs = {"$dict": [list(pair) for pair in returns.items()]}
    return python_object(kind, {"candidate": candidate, "returns": pairs, **more})


def race(champion: Node, challenger: Node) -> Node:
    return python_object("Race", {"champion": champion, "challenger": challenger})


def continuous_buffer(
    states: Any, actions: Any, rewards: Any, reached: Any, endings: Any, returns: Any
) -> Node:
    """A buffer of these transitions. It holds a state that repeats the one before only once."""
    visited = np.stack([states, reached], axis=1).reshape(-1, states.shape[1])
    is_new = np.append(True, (visited[1:] != visited[:-1]).any(axis=1))[: len(visited)]
    numbers = np.cumsum(is_new) - 1
    state = {
        "action_count": 0,
        "action_size": actions.shape[1],
        "capacity": max(len(states), 4000),
        "added": len(states),
        "observations": visited[is_new],
        "illegal": np.empty(0, np.int64),
        "states": numbers[::2],
        "next_states": numbers[1::2],
        "actions": actions,
        "rewards": rewards,
        "endings": endings,
        "episode_returns": returns,
    }
    return core_object("Buffer", state)


def experience_buffer(table: Any, observed: int, sigma: Any) -> Node:
    """A row was: kind, reward, return, state, mean, noise in units of σ, and clipped action.

    The actions before clipping are exact for the unfinished batch, the only one that needs them.
    """
    steps = np.flatnonzero(table[:, 0] == _STEP)
    states = table[:, 3 : 3 + observed]
    means, noise, _ = np.hsplit(table[steps, 3 + observed :], 3)
    reached = table[steps + 1, 0]
    endings = np.select([reached == _TERMINAL, reached == _TRUNCATED], [1, 2])
    return continuous_buffer(
        states[steps],
        means + sigma * noise,
        table[steps, 1],
        states[steps + 1],
        endings,
        table[steps, 2],
    )


def count_steps(table: Any) -> int:
    return int(np.count_nonzero(table[:, 0] == _STEP))
