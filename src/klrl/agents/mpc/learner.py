"""GPMPC's loop: act, identify the plant, and design a predictive controller for that model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.experience import Experience
from klrl.agents.learner import Diagnostics
from klrl.agents.mpc.model_checks import keeps_directions, reach, rows_since_change
from klrl.agents.mpc.plant import Penalties, TrackedPlant, tracking_costs
from klrl.agents.mpc.rules import TrackingRules
from klrl.agents.mpc.settings import GPMPCSettings
from klrl.agents.mpc.state import MPCState
from klrl.agents.recorder import SHORT_SEGMENT_STEPS, Outcome, Recorder
from klrl.control.mpc import MPC
from klrl.control.tracking import Tracking
from klrl.envs.actions import Actions
from klrl.models.identification.identified import Identified
from klrl.models.identification.offset_free import offset_free
from klrl.models.identification.record import MIN_STEPS, Record
from klrl.models.identification.search import search
from klrl.models.logs import Transitions
from klrl.models.replay import Replay
from klrl.models.simulation import one_step_errors
from klrl.models.trace import Trace
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import root_mean_square

# A controller's range is the observed one, widened on each side by these shares of it. A better
# controller moves the outputs in other ways, so only the setpoints are held close.
_SETPOINT_MARGIN, _CONTROLLED_MARGIN, _OTHER_MARGIN = 0.1, 0.75, 2.0
_SURPRISE = 1.5  # New steps whose errors are this many times the usual call for a new model.
_CLEARLY_BETTER = 1.05  # This is a ratio of the old model's errors to the new one's.
# With no baseline, it begins with a step test, whose σ is this share of half the actions' range.
_STEP_TEST_SIZE, _MEAN_HOLD = 0.3, 8
_FADING_STEPS = 1000  # Its controller then has dither, which fades out over this many steps.


class AdaptiveMPC(TrackingRules, Stateful, saved_as="AdaptiveMPC"):
    """`compute_update` turns the recorded steps into a new `state`."""

    _saved = entries(
        "settings",
        "objective",
        "max_moves",
        "seed",
        "recorder",
        "rng",
        "held",
        "next_update",
        "state",
    )

    def __init__(
        self,
        observed: int,
        actions: Actions,
        objective: Tracking,
        settings: GPMPCSettings,
        seed: int,
    ) -> None:
        self.settings, self.seed = settings, seed
        buffer = _core.Buffer(observed, 0, len(actions.low), settings.buffer_size)
        self.recorder = Recorder(buffer, ActionBounds(actions.low, actions.high))
        self.rng = np.random.default_rng(derive_seed(seed, Stream.EXPLORATION))
        self.held: Array = np.zeros(len(actions.low))  # This is the exploration, over its σ.
        self.state = MPCState()
        self.set_objective(objective, actions)

    def set_objective(self, objective: Tracking, actions: Actions) -> None:
        """The controller is dropped, and an update is due if there was one."""
        self.objective, self.max_moves = objective, np.full(len(actions.low), np.inf)
        if objective.max_move is not None:  # Rounding to the actions' type must not pass it.
            sizes = np.maximum(np.abs(actions.low), np.abs(actions.high))
            rounding = 2 * float(np.finfo(str(actions.space.dtype)).eps) * sizes
            self.max_moves = np.maximum(objective.max_move - rounding, 0)
        has_data = self.state.law or self.recorder.logged_steps
        self.next_update = 0 if has_data else self.settings.first_update
        self.state = MPCState(changed_at=self.state.changed_at)

    @property
    def is_trained(self) -> bool:
        return self.state.law is not None

    # Each step, when there is no baseline.

    def choose(self, observation: Array, legal: Mask, forecast: Array | None = None) -> Array:
        if law := self.state.law:
            action = law.output_at(self.recorder.trail.state_at(law.memory, observation), forecast)
        else:
            action = self.bounds.centre
        moves = self.rng.random(len(action)) < 1 / _MEAN_HOLD
        self.held = np.where(moves, self.rng.standard_normal(len(action)), self.held)
        if not (law and self.is_near_limits(observation)):
            action = action + self._exploration * self.held
        self.recorder.pending = observation, legal, self.feasible(self.bounds.clip(action))
        return self.recorder.pending[2]

    @property
    def _exploration(self) -> Array:
        if not self.state.law:
            return _STEP_TEST_SIZE * self.bounds.unit
        left = max(1 - (self.recorder.buffer.added - self.state.changed_at) / _FADING_STEPS, 0)
        return left * self.settings.dither * self.bounds.unit

    def observe(self, outcome: Outcome) -> None:
        self.recorder.record(self.priced(outcome), SHORT_SEGMENT_STEPS)

    def collect(self, environment: _core.Environment, seed: int, segment: int, steps: int) -> None:
        episode_seed = _core.episode_seed(seed, segment)
        self.recorder.run(self, environment, episode_seed, lambda: self.update_is_due)

    # Each update.

    @property
    def update_is_due(self) -> bool:
        return self.recorder.buffer.added >= max(self.next_update, MIN_STEPS)

    def add_log(self, log: Transitions) -> list[range]:
        if segments := self.recorder.add_log(log):
            self.next_update = 0
        return segments

    def update(self) -> Diagnostics:
        state, diagnostics = self.compute_update(self.state, self.experience())
        self.adopt(state)
        return diagnostics

    def experience(self) -> Experience:
        buffer, own_steps = self.recorder.buffer, self.recorder.own_steps
        new_steps = buffer.added - self.state.updated_at
        copy = buffer.latest(buffer.size)
        return Experience(copy, buffer.added, {}, None, own_steps, own_steps, new_steps)

    def replay(self, experience: Experience) -> Replay:
        """Its rewards are worked out afresh, so they are always the present objective's."""
        return self._priced_replay(experience)[0]

    def _priced_replay(self, experience: Experience) -> tuple[Replay, Penalties]:
        replay = Replay.of(experience.buffer, self.bounds)
        costs = tracking_costs(replay, self.objective, self.bounds)
        is_beyond = self.objective.is_beyond_limits(replay.next_states)
        penalties = Penalties.measure(costs, is_beyond, replay.terminated)
        rewards = -(costs + penalties.of(is_beyond, replay.terminated))
        first = experience.steps - len(replay)
        priced = replace(replay, rewards=rewards, reward_excess=0 * rewards, first_step=first)
        return priced, penalties

    def compute_update(
        self, state: MPCState, experience: Experience
    ) -> tuple[MPCState, Diagnostics]:
        """Computes an update. It changes nothing, so real steps may go on meanwhile."""
        objective, (replay, penalties) = self.objective, self._priced_replay(experience)
        if self._needs_new_model(state, replay, experience):
            state = self._designed(state, replay, experience.steps)
        assert state.law and state.identified

        margins = np.full(replay.states.shape[1], _OTHER_MARGIN)
        margins[objective.setpoints] = _SETPOINT_MARGIN
        margins[objective.outputs] = _CONTROLLED_MARGIN
        unforeseen = replay.terminated & ~self.reaches_limits(replay)
        law = replace(state.law, observed_range=replay.observed_range(margins, unforeseen))

        model = law.memory
        errors = state.identified.held_out_errors[state.identified.outputs]
        return replace(state, law=law, penalties=penalties, updated_at=experience.steps), {
            "reward": replay.rewards[-experience.new_steps :].mean(),
            "model_error": root_mean_square(errors / model.unit[: model.outputs]),
            "dictionary_size": int((model.coefficients != 0).sum()),
            "memory_size": model.size,
            "horizon": law.horizon,
        }

    def _needs_new_model(self, state: MPCState, replay: Replay, experience: Experience) -> bool:
        """After a log, once its own steps have grown by half, and when the model is surprised."""
        if not (state.identified and state.trace) or self.recorder.log_end > state.searched_at:
            return True
        since = experience.steps - state.searched_at
        if 3 * since >= min(experience.own_steps, len(replay)):
            return True
        new = one_step_errors(state.identified, Trace.of(replay, experience.new_steps))
        usual = one_step_errors(state.identified, state.trace)
        return bool((new > _SURPRISE * usual)[state.identified.outputs].any())

    def _designed(self, state: MPCState, replay: Replay, steps: int) -> MPCState:
        """Identifies the plant from the steps since it last changed, and designs a controller."""
        settings, objective, changed_at = self.settings, self.objective, state.changed_at
        rng = np.random.default_rng(derive_seed(self.seed, Stream.PLANNING, steps))
        outputs = objective.modelled(replay.states.shape[1])
        while True:
            trace = Trace.of(replay, steps - changed_at)
            record = Record.of(trace, outputs, objective.measured)
            accepts = partial(keeps_directions, trace=trace, controlled=len(objective.outputs))
            found, tested = search(record, settings.max_delay, rng, accepts)
            if not (recent := rows_since_change(tested, record)):
                break
            changed_at = steps - int(trace.follows[-recent:].sum())
        identified = Identified.of(found, tested, record, rng)

        # A search can end in a poor minimum, so the old model stays if it predicts better. Quiet
        # steps under feedback fit wrong models too, so once the steps that taught the old model
        # begin to leave the buffer, the new one must be clearly better.
        if state.identified:
            old, new = (
                one_step_errors(each, trace)[outputs] for each in (state.identified, identified)
            )
            if (old <= (_CLEARLY_BETTER if replay.first_step > changed_at else 1) * new).all():
                return replace(state, searched_at=steps)

        model = offset_free(found.model, record)
        law = MPC(
            model,
            objective,
            self.bounds,
            self.max_moves,
            reach(model, trace),
            settings.horizon or 1,
        )
        law = law if settings.horizon else law.with_horizon_for(trace)
        return MPCState(law, identified, trace, searched_at=steps, changed_at=changed_at)

    def adopt(self, state: MPCState) -> None:
        self.state = state
        self.next_update = self.recorder.next_update(state.updated_at, self.settings.first_update)

    def proposal(self, state: MPCState) -> tuple[MPC, TrackedPlant]:
        if not state.law:
            raise RuntimeError(
                "there is no model or controller until the first update, which is due after "
                f"{self.settings.first_update} steps or a log; improve() makes it"
            )
        return state.law, TrackedPlant(state.law, state.penalties)

    # `predict`.

    @property
    def noise(self) -> Array:
        return np.zeros(len(self.max_moves))

    def act(
        self, states: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        return self.proposal(self.state)[0].outputs(states)

    def native_policy(self) -> None:
        return None
