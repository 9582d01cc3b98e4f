"""Keeps GPDyna's best policy so far, by simulated returns that real returns correct."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.experience import EvaluationReturns, Experience
from klrl.models.replay import Replay
from klrl.parts.functions import even_sample, with_unused_inputs
from klrl.parts.race import Entrant, best_of

_IMAGINED_STEPS = 10_000  # Each policy is simulated for about this many steps.
_MIN_STARTS, _MAX_STARTS = 12, 100
_CHAMPION_EVALUATIONS = 2  # The champion gets this many real evaluations before newer policies do.
_BIAS_RATE = 0.3  # A newly evaluated policy has this weight in the running mean `model_bias`.
_OUT_OF_RANGE_COST = 0.2  # A step outside the observed range costs this many σ of the reward.


@dataclass(frozen=True)
class Candidates(Stateful, saved_as="DynaGuard"):
    """The champion, and the few other policies that may yet replace it.

    Policies race on simulated returns from the same start states. If a policy has n real
    evaluations, each of its simulated returns is corrected by

        (Σ (real return − simulated return from that start) + model_bias)/(n + 1)

    An exact model therefore decides alone, free of the luck of a few starts. If the model overrates
    the policies that were trained in it, their real returns bring back an earlier champion.
    """

    _saved = entries("policies", "champion", "score", "judged_at", usual_gap="model_bias")

    policies: dict[int, _core.KernelFunction]  # Their keys count up from the oldest.
    champion: int = 0
    score: float = math.nan  # This is the champion's mean corrected return.
    model_bias: float = 0.0  # This is the running mean of real minus simulated returns.
    judged_at: int = 0  # Evaluations that began before this step are already in `model_bias`.

    @property
    def policy(self) -> _core.KernelFunction:
        return self.policies[self.champion]

    def next_to_evaluate(self, evaluation_returns: EvaluationReturns) -> int:
        newest = max(self.policies)
        is_unproven = len(evaluation_returns.get(self.champion, {})) < _CHAMPION_EVALUATIONS
        return self.champion if is_unproven or newest in evaluation_returns else newest

    def widened(self, count: int) -> Self:
        """The same policies, for states with `count` more columns."""
        policies = {key: with_unused_inputs(each, count) for key, each in self.policies.items()}
        return replace(self, policies=policies)

    def with_champion(self, policy: _core.KernelFunction, key: int | None = None) -> Self:
        """Makes `policy` the champion without a race. By default it counts as the newest."""
        key = max(self.policies) + 1 if key is None else key
        policies = dict(sorted((self.policies | {key: policy}).items()))
        return replace(self, policies=policies, champion=key)

    def challenged(
        self,
        challenger: _core.KernelFunction,
        replay: Replay,
        simulator: _core.Simulator,
        experience: Experience,
    ) -> Self:
        """Adds `challenger`, races all the policies, and keeps the few that still matter."""
        starts, episodes, horizon = _starts_and_horizon(replay)
        policies = self.policies | {max(self.policies) + 1: challenger}
        simulated, errors, bias, judged_at = {}, {}, self.model_bias, self.judged_at
        for key, policy in policies.items():
            returns = experience.evaluation_returns.get(key, {})
            firsts = replay.rows_of(returns)  # Its evaluations begin at these rows.
            steps, states = (firsts + replay.first_step).tolist(), replay.states[firsts]
            imagined = _imagined_returns(policy, replay, simulator, np.r_[starts, states], horizon)
            simulated[key] = imagined[: len(starts)]
            real = [returns[step] for step in steps] - replay.segment_sums(
                firsts, replay.reward_excess
            )
            errors[key] = real - imagined[len(starts) :]
            if steps and steps[0] >= self.judged_at:
                bias += _BIAS_RATE * (errors[key].mean() - bias)
            judged_at = max([judged_at, *(step + 1 for step in steps)])
        corrections = {key: (each.sum() + bias) / (len(each) + 1) for key, each in errors.items()}
        entrants = [Entrant(k, dict(enumerate(simulated[k] + corrections[k]))) for k in policies]

        champion = best_of(entrants).candidate
        # The best evaluated policy stays too, because a new champion may fail its own evaluations.
        evaluated = [each for each in entrants if each.candidate in experience.evaluation_returns]
        fallback = best_of(evaluated or entrants).candidate
        kept = (champion, fallback, experience.evaluating, max(policies))
        return replace(
            self,
            policies={key: policy for key, policy in policies.items() if key in kept},
            champion=champion,
            score=float(simulated[champion][:episodes].mean() + corrections[champion]),
            model_bias=bias,
            judged_at=judged_at,
        )


def imagined_score(
    policy: _core.KernelFunction, replay: Replay, simulator: _core.Simulator
) -> float:
    starts, _, horizon = _starts_and_horizon(replay)
    return float(_imagined_returns(policy, replay, simulator, starts, horizon).mean())


def _imagined_returns(
    policy: _core.KernelFunction,
    replay: Replay,
    simulator: _core.Simulator,
    starts: Array,
    horizon: int,
) -> Array:
    """A policy that leaves the observed range must not tie with one that stays inside it."""
    edge_cost = _OUT_OF_RANGE_COST * replay.reward_deviation
    return _core.imagined_returns(simulator, policy, starts, horizon, edge_cost)


def _starts_and_horizon(replay: Replay) -> tuple[Array, int, int]:
    """Start states, how many of them began a segment, and the steps to simulate from each.

    While there are few segments, other states stand in for the starts that are yet to come.
    """
    firsts = replay.segment_starts
    lengths = np.diff(firsts, append=len(replay))
    # A better policy may outlast an episode that terminated, but not the time limit.
    ended = replay.terminated[firsts + lengths - 1]
    if not (lengths[:-1][~ended[:-1]] == lengths.max()).any():
        lengths *= 1 + ended
    horizon = min(max(int(lengths.max()), replay.min_horizon), SEGMENT_STEPS)
    firsts = firsts[-np.clip(_IMAGINED_STEPS // horizon, _MIN_STARTS, _MAX_STARTS) :]
    others = replay.borrowed.starts if replay.borrowed else replay.states
    others = others[even_sample(len(others), max(_MIN_STARTS - len(firsts), 0))]
    return np.r_[replay.states[firsts], others], len(firsts), horizon
