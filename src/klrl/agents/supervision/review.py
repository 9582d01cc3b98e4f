"""The supervisor's share of an update. It changes nothing, so the plant may run on meanwhile."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.agents.supervision.baseline import Baseline
from klrl.agents.supervision.cloning import clone_controller, is_feedback, with_gain
from klrl.agents.supervision.pairing import (
    PlantModel,
    Scenarios,
    Unpaired,
    compare,
    compare_unpaired,
)
from klrl.agents.supervision.reference import Reference
from klrl.agents.supervision.rules import Rules
from klrl.agents.supervision.settings import SupervisorSettings
from klrl.agents.supervision.stretches import KEPT_STEPS, Stretch, latest, rows_of, total_steps
from klrl.control.fixed_policy import ControlLaw, FixedPolicy
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds

REFERENCE_STEPS = 500  # that the baseline must take alone, before anything else is tried
_GAIN_FACTORS = 1.4, 1.9, 2.6
_FREQUENT_TRIPS = 10
_LEAST_CLONED = 10  # steps
_MONITORED_STEPS = 1500  # the latest ones of the policy in control


@dataclass(frozen=True)
class Score(Stateful, saved_as="TrialScore"):
    """A fixed policy's cost on real steps. All but `steps` are ratios."""

    _saved = entries(
        "steps", "paired", "upper_bound", "unpaired", "unpaired_error", "over_incumbent"
    )

    steps: int = 0
    paired: float = math.nan  # to the baseline's, relived on the same disturbances
    upper_bound: float = math.nan  # of that
    unpaired: float = math.nan  # to the baseline's cost on its own real steps
    unpaired_error: float = math.nan  # the standard error of its logarithm
    over_incumbent: float = math.nan  # to that of the policy in control, relived

    def wins(self, margin: float) -> bool:
        """A model pairs the comparison, but the real costs alone must also favour the policy."""
        is_clear = self.upper_bound <= 1 - margin and not self.over_incumbent > 1 - margin
        return is_clear and self.unpaired * math.exp(self.unpaired_error) <= 1

    def exceeds(self, ratio: float) -> bool:
        """Whether either comparison shows a cost above this share of the baseline's."""
        return max(self.paired, self.unpaired * math.exp(-2 * self.unpaired_error)) > ratio


class Entrant(NamedTuple):
    trial: int  # its number
    policy: ControlLaw


