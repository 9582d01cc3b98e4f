"""Stands between a learner and a plant, and lets only a policy that has won there control it."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.agents.recorder import SHORT_SEGMENT_STEPS, Outcome, Recorder
from klrl.agents.supervision.alarms import Alarms
from klrl.agents.supervision.baseline import Baseline
from klrl.agents.supervision.dither import FULL_DITHER_STEPS, Dither
from klrl.agents.supervision.reference import Reference
from klrl.agents.supervision.review import REFERENCE_STEPS, Entrant, Review, Score
from klrl.agents.supervision.rules import Rules
from klrl.agents.supervision.settings import SupervisorSettings
from klrl.agents.supervision.stretches import KEPT_STEPS, Role, Stretch, latest, pruned, total_steps
from klrl.control.fixed_policy import ControlLaw, FixedPolicy
from klrl.control.policy import best_legal

LEAST_DITHERED_STEPS = 200  # before a trial, unless a log shows what the actions do
STAND_IN_STEPS = 25  # that the baseline goes on for, once the plant is back in a policy's range
_RECOVERY_STEPS = 100  # that the baseline has to itself after harm
_ADVANCE_STEPS, _SAVED_STEPS = 600, 3000  # whose budget may be spent at first, and saved up
_RESERVE_STEPS = 1000  # whose budget a trial needs in hand, once some have failed
_FULL_REFERENCE_STEPS = 2000  # until then, every third stretch or so has no dither
_INCUMBENT_TOLERANCE = 2.0  # widens the alarms' limits, as a policy in control runs for ever
_REMEMBERED_FAILURES = 2
_EARLIEST_LOSS = 0.6  # of `trial_steps`, before which a small loss may be bad luck
_LOSS, _CLEAR_LOSS = 1.1, 1.5  # cost ratios that end a trial after that, and at any update
_LEAST_CLONE_BIAS = 1 / 1.1  # for a clone to act in place of a baseline
_OVERRIDE = 0.02  # the least change that counts as another action, in halves of the range


class Supervisor(Stateful, saved_as="Supervisor"):
    """At each step one of three controllers acts:

    - The `challenger`, a fixed candidate on trial. The first sign of harm ends the trial.
    - The `incumbent`, which won its trial. It loses control at a sign of harm, or once it trails
      the baseline, and only a new trial can give control to a policy again.
    - The baseline, with dither while the budget lasts.

    `choose` and `observe` use no model. Trials start and are decided when a `Review` is adopted.
    """

    _saved = entries(
        "settings",
        "has_baseline",
        "stretches",
        "reference",
        "clone",
        "cloned_steps",
        "clone_bias",
        "incumbent",
        "challenger",
        "winner",
        "failed",
        "candidate",
        "trials",
        "score",
        "predicted",
        "last_event",
        "credit",
        "has_tripped",
        "dither",
        "is_excited",
        "alarms",
        "stand_in_steps",
        "acting",
        "undithered",
    )
    # Files hold no code, and the recorder is saved with the learner. The agent sets these.
    baseline: Baseline | None = None
    recorder: Recorder
    rules: Rules
    baseline_is_running = False  # whether it chose the last action, and so needs no reset

    def __init__(self, settings: SupervisorSettings, seed: int, *, has_baseline: bool) -> None:
        self.settings = settings
        self.has_baseline = has_baseline  # if not, the clone of a log's controller stands for it
        self.stretches: list[Stretch] = []
        self.reference: Reference | None = None
        self.clone: FixedPolicy | None = None
        self.cloned_steps, self.clone_bias = 0, 1.0
        self.incumbent: Entrant | None = None
        self.challenger: Entrant | None = None
        self.winner: Entrant | None = None  # that waits for the user's approval
        self.failed: list[ControlLaw] = []  # the latest few, which are not tried again
        self.candidate: ControlLaw | None = None  # the next to try
        self.trials = 0
        self.score = Score()  # the challenger's, or else the incumbent's or the winner's
        self.predicted, self.last_event = math.nan, ""
        self.credit = settings.budget * _ADVANCE_STEPS  # in steps of the baseline's usual cost
        self.has_tripped = False  # whether the plant has, in a way that rules out experiments
        self.dither = Dither(seed)
        self.is_excited = False  # whether a log shows what the actions do
        self.alarms = Alarms()
        self.stand_in_steps = 0  # left until a policy may act again
        self.acting: tuple[Role, int] = "baseline", 0  # the last step's role and trial
        self.undithered: Array = np.zeros(0)  # the action that its controller chose

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.stretches = [Stretch(*each) for each in self.stretches]
        for name in ("incumbent", "challenger", "winner"):
            setattr(self, name, state[name] and Entrant(*state[name]))

    # Each step.

    def choose(self, observation: Array, legal: Mask, forecast: Array | None = None) -> Array:
        recorder = self.recorder
        if self.has_baseline:
            self.require_baseline()
        elif self.clone_bias < _LEAST_CLONE_BIAS:
            raise RuntimeError(
                f"the clone of the log's controller would cost {1 / self.clone_bias:.2f} times as "
                "much as that did; give the controller itself, with baseline= or set_baseline"
            )
        role, entrant = self._next_role(observation)
        if entrant:
            outputs = self._outputs(entrant.policy, observation, forecast)
        else:
            outputs = self._baseline_outputs(observation)
        if recorder.bounds:
            action = recorder.bounds.clip(outputs)
        else:
            action = best_legal(outputs[None], legal, 0, None).astype(np.float64)
        self.undithered = action = self.rules.feasible(action)
        if role == "dither" and self._may_dither(observation):
            size = self.dither.size(recorder.bounds, self.settings)
            action = self.rules.feasible(self.dither.perturb(action, legal, size))
        self.acting, self.baseline_is_running = (role, entrant.trial if entrant else 0), not entrant
        recorder.pending = observation, legal, action
        return action

    def _may_dither(self, observation: Array) -> bool:
        is_calm = self.reference is not None and self.reference.is_calm(observation)
        return is_calm and not self.rules.is_near_limits(observation)

    def _next_role(self, observation: Array) -> tuple[Role, Entrant | None]:
        if not self.recorder.trail.steps:  # an episode begins
            self.stand_in_steps = 0
        elif self._has_strayed(observation):
            self._stop("the plant left the range that it was trained for")
        entrant = self.challenger or self.incumbent
        if entrant and entrant.policy.outside(observation):
            self.stand_in_steps = max(self.stand_in_steps, STAND_IN_STEPS)
        if self.stand_in_steps:
            return "stand-in", None
        if self.challenger:
            return "trial", entrant
        plain: Role = "policy" if entrant else "baseline"
        if self.recorder.segment_steps and self.acting[0] in (plain, "dither"):
            dithers = self.acting[0] == "dither" and self.reference is not None and not self.winner
        else:
            dithers = self._dither_is_due()
        return "dither" if dithers else plain, entrant

    def _has_strayed(self, observation: Array) -> bool:
        """Whether the policy that acted has let the plant out of its range, and no setpoint has."""
        entrant = self.challenger or self.incumbent
        if not (entrant and entrant.trial == self.acting[1] and self.reference):
            return False
        outside = entrant.policy.columns_outside(observation)
        return bool(outside.any() and not outside[self.reference.setpoints].any())

    def _dither_is_due(self) -> bool:
        """It is asked as a stretch begins, so that the plain ones are a fair sample."""
        if self._why_no_experiment() or not self.settings.dither:
            return False
        if self.incumbent:  # every other stretch, for a while
            return self.dither.steps < FULL_DITHER_STEPS and self.acting[0] != "dither"
        wanted = min(REFERENCE_STEPS + self.dither.steps // 2, _FULL_REFERENCE_STEPS)
        return self.baseline_steps >= wanted

    def _why_no_experiment(self) -> str | None:
        """What rules out both dither and trials, if anything does."""
        if self.winner:
            return "A policy is waiting for approval."
        if self.has_tripped and not self.settings.allow_trips:
            return (
                "The plant has tripped, and dither or a trial might cause one more trip. "
                "agent.set_supervision(allow_trips=True) accepts that risk."
            )
        if not self.reference:
            steps = min(self.baseline_steps, REFERENCE_STEPS)
            return f"The baseline must first be measured: {steps} of {REFERENCE_STEPS} steps."
        if not self.reference.usual_cost:
            return "The baseline has always had the best reward seen, so nothing is tried."
        if self.credit <= 0:
            return "The budget for dither and trials is spent, and builds up again with each step."
        return None

    @property
    def baseline_steps(self) -> int:
        return total_steps(s for s in self.stretches if s.role == "baseline" and s.is_evidence)

    def _outputs(self, law: ControlLaw, observation: Array, forecast: Array | None = None) -> Array:
        return law.output_at(self.recorder.trail.state_at(law.memory, observation), forecast)

    def _baseline_outputs(self, observation: Array) -> Array:
        if not self.baseline:
            assert self.clone
            return self._outputs(self.clone, observation)
        steps = self.recorder.trail.steps
        if not (self.baseline_is_running and steps):
            self.baseline.reset(steps[-1][1] if steps else None)
        return self.baseline(observation)

    def require_baseline(self) -> Baseline:
        if self.baseline is None:
            raise RuntimeError(
                "this agent needs its baseline, and files hold no code; use "
                "klrl.load(path, baseline=...)"
            )
        return self.baseline

    def observe(self, outcome: Outcome) -> None:
        recorder, reference, (role, trial) = self.recorder, self.reference, self.acting
        assert recorder.pending
        outcome = self.rules.priced(outcome)
        observation, legal, chosen = recorder.pending
        stretch = self._extend_stretch(recorder.as_applied(chosen, legal), outcome.applied, legal)
        steps = recorder.trail.steps
        demand = float(
            self.rules.demands(steps[-1][0] if steps else observation, observation, bool(steps))
        )
        recorder.record(outcome, SHORT_SEGMENT_STEPS)
        self.stand_in_steps = max(self.stand_in_steps - 1, 0)
        if not (reference and reference.usual_cost):
            return

        cost = reference.cost(outcome.reward, outcome.terminated, stretch.length)
        excess = cost - reference.usual_cost
        self.credit = min(self.credit + self.settings.budget, self.settings.budget * _SAVED_STEPS)
        if role in ("dither", "trial") or (role == "stand-in" and not self.incumbent):
            luck = reference.cost_of_demand * (demand - reference.usual_demand)
            self.credit -= (excess - luck) / reference.usual_cost
        if role == "dither" and self._may_dither(observation):
            # A policy in control pays for its dither out of what it saves.
            self.dither.add_cost(cost, reference, 0 if trial else self.settings.budget)
        if role == "dither" and self.credit * reference.usual_cost < -reference.cusum_limit:
            self.dither.back_off()  # bad luck alone would not overdraw the account so far
            self.stand_in_steps = STAND_IN_STEPS
        if (entrant := self.challenger or self.incumbent) and entrant.trial == trial:
            changed = observation != outcome.observation
            if changed[reference.setpoints].any() or not recorder.trail.steps:
                self.alarms.allow_for_new_setpoint()
            self._watch(excess, demand, recorder.as_applied(self.undithered, legal), reference)

    def _watch(
        self, excess_cost: float, demand: float, action: Array, reference: Reference
    ) -> None:
        tolerance = 1 if self.challenger else _INCUMBENT_TOLERANCE
        swings = self.alarms.add_action(action, reference.swing_amplitudes)
        cusum = self.alarms.add_cost(excess_cost, reference.cost_of_demand * demand)
        if cusum > tolerance * reference.cusum_limit:
            self._stop("its cost ran up further than the baseline's does")
        elif swings > tolerance * reference.swing_limit:
            self._stop("its actions oscillated")

    def _extend_stretch(self, chosen: Array, applied: Array | None, legal: Mask) -> Stretch:
        recorder, stretches = self.recorder, self.stretches
        if not (recorder.segment_steps and stretches and stretches[-1][:2] == self.acting):
            stretches.append(Stretch(*self.acting, recorder.buffer.added, 0))
        role, trial, first, length, overridden = stretches[-1]
        if applied is not None:
            least = _OVERRIDE * (recorder.bounds.unit if recorder.bounds else 1)
            overridden += bool((np.abs(recorder.as_applied(applied, legal) - chosen) > least).any())
        stretches[-1] = Stretch(role, trial, first, length + 1, overridden)
        return stretches[-1]

    # Changes of control.

    def _stop(self, cause: str) -> None:
        """Takes control from the challenger, or if there is none, from the incumbent."""
        if self.challenger:
            self._fail(f"was stopped: {cause}")
        else:
            self.hand_back(cause)
        self.stand_in_steps = _RECOVERY_STEPS

    def _fail(self, result: str) -> None:
        assert self.challenger
        self.failed = [*self.failed, self.challenger.policy][-_REMEMBERED_FAILURES:]
        self._end_trial(result)

    def _end_trial(self, result: str) -> None:
        assert self.challenger
        self.last_event = f"Trial {self.challenger.trial} {result}."
        self.challenger, self.score, self.alarms = None, Score(), Alarms()

    def hand_back(self, cause: str) -> None:
        """Drops every policy. The plant may have changed, so the baseline is measured afresh."""
        if self.incumbent:
            self.failed = [self.incumbent.policy]
            self.stretches = [each for each in self.stretches if each.role != "baseline"]
            self.reference, self.cloned_steps = None, 0
        self.last_event = f"Control went back to the baseline: {cause}."
        self.incumbent = self.challenger = self.winner = None
        self.score, self.alarms = Score(), Alarms()

    def forget_costs(self, cause: str) -> None:
        """Drops every policy and figure. The baseline's steps stay, and are measured again."""
        stretches = self.stretches
        self.hand_back(cause)
        self.stretches, self.reference, self.failed = stretches, None, []
        self.candidate, self.predicted = None, math.nan

    def approve(self) -> None:
        if not self.winner:
            raise RuntimeError("no policy is waiting for approval; agent.status says why")
        self.incumbent, self.winner, self.alarms = self.winner, None, Alarms()

    def add_log(self, segments: list[range], *, shows_action_effects: bool) -> None:
        logged = [Stretch("log", 0, each.start, len(each)) for each in segments]
        self.stretches = [*self.stretches, *latest(logged, KEPT_STEPS)]
        self.is_excited |= shows_action_effects

    # Each update.

    def begin_review(self) -> Review:
        copy = None
        if self.baseline and any(each.role == "log" for each in self.stretches):
            with suppress(ValueError):  # then the baseline is measured on live steps
                copy = self.baseline.copy()
        return Review(
            self.settings,
            self.rules,
            self.recorder.bounds,
            [*self.stretches],
            self.has_baseline,
            copy,
            self.reference,
            self.clone,
            self.cloned_steps,
            self.clone_bias,
            self.incumbent,
            self.challenger,
            self.failed,
        )

    def adopt(self, review: Review) -> None:
        if review.incumbent and not self.incumbent:  # it was dropped meanwhile, with its reference
            return
        checked = {each for each in review.stretches if each.role == "log"} - review.accepted
        oldest = self.recorder.buffer.added - self.recorder.buffer.size
        self.stretches = [
            each._replace(role="baseline") if each in review.accepted else each
            for each in self.stretches
            if each not in checked and each.first >= oldest
        ]
        self.stretches = pruned(self.stretches, self.challenger.trial if self.challenger else None)
        self.reference, self.predicted = review.reference, review.predicted
        self.clone, self.cloned_steps = review.clone, review.cloned_steps
        self.has_tripped = (self.has_tripped or review.has_tripped) and not review.may_prevent_trips
        self.clone_bias, self.candidate = review.clone_bias, review.candidate
        if self.reference and self.dither.level is None:
            self.dither.start(self.reference, self.recorder.bounds, self.settings)

        if (score := review.incumbent_score) and self.incumbent is review.incumbent:
            self.score = score
            if score.exceeds(1):
                self.hand_back("the policy had come to cost more than it")
        if self.challenger and self.challenger is review.challenger:
            self._decide(self.challenger, review.challenger_score or Score())
        if self.incumbent is not review.incumbent:  # the prediction was against another controller
            self.predicted = math.nan
        if review.candidate and self.why_no_trial() is None:
            self.trials += 1
            self.challenger = Entrant(self.trials, review.candidate)
            self.score, self.alarms = Score(), Alarms()

    def _decide(self, challenger: Entrant, score: Score) -> None:
        settings, self.score = self.settings, score
        played = total_steps(each for each in self.stretches if each.trial == challenger.trial)
        is_ripe = score.steps >= _EARLIEST_LOSS * settings.trial_steps
        is_behind = score.exceeds(_LOSS) or score.over_incumbent > 1 - settings.margin
        if score.steps >= settings.trial_steps and score.wins(settings.margin):
            self._end_trial(f"was won at {score.paired:.2f} times the baseline's cost")
            self.winner, self.score = challenger, score
            if not settings.require_approval:
                self.approve()
        elif score.exceeds(_CLEAR_LOSS) or (is_ripe and is_behind):
            self._fail("was lost: the candidate saved too little")
        elif played >= 2 * settings.trial_steps or self._why_no_experiment():
            self._fail("ended without a clear win")

    def why_no_trial(self) -> str | None:
        """What keeps the latest candidate from a trial, if anything does."""
        needed = self.settings.promise_needed
        if self.challenger:
            return "Another candidate is on trial."
        if reason := self._why_no_experiment():
            return reason
        has_failed_often = len(self.failed) >= _REMEMBERED_FAILURES
        if has_failed_often and self.credit < self.settings.budget * _RESERVE_STEPS:
            return "Trials have failed, so the budget must first save enough to pay for another."
        if not self.is_excited and self.dither.steps < LEAST_DITHERED_STEPS:
            steps = self.dither.steps
            return f"Dither must show what the actions do: {steps} of {LEAST_DITHERED_STEPS} steps."
        if math.isnan(self.predicted):
            return "The next update will choose a candidate."
        if self.predicted == math.inf:
            return (
                "There is no new candidate that, in the model, keeps the plant in its known range."
            )
        if self.predicted > needed:
            return (
                f"In the model, the candidate costs {self.predicted:.2f} times as much as the "
                f"controller in charge. A trial needs {needed:.2f}."
            )
        return None
