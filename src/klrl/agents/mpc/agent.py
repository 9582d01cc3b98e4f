"""GPMPC, the agent for following setpoints."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from klrl._checks import Seed
from klrl._interrupts import uninterrupted
from klrl.agents.mpc.learner import AdaptiveMPC
from klrl.agents.mpc.settings import GPMPCSettings
from klrl.agents.supervision.agent import SupervisedAgent
from klrl.control.fixed_policy import ControlLaw
from klrl.control.mpc import MPC
from klrl.control.mpc_policy import MPCPolicy, read_forecast
from klrl.control.plan import Plan
from klrl.control.tracking import Tracking
from klrl.envs.adapter import Env
from klrl.models.columns import Columns
from klrl.models.dynamics_model import DynamicsModel, labels
from klrl.models.identification.record import MAX_INPUTS, MAX_OUTPUTS
from klrl.models.tables import Names
from klrl.parts.bounds import ActionBounds


class GPMPC(SupervisedAgent[AdaptiveMPC, MPCPolicy], saved_as="GPMPC"):
    """Identifies a plant as `klrl.identify` does, and runs model predictive control in that model.

    It judges every controller by its `objective`. Rewards only go into its `history`.

    - `objective`: a `Tracking`, which says what to control, what that costs, and any limits.
    - `baseline`: your own controller, as a function of the observation with an optional `reset()`.
      The agent acts as it, with a little dither, until a controller has won a trial on the plant.
    - `settings`: a `GPMPC.Settings`. Any of them may also be given by name, such as `horizon`.
    """

    Settings = GPMPCSettings
    _action_kind = "continuous"

    def __init__(
        self,
        env: Env | str,
        *,
        objective: Tracking,
        baseline: Callable[[Any], Any] | None = None,
        settings: GPMPCSettings | None = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        super().__init__(env, rng=rng)
        actions = self.interface.actions
        if not ActionBounds(actions.low, actions.high).bounded.all():
            raise ValueError(
                f"env's actions must have finite bounds, which scale a move, got {actions.space}"
            )
        self.learner = AdaptiveMPC(
            self.interface.observations.size,
            actions,
            self._numbered(objective),
            GPMPCSettings.of(settings, changes),
            self.seed,
        )
        if baseline is not None:
            self._supervise(baseline)

    def _numbered(self, objective: Tracking) -> Tracking:
        if not isinstance(objective, Tracking):
            raise TypeError(f"objective must be a klrl.Tracking, got {objective!r}")
        observations, width = self.interface.observations, len(self.interface.actions.low)
        numbered = objective.numbered(observations.space, width)
        outputs, inputs = len(numbered.modelled(observations.size)), width + len(numbered.measured)
        if outputs > MAX_OUTPUTS or inputs > MAX_INPUTS:
            raise ValueError(
                f"objective leaves {outputs} outputs, and {inputs} actions and measured "
                f"disturbances; the limits are {MAX_OUTPUTS} and {MAX_INPUTS}"
            )
        return numbered

    @property
    def settings(self) -> GPMPCSettings:
        """The agent's hyperparameters."""
        return self.learner.settings

    @property
    def objective(self) -> Tracking:
        """What it minimises, with every column as a number."""
        return self.learner.objective

    def set_objective(self, objective: Tracking) -> Self:
        """Designs a controller for another objective, from the steps that it already has.

        Beside a baseline, control goes back to that until the new controller has won a trial.
        """
        numbered = self._numbered(objective)
        with self.lock:
            self._require_idle("set_objective")
            with uninterrupted():
                self.learner.set_objective(numbered, self.interface.actions)
                if self.supervisor:
                    self.supervisor.forget_costs("the objective changed")
            return self.improve()

    @property
    def model(self) -> DynamicsModel:
        """What the agent has identified of the plant."""
        with self.lock:
            learner, state = self.learner, self.learner.state
            learner.proposal(state)  # This raises if there is none yet.
            assert state.identified and state.trace
            return self._dynamics_model(state.identified, state.trace)

    def add_transitions(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any = None,
        truncated: Any = None,
    ) -> Self:
        """Adds a log for `improve` to learn from, as GPDyna's does. `rewards` may be None."""
        if rewards is None:
            columns = Columns(self.interface.actions.space)
            rewards = np.zeros(len(columns.read(actions, "actions", None, finite=False).values))
        log = observations, actions, rewards, next_observations, terminated, truncated
        return super().add_transitions(*log)

    def act(self, observation: Any, *, forecast: Any = None, action_masks: Any = None) -> Any:
        """The action to apply next, dither included. Report what follows to `observe`.

        `forecast` has a row for each of the next steps, with the setpoints and then the measured
        disturbances that will be observed there. Its last row is taken to hold from then on.
        """
        if forecast is not None:
            forecast = read_forecast(forecast, self.objective, self._labels[0])
        return self._next_action(observation, action_masks, forecast)

    def observe(
        self,
        reward: float | None,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        action: Any = None,
    ) -> None:
        """Records what followed the last `act`. `action` is what was applied, if that differed.

        If `reward` is None, the history gets minus the objective's cost.
        """
        with self.lock:
            if reward is None and self.learner.recorder.pending:
                reached = self._one_row(next_observation, "next_observation")[0]
                encode = self.interface.actions.encode_one
                applied = None if action is None else encode(action, "action")
                reward = -self.learner.step_cost(reached, applied)
            paid = 0.0 if reward is None else reward
            super().observe(paid, next_observation, terminated, truncated, action)

    def plan(self, observation: Any, *, forecast: Any = None) -> Plan:
        """What its controller would do from here, after the steps so far. Call the result's `plot`.

        That is the controller in charge or on trial, or else the candidate. Nothing is recorded.
        """
        row, names = self._one_row(observation, "observation")[0], self._labels
        ahead = read_forecast(forecast, self.objective, names[0])
        with self.lock:
            entrant = self.supervisor and (self.supervisor.challenger or self.supervisor.incumbent)
            law = entrant.policy if entrant else self._latest_policy
            assert isinstance(law, MPC)
            state = copy(self.learner.recorder.trail).state_at(law.memory, row)
        return Plan.of(law, state, ahead, names)

    @property
    def _labels(self) -> tuple[Names, Names]:
        (observed, acted), interface = self._names, self.interface
        return (
            labels(observed, "observation", interface.observations.size),
            labels(acted, "action", len(interface.actions.low)),
        )

    def _handed_out(self, law: ControlLaw, *, is_unproven: bool = False) -> MPCPolicy:
        assert isinstance(law, MPC)
        return MPCPolicy(law, self.interface, self._labels, is_unproven=is_unproven)
