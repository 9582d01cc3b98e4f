"""What a tracking objective asks of every step, whoever acts."""

import numpy as np

from klrl._checks import Array, Mask
from klrl.agents.mpc.state import MPCState
from klrl.agents.recorder import Outcome, Recorder
from klrl.agents.supervision.rules import Rules
from klrl.control.tracking import Tracking
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds

_SENSOR_SLACK = 0.02  # At a trip, a reading may be short of its limit by this share of its range.
_DEAREST_STEP = 10  # A step costs at most this many violations, as its reading may be a glitch.


class TrackingRules(Rules):
    """The learner that extends this sets its attributes."""

    objective: Tracking
    max_moves: Array
    recorder: Recorder
    state: MPCState

    @property
    def bounds(self) -> ActionBounds:
        assert self.recorder.bounds
        return self.recorder.bounds

    @property
    def may_retune_baseline(self) -> bool:
        return False  # It would know nothing of the limits.

    def feasible(self, action: Array) -> Array:
        if self.objective.max_move is None or not (steps := self.recorder.trail.steps):
            return action
        low, high = steps[-1][1] - self.max_moves, steps[-1][1] + self.max_moves
        nearest: Array = np.minimum(np.maximum(action, low), high)
        return nearest

    def step_cost(self, reached: Array, applied: Array | None) -> float:
        """The objective's cost of the pending action, or of the one that was `applied` instead."""
        assert self.recorder.pending
        (observation, _, chosen), steps = self.recorder.pending, self.recorder.trail.steps
        action = self.bounds.clip(chosen if applied is None else applied)
        moves = (action - (steps[-1][1] if steps else action)) / self.bounds.unit
        with np.errstate(over="ignore"):
            return min(float(self.objective.costs(observation, moves, reached)), 1e100)

    def priced(self, outcome: Outcome) -> Outcome:
        penalties, cost = self.state.penalties, self.step_cost(outcome.observation, outcome.applied)
        cost = min(cost, _DEAREST_STEP * penalties.violation or cost)
        is_beyond = self.objective.is_beyond_limits(outcome.observation)
        return outcome._replace(reward=-cost - float(penalties.of(is_beyond, outcome.terminated)))

    def demands(self, earlier: Array, observations: Array, follows: Mask | bool) -> Array:
        """A setpoint's squared step. At an episode's start, it steps from the output."""
        objective = self.objective
        before, outputs = (
            earlier.take(objective.setpoints, -1),
            observations.take(objective.outputs, -1),
        )
        before = np.where(np.asarray(follows)[..., None], before, outputs)
        steps = (observations.take(objective.setpoints, -1) - before) / objective.scales
        demands: Array = np.square(steps.clip(-1e50, 1e50)).sum(-1)
        return demands

    def reaches_limits(self, replay: Replay) -> Mask:
        slack = _SENSOR_SLACK * np.ptp(replay.next_states, axis=0)
        return self.objective.is_beyond_limits(replay.next_states, slack)

    def is_near_limits(self, observation: Array) -> bool:
        if not (self.objective.limits and (law := self.state.law)):
            return bool(self.objective.limits)
        return law.is_near_limits(observation)