@dataclass(frozen=True)
class Review:
    """It starts as a copy of what the supervisor knows. `measured`, then `judged`, fill it in."""

    settings: SupervisorSettings
    rules: Rules
    bounds: ActionBounds | None
    stretches: list[Stretch]
    has_baseline: bool
    baseline: Baseline | None  # a copy, if there is a log to check and it can be copied
    reference: Reference | None
    clone: FixedPolicy | None  # of the baseline, for the model to run
    cloned_steps: int
    clone_bias: float  # the baseline's real cost over its clone's in the model, at most 1
    incumbent: Entrant | None
    challenger: Entrant | None
    failed: list[ControlLaw]

    accepted: frozenset[Stretch] = frozenset()  # of a log, as the baseline's own
    is_needed: bool = True  # False if there is no baseline, and no controller made the log
    has_tripped: bool = False
    # The plant trips often, and always at limits that candidates keep. Waiting is then no safer.
    may_prevent_trips: bool = False
    candidate: ControlLaw | None = None
    predicted: float = math.nan  # the candidate's cost over the present controller's, in the model
    incumbent_score: Score | None = None
    challenger_score: Score | None = None

    def measured(self, replay: Replay, rng: np.random.Generator) -> Self:
        """Finds which steps are the baseline's, how it does on them, and a clone of it."""
        logged = self._in(replay, [each for each in self.stretches if each.role == "log"])
        accepted = self._reproduced(replay, logged) if self.has_baseline else logged
        own = self._in(replay, [each for each in self.stretches if each.role == "baseline"])
        own = latest(sorted([*own, *accepted], key=lambda each: each.first), KEPT_STEPS)
        trips = _trips(replay)
        review = replace(
            self,
            accepted=frozenset(accepted),
            has_tripped=bool(trips.any()),
            may_prevent_trips=bool(
                trips.sum() >= _FREQUENT_TRIPS and self.rules.reaches_limits(replay)[trips].all()
            ),
        )
        steps = total_steps(own)
        if steps < _LEAST_CLONED:
            return replace(review, is_needed=self.has_baseline or self.clone is not None)

        stretches = [rows_of(each, replay.first_step) for each in own]
        # The clone that acts for a log's controller is fitted to that log, and never to itself.
        if steps >= 2 * self.cloned_steps and (self.has_baseline or accepted):
            rows = np.concatenate(stretches)
            clone, errors = clone_controller(
                replay, rows, self.bounds, rng, will_act=not self.has_baseline
            )
            if not (self.has_baseline or self.clone or is_feedback(replay, rows, errors, rng)):
                return replace(review, is_needed=False)
            review = replace(review, clone=clone, cloned_steps=steps)
        if steps < REFERENCE_STEPS:  # too few so far, or they have left the buffer
            return review
        demands = self.rules.demands(
            np.roll(replay.states, 1, axis=0), replay.states, replay.follows
        )
        return replace(review, reference=Reference.measure(replay, stretches, self.bounds, demands))

    def judged(self, replay: Replay, candidate: ControlLaw, model: PlantModel) -> Self:
        """Scores the policies that have acted, and lets the model choose what to try next."""
        review = replace(self, candidate=candidate)
        recent = self._in(replay, self.stretches)
        if not (self.reference and self.reference.usual_cost and self.clone and recent):
            return review
        usual = None
        if own := [each for each in recent if each.role == "baseline" or each in self.accepted]:
            scenarios = self._scenarios(replay, model, latest(own, KEPT_STEPS))
            real = scenarios.real_costs(replay.rewards + replay.reward_excess.clip(min=0))
            relived = scenarios.costs(self.clone).sum()
            bias = float(real.sum() / relived) if relived > real.sum() else 1.0
            review, usual = replace(review, clone_bias=bias), (real, scenarios.demand(self.clone))

        scenarios = self._scenarios(replay, model, latest(recent, KEPT_STEPS))
        review = review._with_choice(candidate, scenarios)
        return replace(
            review,
            incumbent_score=review._score(self.incumbent, replay, model, usual),
            challenger_score=review._score(self.challenger, replay, model, usual),
        )

    def _with_choice(self, proposed: ControlLaw, scenarios: Scenarios) -> Self:
        """A retuned baseline goes first if it promises enough, as it cannot exploit the model."""
        assert self.clone
        if self.incumbent:
            present = scenarios.costs(self.incumbent.policy.without_range()).sum()
        else:
            present = self.clone_bias * scenarios.costs(self.clone).sum()
        tried = [*self.failed, *([self.challenger.policy] if self.challenger else [])]
        review = replace(self, predicted=math.inf)
        for group in (self._retuned(proposed), [proposed]):
            for policy in group:
                if present and not any(map(policy.acts_as, tried)):
                    ratio = float(scenarios.costs(policy).sum() / present)
                    if ratio < review.predicted:
                        review = replace(review, candidate=policy, predicted=ratio)
            if review.predicted <= self.settings.promise_needed:
                break
        return review

    def _retuned(self, proposed: ControlLaw) -> list[ControlLaw]:
        """The baseline with higher gains. A model too rough to plan in can often choose those."""
        may_retune = self.bounds and self.rules.may_retune_baseline
        if not (may_retune and self.clone and self.clone.function.slopes.any()):
            return []
        clone = replace(self.clone, observed_range=proposed.observed_range)
        return [with_gain(clone, factor) for factor in _GAIN_FACTORS]

    def _score(
        self,
        entrant: Entrant | None,
        replay: Replay,
        model: PlantModel,
        usual: tuple[Array, Array] | None,
    ) -> Score | None:
        """`usual` is the cost and the demand of each of the baseline's blocks."""
        assert self.reference and self.clone
        played = [each for each in self.stretches if entrant and each.trial == entrant.trial]
        played = [each for each in played if each.role != "dither"]
        if not (played := self._in(replay, played)):
            return None
        if entrant is self.incumbent:
            played = latest(played, _MONITORED_STEPS)
        scenarios, steps = self._scenarios(replay, model, played), total_steps(played)
        # Every penalty counts in full, and a freak prize does not.
        costs = scenarios.real_costs(replay.rewards + replay.reward_excess.clip(max=0))
        baseline = self.clone_bias * scenarios.costs(self.clone)
        paired = compare(costs, baseline, self.settings.risk)
        if usual:
            unpaired = compare_unpaired(costs, scenarios.demand(self.clone), *usual)
        else:  # the baseline's steps have left the buffer, and only their mean is known
            error = costs.std() / costs.mean() / math.sqrt(len(costs)) if costs.any() else 0.0
            unpaired = Unpaired(float(costs.mean() / self.reference.usual_cost), float(error))
        score = Score(steps, *paired, *unpaired)
        if self.incumbent and entrant is not self.incumbent:
            incumbent = scenarios.costs(self.incumbent.policy.without_range())
            ratio = compare(costs, incumbent, self.settings.risk).ratio
            score = replace(score, over_incumbent=ratio)
        return score

    def _scenarios(self, replay: Replay, model: PlantModel, stretches: list[Stretch]) -> Scenarios:
        assert self.reference
        rows: list[NDArray[np.intp]] = [rows_of(each, replay.first_step) for each in stretches]
        return Scenarios(rows, replay, model, self.reference, self.bounds)

    def _reproduced(self, replay: Replay, logged: list[Stretch]) -> list[Stretch]:
        """The log's last stretches, back to the first that the baseline would not have made."""
        count = 0
        with suppress(Exception):  # the user's code fails on this log, so it did not make it
            for stretch in reversed(logged if self.baseline else []):
                assert self.baseline
                rows = rows_of(stretch, replay.first_step)
                if not self.baseline.reproduces(replay.states[rows], replay.actions[rows]):
                    break
                count += 1
        return logged[len(logged) - count :]

    @staticmethod
    def _in(replay: Replay, stretches: list[Stretch]) -> list[Stretch]:
        """Those that are evidence, and still in the buffer."""
        return [each for each in stretches if each.first >= replay.first_step and each.is_evidence]


def _trips(replay: Replay) -> Mask:
    """A trip is an ending that costs more than any step that goes on."""
    if not len(others := replay.rewards[~replay.terminated]):
        return np.zeros(len(replay), bool)
    trips: Mask = replay.terminated & (replay.rewards + replay.reward_excess < min(others.min(), 0))
    return trips
