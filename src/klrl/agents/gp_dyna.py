"""GPDyna, the agent that needs the fewest steps."""

from collections.abc import Callable
from typing import Any, Self

import cloudpickle
import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from klrl._checks import Array, Seed, as_array
from klrl._interrupts import uninterrupted
from klrl._state import entries
from klrl.agents.acting import Mask
from klrl.agents.baseline import Baseline
from klrl.agents.connection import Log
from klrl.agents.dyna.learner import Dyna
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.learned_model import LearnedModel
from klrl.agents.learner import LearnerAgent
from klrl.agents.memory import Memory
from klrl.agents.policy import KernelPolicy
from klrl.envs.adapter import Env, SpacesOnly
from klrl.envs.legal import legal_in
from klrl.kernels import Kernel, Matern, as_kernel
from klrl.models.logs import read_log
from klrl.models.report import LogReport

MAX_ACTION_COUNT = 64  # a sweep tries every discrete action in every state


class GPDyna(LearnerAgent[Dyna], saved_as="GPDyna"):
    """Learns a Gaussian-process model of its environment, and improves its policy in that.

    Imagined paths start at real steps, and rejoin them once the model's errors have added up. So it
    plans far ahead where the model is good, and learns from its replay where the model is poor.
    The actions may be continuous or discrete. This is Dyna (Sutton, 1991).

    - `baseline`: your own controller, as a function of the observation with an optional `reset()`.
      The agent acts as it, with a little dither, until its own policy is clearly better.
    - `kernel`: of the policy and the value function. It sees the observations through a learned
      metric, with a total variance of 1. By default it is Matérn 3/2.
    - `settings`: a `GPDyna.Settings`. Any of them may also be given by name, such as `gamma`,
      `memory` and `max_size`.
    """

    Settings = GPDynaSettings
    _action_kind = "any"
    _saved = entries(episode_return="_episode_return")
    _baseline: Baseline | None = None
    log_report: LogReport | None = None

    def __init__(
        self,
        env: Env | str,
        *,
        baseline: Callable[[Any], Any] | None = None,
        kernel: Kernel | None = None,
        settings: GPDynaSettings | None = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        super().__init__(env, rng=rng)
        if (count := self.interface.actions.count) > MAX_ACTION_COUNT:
            raise ValueError(
                f"env has {count} actions, and GPDyna's limit is {MAX_ACTION_COUNT}; use GPFittedQ"
            )
        self._baseline = None if baseline is None else Baseline(baseline, self.interface)
        self._episode_return = 0.0  # in the user's loop
        self.learner = Dyna(
            self.interface.observations.size,
            self.interface.actions,
            Matern(nu=1.5) if kernel is None else as_kernel(kernel),
            GPDynaSettings.of(settings, changes),
            self.seed,
            self._baseline,
        )

    @classmethod
    def from_spaces(
        cls, observation_space: Space[Any], action_space: Space[Any], **options: Any
    ) -> Self:
        """An agent with no environment, for `add_transitions`, `act`, `observe` and `improve`."""
        agent = cls(SpacesOnly(observation_space, action_space), **options)
        agent.env = None
        return agent

    @property
    def settings(self) -> GPDynaSettings:
        """All of the agent's numbers."""
        return self.learner.settings

    @property
    def kernel(self) -> Kernel:
        """Of the policy and the value function, on scaled observations."""
        return self.learner.kernel

    @property
    def model(self) -> LearnedModel:
        """What the agent has learned of the dynamics, rewards and endings."""
        with self._lock:
            if self.learner.knowledge.model is None:
                raise RuntimeError(
                    "there is no model until the first update, which is due after "
                    f"{self.settings.first_update} steps or a log"
                )
            return LearnedModel(self.learner.knowledge.model, self.interface)

    @property
    def memory(self) -> Memory:
        """Its `taps` list what the agent's own policy and model keep of the past."""
        return self.learner.knowledge.memory

    @property
    def defers(self) -> bool:
        """Whether it still acts as its baseline, or as the controller that made its log."""
        return self.learner.knowledge.defers

    @property
    def policy(self) -> KernelPolicy:
        """A copy of the present policy, which later learning leaves alone."""
        with self._lock:
            if self._baseline and self.defers:
                raise RuntimeError(
                    "this agent still acts as its baseline, as the data do not yet show that a "
                    "policy of its own is better"
                )
            function, noise = self.learner.policy[0], self.learner.noise
            return KernelPolicy(function, self.interface, noise, self.seed, self._memory())

    def set_baseline(self, baseline: Callable[[Any], Any]) -> None:
        """Gives a loaded agent its baseline again."""
        with self._lock:
            if not self.learner.knowledge.deference:
                raise ValueError("baseline is only for an agent that began with one, or its log")
            self._baseline = self.learner.baseline = Baseline(baseline, self.interface)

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
        a gap, and an episode starts. If any row is bad, none is added.
        """
        arrays = observations, actions, rewards, next_observations, terminated, truncated
        log, report = read_log(self.interface, *arrays, self.log_report)
        with self._lock, uninterrupted():
            self._require_idle("add_transitions")
            self.learner.add_log(log)
            self.log_report = report
        return self

    def improve(self) -> Self:
        """Does any fitting that is due. Another thread may `act` and `observe` meanwhile."""
        learner = self.learner
        with self._lock:
            if not learner.update_is_due:
                return self
            earlier, experience = learner.knowledge, learner.experience()
            timestep = self.num_timesteps
        knowledge, diagnostics = learner.study(earlier, experience)
        with self._lock, uninterrupted():
            if learner.knowledge is earlier:  # else another thread was faster
                learner.adopt(knowledge)
                self.history.add_update(timestep, diagnostics)
        return self

    def act(self, observation: Any, *, action_masks: Any = None) -> Any:
        """The action to apply next, exploration included. Report what follows to `observe`."""
        row = self._one_row(observation, "observation")
        masks = self._legal_actions(row, action_masks)
        legal = (legal_in(self.interface, row) if masks is None else masks)[0]
        with self._lock:
            self._require_idle("act")
            if self.learner.pilot.has_environment:  # `learn` left an episode unfinished
                self._connection = None
                self.learner.pilot.start_episode()
            action = self.learner.choose(row[0], legal)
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
        ended = bool(terminated or truncated)
        with self._lock:
            self._require_idle("observe")
            pilot, legal = self.learner.pilot, legal_in(self.interface, row)[0]
            if pilot.pending is None:
                raise RuntimeError("observe must follow an act, and only once")
            starts = not pilot.trail.steps
            pilot.observe(
                self.learner.knowledge,
                paid.item(),
                row[0],
                legal,
                bool(terminated),
                bool(truncated),
                action,
            )
            total = paid.item() + (0 if starts else self._episode_return)
            self._episode_return = 0.0 if ended else total
            ends, returns = ([1], [total]) if ended else ([], [])
            self.count(Log(1, starts, starts, ends, returns, segment_ends=[], segment_returns=[]))

    def _one_row(self, observation: Any, name: str) -> Array:
        try:
            rows, _ = self.interface.observations.rows(observation)
        except ValueError as error:
            raise ValueError(str(error).replace("observation", name, 1)) from None
        if len(rows) != 1:
            raise ValueError(f"{name} must be one observation, got a batch of {len(rows)}")
        return rows.copy()  # a driver may reuse its array

    def _require_idle(self, call: str) -> None:
        if self._learning:
            raise RuntimeError(f"{call} cannot be called while this agent is in learn")

    def _memory(self) -> Memory | None:
        memory = self.learner.policy[1]
        return memory if memory.size else None

    def _recall_and_act(
        self,
        rows: Array,
        state: Any,
        episode_start: Any,
        masks: Mask | None,
        rng: np.random.Generator | None,
    ) -> tuple[NDArray[Any], Any]:
        if not (self._baseline and self.defers):
            return super()._recall_and_act(rows, state, episode_start, masks, rng)
        outputs, state = self._baseline.predict(rows, state, episode_start)
        return self.learner.actions_for(outputs, masks, rng), state

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the baseline along."""
        with self._lock:
            baseline = self._baseline and self._baseline.function
            return super().__getstate__() | {"baseline": baseline and cloudpickle.dumps(baseline)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        if pickled.get("baseline"):
            self.set_baseline(cloudpickle.loads(pickled["baseline"]))
