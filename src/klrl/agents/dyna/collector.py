"""Chooses GPDyna's real actions when no supervisor does. It never fits anything."""

import numpy as np

from klrl._checks import Array, Mask
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.dyna.exploration import Exploration
from klrl.agents.dyna.planner import Planner, Trust
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.state import LearnerState
from klrl.agents.experience import EvaluationReturns
from klrl.agents.recorder import Outcome, Recorder
from klrl.control.policy import best_legal

_INITIAL_NOISE = 0.8  # The first, random actions have a σ of this share of half the action range.
_NOISE_SPAN = 4.0  # The largest σ of exploration is this many times the smallest.
_KEPT_EVALUATIONS = 8


class Collector(Stateful, saved_as="DynaCollector"):
    """Each segment either evaluates one of the candidate policies without noise, or explores.

    It explores by the planner or by the explorer's policy, as the `trust` in the planner decides.
    """

    _saved = entries(
        "exploration",
        "segment_return",
        "noise_drawn_at",
        "trust",
        "may_plan",
        "sequence",
        checks="evaluation_returns",
        checked_steps="evaluation_steps",
        playing="evaluating",
    )

    def __init__(self, action_size: int, seed: int) -> None:
        self.exploration = Exploration(derive_seed(seed, Stream.EXPLORATION), action_size)
        self.evaluation_returns: EvaluationReturns = {}
        self.evaluation_steps = 0
        self.trust = Trust()
        self._start_segment(None)

    def _start_segment(self, evaluating: int | None) -> None:
        self.segment_return = 0.0
        self.evaluating = evaluating  # This is a policy's key, or None while exploring.
        self.noise_drawn_at: int | None = None  # This is `updated_at` at the last draw of σ.
        self.may_plan = False
        self.sequence: Array | None = None  # This is the planner's latest, from the last step on.

    def choose(
        self,
        recorder: Recorder,
        state: LearnerState,
        settings: GPDynaSettings,
        planner: Planner | None,
        observation: Array,
        legal: Mask,
        *,
        is_warming_up: bool,
    ) -> Array:
        """While it `is_warming_up`, it acts at random."""
        rng, candidates = self.exploration.rng, state.candidates
        if not recorder.segment_steps and not recorder.pending:
            is_due = self.evaluation_steps < settings.check_share * recorder.own_steps
            is_due &= not is_warming_up
            key = candidates.next_to_evaluate(self.evaluation_returns)
            self._start_segment(key if is_due and state.is_rewarded else None)
            self.may_plan = self.evaluating is None and self.trust.draw(rng)
        elif self.evaluating not in candidates.policies:
            self.evaluating = None  # An update has dropped that policy, so its evaluation stops.

        policy = state.explorer.policy
        if self.evaluating is not None:
            policy = candidates.policies[self.evaluating]
        current = recorder.trail.state_at(state.memory, observation)
        if planner and self.may_plan and not is_warming_up:
            guess = np.empty(0) if self.sequence is None else self.sequence[1:]
            self.sequence = planner.best_sequence(current, guess, legal, rng)
            outputs = self.sequence[0]
        else:
            outputs = policy.at(current)
        if self.evaluating is None:
            is_random = is_warming_up or not policy.size
            action = self._explore(recorder, state, settings, outputs, legal, is_random=is_random)
        elif recorder.bounds:
            action = outputs
        else:
            action = best_legal(outputs[None], legal, 0, None).astype(np.float64)
        recorder.pending = observation, legal, action
        return action

    def _explore(
        self,
        recorder: Recorder,
        state: LearnerState,
        settings: GPDynaSettings,
        outputs: Array,
        legal: Mask,
        *,
        is_random: bool,
    ) -> Array:
        """Each segment and each update draws a new σ. Large ones search, and small ones refine."""
        exploration = self.exploration
        if self.noise_drawn_at != state.updated_at:
            self.noise_drawn_at = state.updated_at
            exploration.restart()
        if not recorder.bounds:
            epsilon = 1.0 if is_random else settings.epsilon
            return np.array([exploration.choose(outputs, legal, epsilon)], np.float64)
        width = settings.noise * state.explorer.step_size / _NOISE_SPAN**exploration.narrowness
        mean, width = (recorder.bounds.centre, _INITIAL_NOISE) if is_random else (outputs, width)
        return exploration.perturb(mean, width * recorder.bounds.unit, settings.noise_correlation)

    def observe(
        self, recorder: Recorder, state: LearnerState, outcome: Outcome, paid: float
    ) -> None:
        """`paid` is the reward that the agent learns from, which may be the user's own."""
        steps = recorder.segment_steps + 1
        recorder.record(outcome, SEGMENT_STEPS)
        self.segment_return += paid
        if recorder.segment_steps:
            return
        if state.explorer.policy.size:
            self.trust.observe(self.segment_return, was_planned=self.sequence is not None)
        if self.evaluating is not None:
            # The dict is replaced and never changed, because an update may be reading it.
            policies = state.candidates.policies
            kept = {key: each for key, each in self.evaluation_returns.items() if key in policies}
            latest = {recorder.buffer.added - steps: self.segment_return}
            returns = [*(kept.get(self.evaluating, {}) | latest).items()][-_KEPT_EVALUATIONS:]
            self.evaluation_returns = kept | {self.evaluating: dict(returns)}
            self.evaluation_steps += steps
        self._start_segment(None)
