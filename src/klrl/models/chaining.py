"""Rows chain where one's next observation is the following one's observation."""

import numpy as np

from klrl._checks import Array
from klrl.envs.masks import Flags

_ROUNDING = 1e-6  # A reading may differ by this share between the two rows that hold it.
_SAMPLED_LINKS = 50
_LEAST_PERMUTED_LINKS = 8


def links(states: Array, next_states: Array) -> Flags:
    """Whether each row but the last chains to the following one."""
    return same_rows(next_states[:-1], states[1:])


def same_rows(first: Array, second: Array) -> Flags:
    return np.asarray(_same(first, second).all(axis=1))


def runs_backwards(states: Array, next_states: Array) -> bool:
    """Whether the rows chain from the last to the first. Independent rows chain neither way."""
    return _chains_better(links(next_states, states), links(states, next_states), least=1)


def require_same_column_order(states: Array, next_states: Array) -> None:
    """Refuses a log that chains, in either direction, only once its columns are permuted."""
    as_given = links(states, next_states) | links(next_states, states)
    if len(broken := np.flatnonzero(~as_given)) < _LEAST_PERMUTED_LINKS:
        return
    from scipy.optimize import linear_sum_assignment  # type: ignore[import-untyped]

    sample = broken[:: max(len(broken) // _SAMPLED_LINKS, 1)]
    for reached, started in [(next_states[:-1], states[1:]), (next_states[1:], states[:-1])]:
        # Half a vote for the given order settles ties between equal columns.
        votes = np.eye(states.shape[1]) / 2
        for row in sample:
            votes += _same(reached[row], started[row, :, None])
        _, order = linear_sum_assignment(votes, maximize=True)
        if _chains_better(same_rows(reached[:, order], started), as_given, _LEAST_PERMUTED_LINKS):
            raise ValueError(
                "next_observations has its columns in another order than observations: the rows "
                f"chain only if its columns are taken as {order.tolist()}. Nothing was added"
            )


def _chains_better(challenger: Flags, incumbent: Flags, least: int) -> bool:
    """Links that hold both ways, as while a plant is at rest, are no evidence."""
    won, lost = (challenger & ~incumbent).sum(), (incumbent & ~challenger).sum()
    return bool(won >= max(least, 3 * lost, (~(challenger & incumbent)).sum() / 3))


def _same(first: Array, second: Array) -> Flags:
    with np.errstate(over="ignore"):
        return np.abs(first - second) <= _ROUNDING * np.abs(second)
