"""Where imagined paths start: at real steps, and at new states that are made from those."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.models.replay import Replay

_CROSSOVERS = 2000
_NO_ANCHOR = -1


def crossovers(replay: Replay, visits: _core.KernelFunction, rng: np.random.Generator) -> Array:
    """States that take each column from one of two real ones, mostly where few steps have been.

    A few episodes leave most states unvisited, though the model often knows them well. A policy
    that never met them in the model would fail at the first start that is unlike those so far.
    """
    first, second = replay.states[rng.integers(len(replay), size=(2, _CROSSOVERS))]
    states = np.where(rng.random(first.shape) < 0.5, first, second)
    chances = 1 / (1 + visits(states)[:, 0])
    drawn: Array = states[rng.choice(_CROSSOVERS, _CROSSOVERS, p=chances / chances.sum())]
    return drawn


def draw_starts(
    replay: Replay, others: Array, share: float, count: int, rng: np.random.Generator
) -> tuple[Array, list[int]]:
    """States, and the real step that each is from. A `share` of them are `others`, from no step.

    Of the real ones a tenth begin a segment, and half the others are in the latest fifth.
    """
    steps = len(replay)
    spans = np.where(rng.random(count) < 0.5, min(max(steps // 5, 1000), steps), steps)
    firsts = rng.choice(replay.segment_starts, count)
    rows = np.where(rng.random(count) < 0.1, firsts, steps - 1 - rng.integers(spans))
    states, made = replay.states[rows], int(share * count)
    states[:made], rows[:made] = rng.choice(others, made), _NO_ANCHOR
    return states, rows.tolist()
