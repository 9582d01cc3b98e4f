"""Clips outlying rewards, which are usually sensor faults or heavy-tailed noise."""

import numpy as np

from klrl import _core
from klrl._checks import Array

# The fences lie this many interquartile ranges beyond the quartiles. The near one is Tukey's.
_NEAR_FENCE, _FAR_FENCE = 1.5, 20.0
_RECURRENCES = 3  # An unusual reward that occurs this often is taken to be real.


def winsorized_rewards(buffer: _core.Buffer, count: int | None = None) -> Array:
    """The buffer's last `count` rewards, or all, with the unusual ones clipped unless they recur.

    Terminal steps often pay a prize or a penalty, so they are compared only with each other.
    """
    rewards, terminated = buffer.rewards, buffer.terminated
    first = 0 if count is None else len(rewards) - count
    if not terminated.any():
        return _clip_unless_recurring(rewards[first:], np.sort(rewards))
    latest = rewards[first:].copy()
    for group in (terminated, ~terminated):
        latest[group[first:]] = _clip_unless_recurring(
            latest[group[first:]], np.sort(rewards[group])
        )
    return latest


def _clip_unless_recurring(rewards: Array, ordered: Array) -> Array:
    """A reward recurs if it repeats exactly, or if clearly more rewards lie that far from the
    median on its side than on the other. Noise has two tails, and a real penalty has one.
    """
    if (count := len(ordered)) <= _RECURRENCES:
        return rewards
    lower, median, upper = ordered[[count // 4, count // 2, -1 - count // 4]].tolist()
    unit = upper - lower or abs(median)
    # Real rewards often have wide tails too, so only very long ones on both sides mean noise.
    shorter_tail = min(lower - ordered[_RECURRENCES - 1], ordered[-_RECURRENCES] - upper)
    is_near = shorter_tail > _FAR_FENCE * unit or lower == upper
    margin = unit * (_NEAR_FENCE if is_near else _FAR_FENCE)
    low, high = lower - margin, upper + margin
    unusual = np.flatnonzero((rewards < low) | (rewards > high))
    if margin == 0 or not len(unusual):  # A sparse reward among zeros must never be clipped.
        return rewards

    values = rewards[unusual]
    # Each one's band runs from half to twice its distance from the median, and has a mirror image.
    edges = ordered.searchsorted(median + np.multiply.outer([0.5, 2, -0.5, -2], values - median))
    alike, mirrored = np.abs(edges[1::2] - edges[::2])
    repeats = ordered.searchsorted(values, "right") - ordered.searchsorted(values)
    # This is a sign test of the two counts. It is twice as strict if the mirror band is not empty.
    one_sided = (alike - mirrored) ** 2 >= _RECURRENCES * (alike + mirrored) * (1 + (mirrored > 0))
    recurs = (one_sided & (alike > mirrored)) | (repeats >= _RECURRENCES)
    rewards[unusual] = np.where(recurs, values, values.clip(low, high))
    return rewards
