"""An agent for real plants: logs, the user's own loop, and a supervisor around its learner."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, Protocol, Self, TypeVar

import cloudpickle
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask, as_array
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import entries
from klrl.agents.connection import Log
from klrl.agents.experience import Experience
from klrl.agents.learner import Diagnostics, Learner, LearnerAgent
from klrl.agents.recorder import Operator, Outcome, Recorder
from klrl.agents.supervision.baseline import Baseline
from klrl.agents.supervision.pairing import PlantModel
from klrl.agents.supervision.rules import Rules
from klrl.agents.supervision.settings import SupervisorSettings
from klrl.agents.supervision.shadow import shadow_episodes
from klrl.agents.supervision.status import Status
from klrl.agents.supervision.supervisor import Supervisor
from klrl.control.fixed_policy import ControlLaw
from klrl.control.function_policy import select_actions
from klrl.control.policy import Policy
from klrl.envs.adapter import SpacesOnly
from klrl.envs.legal import legal_in
from klrl.envs.observations import entry_columns
from klrl.models.dynamics_model import DynamicsModel
from klrl.models.logs import Transitions, read_log
from klrl.models.memory import Memory
from klrl.models.replay import Replay
from klrl.models.report import LogReport
from klrl.models.simulation import Dynamics
from klrl.models.tables import Names, spread_names
from klrl.models.trace import Trace


class SupervisedLearner(Learner, Operator, Rules, Protocol):
    """It knows nothing of baselines and trials. As an `Operator` it acts only if there are none."""

    settings: Any  # a `SupervisorSettings`, with more fields of its own

    @property
    def recorder(self) -> Recorder: ...

    @property
    def state(self) -> Any:
        """What the last update left. It is replaced, and never changed."""

    @property
    def noise(self) -> Array:
        """Its own exploration: each action's σ, or the chance of a random discrete one."""

    @property
    def is_trained(self) -> bool: ...

    def add_log(self, log: Transitions) -> list[range]: ...

    def experience(self) -> Experience: ...

    def replay(self, experience: Experience) -> Replay: ...

    def compute_update(self, state: Any, experience: Experience) -> tuple[Any, Diagnostics]:
        """Computes an update, and changes nothing."""

    def adopt(self, state: Any) -> None: ...

    def proposal(self, state: Any) -> tuple[ControlLaw, PlantModel | None]:
        """Its best policy, and its model."""


AnyLearner = TypeVar("AnyLearner", bound=SupervisedLearner)
AnyPolicy = TypeVar("AnyPolicy", bound=Policy)


