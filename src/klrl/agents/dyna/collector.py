"""Chooses GPDyna's real actions when no supervisor does. It never fits anything."""

import numpy as np

from klrl._checks import Array, Mask
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.dyna.exploration import Exploration
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.state import LearnerState
from klrl.agents.experience import Checks
from klrl.agents.recorder import Outcome, Recorder

_FIRST_NOISE = 0.8  # in halves of the actions' range
_NOISE_SPAN = 4.0  # the greatest σ of exploration, over the least
_KEPT_CHECKS = 8


class Collector(Stateful, saved_as="DynaCollector"):
    """Each segment either explores, or checks one of the guard's policies without noise."""

    _saved = entries(
        "exploration", "checks", "checked_steps", "segment_return", "playing", "noise_drawn_at"
    )

    def __init__(self, action_size: int, seed: int) -> None:
        self.exploration = Exploration(derive_seed(seed, Stream.EXPLORATION), action_size)
        self.checks: Checks = {}
        self.checked_steps = 0
        self._start_segment(None)

    def _start_segment(self, playing: int | None) -> None:
        self.segment_return = 0.0
        self.playing = playing  # the policy that the segment checks; None if it explores
        self.noise_drawn_at: int | None = None  # the `updated_at` of the last restart

    def choose(
        self,
        recorder: Recorder,
        state: LearnerState,
        settings: GPDynaSettings,
        observation: Array,
        legal: Mask,
    ) -> Array:
        guard = state.guard
        if not recorder.segment_steps and not recorder.pending:
            check_is_due = self.checked_steps < settings.check_share * recorder.own_steps
            checks = state.is_rewarded and check_is_due
            self._start_segment(guard.next_to_check(self.checks) if checks else None)
        elif self.playing not in guard.policies:
            self.playing = None  # an update has dropped that policy, so the check is void

        policy = state.explorer.policy if self.playing is None else guard.policies[self.playing]
        outputs = policy.at(recorder.trail.state_at(state.memory, observation))
        if self.playing is None:
            action = self._explore(recorder, state, settings, outputs, legal)
        elif recorder.bounds:
            action = outputs
        else:
            action = np.array([np.where(legal, outputs, -np.inf).argmax()], np.float64)
        recorder.pending = observation, legal, action
        return action

    def _explore(
        self,
        recorder: Recorder,
        state: LearnerState,
        settings: GPDynaSettings,
        outputs: Array,
        legal: Mask,
    ) -> Array:
        """Each segment, and each update, draws a new σ: wide ones search, narrow ones refine."""
        exploration, is_untrained = self.exploration, not state.explorer.policy.size
        if self.noise_drawn_at != state.updated_at:
            self.noise_drawn_at = state.updated_at
            exploration.restart()
        if not recorder.bounds:
            epsilon = 1.0 if is_untrained else settings.epsilon
            return np.array([exploration.choose(outputs, legal, epsilon)], np.float64)
        width = settings.noise * state.explorer.step_size / _NOISE_SPAN**exploration.narrowness
        sigma = (_FIRST_NOISE if is_untrained else width) * recorder.bounds.unit
        return exploration.perturb(outputs, sigma, settings.noise_correlation)

    def observe(self, recorder: Recorder, state: LearnerState, outcome: Outcome) -> None:
        steps = recorder.segment_steps + 1
        recorder.record(outcome, SEGMENT_STEPS)
        self.segment_return += outcome.reward
        if recorder.segment_steps:
            return
        if self.playing is not None:
            # `checks` is replaced and never changed, as an update may be reading it.
            policies = state.guard.policies
            checks = {name: each for name, each in self.checks.items() if name in policies}
            latest = {recorder.buffer.added - steps: self.segment_return}
            returns = checks.get(self.playing, {}) | latest
            self.checks = checks | {self.playing: dict([*returns.items()][-_KEPT_CHECKS:])}
            self.checked_steps += steps
        self._start_segment(None)
