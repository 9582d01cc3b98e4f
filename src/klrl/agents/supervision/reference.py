"""How the baseline usually does, measured on its own steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.recorder import SHORT_SEGMENT_STEPS
from klrl.agents.supervision.alarms import Alarms
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds

BLOCK_STEPS = 10  # over which the dither's cost is watched
_SWING_SPREADS = 2.0  # a swing of an action is a reversal by this many standard deviations
_LEAST_SWING = 0.1  # and by at least this, in halves of its range
_LEAST_SWING_LIMIT = 6.0
_CALM_SPREADS = 2.0


@dataclass(frozen=True)
class Reference(Stateful, saved_as="BaselineReference"):
    """A step's *cost* is `best_reward` minus its reward, so that shares of it have a meaning.

    An episode that terminates earns nothing more, so it costs `best_reward` for each step by which
    its stretch falls short of `full_length`.
    """

    _saved = entries(
        "best_reward",
        "full_length",
        "usual_cost",
        "median_cost",
        "cusum_limit",
        "spread",
        "move",
        "swing_amplitudes",
        "swing_limit",
        "setpoints",
        "calm_range",
        "usual_demand",
        "cost_of_demand",
    )

    best_reward: float
    full_length: int
    usual_cost: float  # the mean for a step
    median_cost: float  # for a step, over blocks of `BLOCK_STEPS`
    cusum_limit: float
    spread: Array  # the standard deviation of each action
    move: Array  # the root mean square change of each action in a step
    swing_amplitudes: Array
    swing_limit: float
    setpoints: list[int]  # the observed columns that seldom change
    calm_range: Array  # of the observations; outside it the plant is upset, and gets no dither
    usual_demand: float  # the mean for a step; see `Rules.demands`
    cost_of_demand: float  # what the baseline goes on to pay for each unit of it

    @classmethod
    def measure(
        cls,
        replay: Replay,
        stretches: list[NDArray[np.intp]],
        bounds: ActionBounds | None,
        demands: Array,
    ) -> Self:
        """`stretches` holds the rows of each of the baseline's. `demands` has one for each row."""
        best = float(replay.rewards.max())
        if replay.terminated.any() or not np.ptp(replay.rewards):
            best = max(best, 0.0)
        unended = [len(each) for each in stretches if not replay.terminated[each[-1]]]
        full_length = max(*map(len, stretches), max(unended, default=SHORT_SEGMENT_STEPS))
        rows = np.concatenate(stretches)

        # A freak penalty must not make the baseline easy to beat, so it is clipped here.
        costs = [
            best - (replay.rewards + replay.reward_excess.clip(min=0))[each] for each in stretches
        ]
        for each, stretch in zip(costs, stretches, strict=True):
            each[-1] += replay.terminated[stretch[-1]] * best * (full_length - len(stretch))
        every = np.concatenate(costs).clip(min=0)
        usual = float(every.mean())
        blocks = np.array_split(every, max(len(every) // BLOCK_STEPS, 1))

        spread = replay.actions[rows].std(axis=0)
        changes = [np.diff(replay.actions[each], axis=0) for each in stretches]
        move = np.sqrt(np.square(np.concatenate(changes)).sum(axis=0) / len(rows))
        # Discrete actions switch by nature, so no switch counts as a swing.
        least = _LEAST_SWING * bounds.unit if bounds else np.inf
        amplitudes = np.maximum(_SWING_SPREADS * spread, least)

        alarms, swings, setpoints = Alarms(), 0.0, replay.held_columns
        is_new = (replay.next_states != replay.states)[:, setpoints].any(axis=1) | ~replay.chained
        for row in rows:
            swings = max(swings, alarms.add_action(replay.actions[row], amplitudes))
            if is_new[row]:
                alarms.allow_for_new_setpoint()
        reach = _CALM_SPREADS * replay.states[rows].std(axis=0)
        reach[setpoints] = reach[replay.scales.drifting | replay.scales.two_valued] = np.inf
        peaks = [_cusum_peak(each - usual) for each in costs]
        return cls(
            best,
            full_length,
            usual,
            float(np.median([block.mean() for block in blocks])),
            max(float(np.quantile(peaks, 0.95)), usual * full_length / 2),
            spread,
            move,
            amplitudes,
            max(2 * swings, _LEAST_SWING_LIMIT),
            setpoints,
            replay.states[rows].mean(axis=0) + np.stack([-reach, reach]),
            float(demands[rows].mean()),
            _cost_of_demand(costs, [demands[each] for each in stretches]),
        )

    def is_calm(self, observation: Array) -> bool:
        low, high = self.calm_range
        return bool(((observation >= low) & (observation <= high)).all())

    def cost(self, reward: float, terminated: bool, stretch_steps: int) -> float:
        """Of a stretch's step number `stretch_steps`, counted from 1."""
        missed = max(self.full_length - stretch_steps, 0) if terminated else 0
        return max(self.best_reward - reward, 0.0) + self.best_reward * missed


def _cost_of_demand(costs: list[Array], demands: list[Array]) -> float:
    """The slope of the stretches' mean costs in their demands, which explain at most all cost."""
    cost, demand = (np.array([each.mean() for each in series]) for series in (costs, demands))
    weights = np.array([*map(len, costs)])
    centred = demand - np.average(demand, weights=weights)
    if not (variance := np.average(centred**2, weights=weights)) > 0:
        return 0.0
    slope = np.average(centred * cost, weights=weights) / variance
    return float(np.clip(slope, 0, (weights * cost).sum() / (weights * demand).sum()))


def _cusum_peak(excesses: Array) -> float:
    sums = np.cumsum(np.r_[0, excesses])
    return float((sums - np.minimum.accumulate(sums)).max())