class SupervisedAgent(LearnerAgent[AnyLearner], Generic[AnyLearner, AnyPolicy]):
    """It has a `supervisor` if it was given a baseline, or began with a controller's log."""

    _saved = entries("supervisor", "log_report", episode_return="_episode_return")
    supervisor: Supervisor | None = None
    log_report: LogReport | None = None
    """What `add_transitions` found in the latest log. It prints as a few sentences."""
    _episode_return = 0.0  # in the user's loop

    @classmethod
    def from_spaces(
        cls, observation_space: Space[Any], action_space: Space[Any], **options: Any
    ) -> Self:
        """An agent with no environment, for `add_transitions`, `act`, `observe` and `improve`."""
        agent = cls(SpacesOnly(observation_space, action_space), **options)
        agent.env = None
        return agent

    def _supervise(self, function: Callable[[Any], Any] | None) -> None:
        baseline = None if function is None else Baseline(function, self.interface)
        seed = derive_seed(self.seed, Stream.DITHER)
        self.supervisor = Supervisor(self.learner.settings, seed, has_baseline=bool(baseline))
        self.supervisor.recorder, self.supervisor.rules = self.learner.recorder, self.learner
        self.supervisor.baseline = baseline

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        if self.supervisor:
            self.supervisor.recorder, self.supervisor.rules = self.learner.recorder, self.learner

    # Who is in control.

    @property
    def defers(self) -> bool:
        """Whether the baseline is in charge, as no policy has won its trial and kept its place."""
        return bool(self.supervisor and not self.supervisor.incumbent)

    @property
    def status(self) -> Status:
        """Why it defers and how near it is to taking over. It prints as a few sentences."""
        with self.lock:
            return Status.of(self._require_supervisor("status"))

    @property
    def policy(self) -> AnyPolicy:
        """A fixed copy of the policy. Beside a baseline, it is only ever one that won a trial."""
        with self.lock:
            if not (supervisor := self.supervisor):
                return self._handed_out(self._latest_policy)
            if not (entrant := supervisor.winner or supervisor.incumbent):
                raise RuntimeError(
                    "this agent still acts as its baseline, as no policy has won a trial on the "
                    "plant; agent.status says why, and agent.candidate is the latest, unproven one"
                )
            return self._handed_out(entrant.policy)

    @property
    def candidate(self) -> AnyPolicy:
        """The policy that looks best in the model, for a simulator of your own. It is unproven."""
        with self.lock:
            chosen = self.supervisor.candidate if self.supervisor else None
            return self._handed_out(chosen or self._latest_policy, is_unproven=True)

    def approve(self) -> None:
        """Gives control to the policy that has won its trial, under `require_approval=True`."""
        with self.lock:
            self._require_supervisor("approve").approve()

    def hand_back(self) -> None:
        """Returns control to the baseline, and drops any policy that has won or is on trial."""
        with self.lock:
            self._require_supervisor("hand_back").hand_back("the user asked for it")

    def set_supervision(self, **changes: Any) -> None:
        """Changes the supervisor's settings, such as `budget` or `allow_trips`, from now on."""
        SupervisorSettings.of(None, changes)  # it refuses any of the learner's own
        with self.lock:
            supervisor = self._require_supervisor("set_supervision")
            supervisor.settings = self.learner.settings = replace(self.learner.settings, **changes)

    def set_baseline(self, baseline: Callable[[Any], Any]) -> None:
        """Gives a loaded agent its baseline again. It is reset before it acts."""
        with self.lock:
            supervisor = self._require_supervisor("baseline")
            if supervisor.has_baseline:
                supervisor.baseline = Baseline(baseline, self.interface)
                supervisor.baseline_is_running = False
            else:  # nothing has been compared with this controller yet
                self._supervise(baseline)

    def _require_supervisor(self, name: str) -> Supervisor:
        if not self.supervisor:
            raise ValueError(f"{name} is only for an agent that began with a baseline, or its log")
        return self.supervisor

    @property
    def _latest_policy(self) -> ControlLaw:
        return self.learner.proposal(self.learner.state)[0]

    @property
    def _noise(self) -> Array:
        """Beside a baseline only `act` explores."""
        return self.learner.noise * (self.supervisor is None)

    @abstractmethod
    def _handed_out(self, law: ControlLaw, *, is_unproven: bool = False) -> AnyPolicy:
        """The law as a policy that users can run, save and export."""

    @property
    def _names(self) -> tuple[Names | None, Names | None]:
        """Of the observations' and the actions' columns, from a `Dict` space or from a log."""
        report, keys = self.log_report, entry_columns(self.interface.observations.space)
        observed, acted = (report.observation_names, report.action_names) if report else (None,) * 2
        if isinstance(self.interface.observations.space, Dict):
            observed = observed or spread_names([*keys], [*map(len, keys.values())])
        return observed, acted

    def _dynamics_model(self, dynamics: Dynamics, trace: Trace) -> DynamicsModel:
        spaces = self.interface.observations, self.interface.actions
        return DynamicsModel(dynamics, trace, *spaces, self._names)

    # Logs and updates.

    def add_transitions(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any = None,
        truncated: Any = None,
    ) -> Self:
        """Adds a log for `improve` to learn from: arrays or DataFrames, with a row for each step.

        Rows are in order of time. Where an observation is not the row before's next one, there is
        a gap, and an episode starts. If any row is bad, none is added. See `log_report` afterwards.
        """
        arrays = observations, actions, rewards, next_observations, terminated, truncated
        log, report = read_log(self.interface, *arrays, self.log_report)
        with self.lock, uninterrupted():
            self._require_idle("add_transitions")
            segments, self.log_report = self.learner.add_log(log), report
            if segments and not self.supervisor and not self.learner.is_trained:
                self._supervise(None)  # until an update finds that no controller made the log
            if self.supervisor:
                self.supervisor.add_log(segments, shows_action_effects=report.shows_action_effects)
        return self

    def improve(self) -> Self:
        """Does any fitting that is due. Another thread may `act` and `observe` meanwhile."""
        self._update(unrecorded_steps=0)
        return self

    def _update(self, unrecorded_steps: int) -> None:
        learner = self.learner
        with self.lock:
            if not learner.update_is_due:
                return
            earlier, experience, supervisor = (
                learner.state,
                learner.experience(),
                self.supervisor,
            )
            review = supervisor.begin_review() if supervisor else None
            timestep = self.num_timesteps + unrecorded_steps

        if review:
            rng = np.random.default_rng(derive_seed(self.seed, Stream.REVIEW, experience.steps))
            replay = learner.replay(experience)
            review = review.measured(replay, rng)
            if review.is_needed:
                spread = review.reference.spread if review.reference else replay.actions.std(axis=0)
                experience = experience._replace(baseline_spread=spread)
        state, diagnostics = learner.compute_update(earlier, experience)
        if review and review.is_needed:
            candidate, model = learner.proposal(state)
            assert model
            review = review.judged(replay, candidate, model)

        with self.lock, uninterrupted():
            if learner.state is not earlier:  # another thread was faster
                return
            learner.adopt(state)
            if supervisor and review and supervisor is self.supervisor:
                if review.is_needed:
                    supervisor.adopt(review)
                    diagnostics |= self._supervision_diagnostics(supervisor)
                else:
                    self.supervisor = None
            self.history.add_update(timestep, diagnostics)

    def _supervision_diagnostics(self, supervisor: Supervisor) -> Diagnostics:
        return {
            "noise": (supervisor.dither.level or 0) * supervisor.settings.dither,
            "lead": 1 - supervisor.score.upper_bound,
        }

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        learner = self.learner
        if not self.supervisor:
            return super()._advance(environment, steps)
        self._wait_for_clone()
        if not learner.update_is_due:
            seed = _core.episode_seed(self.seed, self.num_segments)
            learner.recorder.run(self._operator, environment, seed, lambda: learner.update_is_due)
        return self._update(environment.logged_steps)

    def _wait_for_clone(self) -> None:
        """After a log and without a baseline, nothing is fit to act until there is an update."""
        supervisor = self.supervisor
        if supervisor and not supervisor.has_baseline and not supervisor.clone:
            self.improve()
            if self.supervisor and not self.supervisor.clone:  # too few steps for an update
                self.supervisor = None

    # The user's own loop.

    @property
    def _operator(self) -> Operator:
        return self.supervisor or self.learner

    def act(self, observation: Any, *, action_masks: Any = None) -> Any:
        """The action to apply next, exploration included. Report what follows to `observe`."""
        return self._next_action(observation, action_masks, None)

    def _next_action(self, observation: Any, action_masks: Any, forecast: Array | None) -> Any:
        row = self._one_row(observation, "observation")
        masks = self._legal_actions(row, action_masks)
        legal = (legal_in(self.interface, row) if masks is None else masks)[0]
        with self.lock:
            self._require_idle("act")
            self._wait_for_clone()
            recorder = self.learner.recorder
            if recorder.has_environment:  # `learn` left an episode unfinished
                self._connection = None
                recorder.start_episode()
            recorder.drop_unobserved(row[0])
            action = self._operator.choose(row[0], legal, forecast)
        actions = self.interface.actions
        return actions.decode_one(int(action[0]) if actions.count else actions.applied(action))

    def observe(
        self,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        action: Any = None,
    ) -> None:
        """Records what followed the last `act`. `action` is what was applied, if that differed.

        An episode goes on until it is `terminated` or `truncated`, which need never happen.
        """
        if (paid := as_array(reward, "reward")).size != 1:
            raise ValueError(f"reward must be one number, got shape {paid.shape}")
        row, actions = self._one_row(next_observation, "next_observation"), self.interface.actions
        if action is not None:
            action = actions.encode_one(action, "action")
        legal = legal_in(self.interface, row)[0]
        outcome = Outcome(paid.item(), row[0], legal, bool(terminated), bool(truncated), action)
        ended = outcome.terminated or outcome.truncated
        with self.lock:
            self._require_idle("observe")
            if self.learner.recorder.pending is None:
                raise RuntimeError("observe must follow an act, and only once")
            starts = not self.learner.recorder.trail.steps
            self._operator.observe(outcome)
            total = outcome.reward + (0 if starts else self._episode_return)
            self._episode_return = 0.0 if ended else total
            ends, returns = ([1], [total]) if ended else ([], [])
            self.count(Log(1, starts, starts, ends, returns, segment_ends=[], segment_returns=[]))

    def _require_idle(self, call: str) -> None:
        if self._learning:
            raise RuntimeError(f"{call} cannot be called while this agent is in learn")

    # `predict`.

    def _memory(self) -> Memory | None:
        memory = self._latest_policy.memory
        return memory if memory.size else None

    def _actor(self) -> _core.Actor | None:
        return None if self.supervisor else super()._actor()

    def _recall_and_act(
        self,
        rows: Array,
        state: Any,
        episode_start: Any,
        masks: Mask | None,
        rng: np.random.Generator | None,
    ) -> tuple[NDArray[Any], Any]:
        self._wait_for_clone()
        if not (supervisor := self.supervisor):
            return super()._recall_and_act(rows, state, episode_start, masks, rng)
        policy = supervisor.incumbent.policy if supervisor.incumbent else None
        # A file that was loaded without its baseline can still be evaluated, as its export can.
        fallback = supervisor.baseline or policy if supervisor.has_baseline else supervisor.clone
        baseline = fallback or supervisor.require_baseline()
        episodes = shadow_episodes(state, episode_start, len(rows))
        pairs = [*zip(episodes, rows.copy(), strict=True)]
        outputs = np.array([episode.outputs(row, policy, baseline) for episode, row in pairs])
        space = self.interface.actions
        actions = select_actions(outputs, self._noise, masks, rng, discrete=space.count > 0)
        for (episode, row), action in zip(pairs, space.applied(actions), strict=True):
            episode.trail.add(row, action)
        return actions, episodes

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the baseline along, in its present state."""
        with self.lock:
            pickled, supervisor = super().__getstate__(), self.supervisor
            if supervisor and supervisor.baseline:
                pickled["baseline"] = cloudpickle.dumps(supervisor.baseline.function)
                pickled["baseline_is_running"] = supervisor.baseline_is_running
            return pickled

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        if pickled.get("baseline"):
            self.set_baseline(cloudpickle.loads(pickled["baseline"]))
            assert self.supervisor
            self.supervisor.baseline_is_running = pickled.get("baseline_is_running", False)
