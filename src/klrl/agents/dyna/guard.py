"""Keeps the best policy so far, by its returns in the model corrected by real returns."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.experience import Checks
from klrl.models.replay import Replay
from klrl.parts.functions import with_unused_inputs

_IMAGINED_STEPS = 10_000  # for each policy
_LEAST_STARTS, _MOST_STARTS = 12, 100
_CHAMPION_CHECKS = 2  # before newer policies get their turn
_GAP_RATE = 0.3  # the weight of a newly checked policy in the usual gap
_EDGE_COST = 0.2  # of a step outside the states seen, in deviations of the reward


@dataclass(frozen=True)
class Guard(Stateful, saved_as="DynaGuard"):
    """A policy's score is its mean imagined return, plus its *gap*: by how much its real returns
    have passed the imagined ones from the same starts. The usual gap counts as one more check.

    So an exact model decides alone, free of the luck of a few starts. Where a model flatters the
    policies that were improved in it, their checks make a proven one the champion again.
    """

    _saved = entries("policies", "champion", "score", "usual_gap", "judged_at")

    policies: dict[int, _core.KernelFunction]  # by name, which counts up
    champion: int = 0
    score: float = math.nan  # the champion's
    usual_gap: float = 0.0
    judged_at: int = 0  # checks that began before this step are in the usual gap

    @property
    def policy(self) -> _core.KernelFunction:
        return self.policies[self.champion]

    def next_to_check(self, checks: Checks) -> int:
        newest = max(self.policies)
        is_unproven = len(checks.get(self.champion, {})) < _CHAMPION_CHECKS
        return self.champion if is_unproven or newest in checks else newest

    def widened(self, count: int) -> Self:
        """For states with `count` more columns."""
        policies = {name: with_unused_inputs(each, count) for name, each in self.policies.items()}
        return replace(self, policies=policies)

    def challenged(
        self,
        challenger: _core.KernelFunction,
        replay: Replay,
        simulator: _core.Simulator,
        checks: Checks,
        playing: int | None,
    ) -> Self:
        """Adds `challenger`, scores every policy, and keeps the few that still matter.

        `playing` names a policy whose check is under way.
        """
        starts, horizon = _starts_and_horizon(replay)
        policies = self.policies | {max(self.policies) + 1: challenger}
        means, gaps, usual_gap, judged_at = {}, {}, self.usual_gap, self.judged_at
        for name, policy in policies.items():
            returns = checks.get(name, {})
            checked = replay.rows_of(returns)  # the first row of each of its checks
            steps, rows = (checked + replay.first_step).tolist(), np.union1d(starts, checked)
            imagined = _imagined_returns(policy, replay, simulator, rows, horizon)
            means[name] = imagined[rows.searchsorted(starts)].mean()
            real = [returns[step] for step in steps] - replay.segment_sums(checked, replay.glitches)
            gaps[name] = real - imagined[rows.searchsorted(checked)]
            if steps and steps[0] >= self.judged_at:
                usual_gap += _GAP_RATE * (gaps[name].mean() - usual_gap)
            judged_at = max([judged_at, *(step + 1 for step in steps)])
        scores = {
            n: means[n] + (each.sum() + usual_gap) / (len(each) + 1) for n, each in gaps.items()
        }

        champion = max(reversed(policies), key=scores.__getitem__)  # ties go to the newer
        # The best checked policy stays too, as a new champion may yet fail its own checks.
        proven = max(checks.keys() & policies.keys(), key=scores.__getitem__, default=champion)
        kept = (champion, proven, playing, max(policies))
        return replace(
            self,
            policies={name: policy for name, policy in policies.items() if name in kept},
            champion=champion,
            score=float(scores[champion]),
            usual_gap=usual_gap,
            judged_at=judged_at,
        )


def imagined_score(
    policy: _core.KernelFunction, replay: Replay, simulator: _core.Simulator
) -> float:
    starts, horizon = _starts_and_horizon(replay)
    return float(_imagined_returns(policy, replay, simulator, starts, horizon).mean())


def _imagined_returns(
    policy: _core.KernelFunction,
    replay: Replay,
    simulator: _core.Simulator,
    starts: NDArray[np.intp],
    horizon: int,
) -> Array:
    """A policy that drifts out of all that has been seen must not tie with one that stays."""
    edge_cost = _EDGE_COST * replay.reward_deviation
    return _core.imagined_returns(simulator, policy, starts.tolist(), horizon, edge_cost)


def _starts_and_horizon(replay: Replay) -> tuple[NDArray[np.intp], int]:
    """The first steps of the latest segments, and for how many steps to imagine each."""
    firsts = replay.segment_starts
    lengths = np.diff(firsts, append=len(replay))
    # A better policy may outlast an episode that ended by itself, but not the time limit.
    ended = replay.terminated[firsts + lengths - 1]
    if not (lengths[:-1][~ended[:-1]] == lengths.max()).any():
        lengths *= 1 + ended
    horizon = min(max(int(lengths.max()), replay.least_horizon), SEGMENT_STEPS)
    return firsts[-np.clip(_IMAGINED_STEPS // horizon, _LEAST_STARTS, _MOST_STARTS) :], horizon
