"""GPDyna, the agent that needs the fewest steps."""

from collections.abc import Callable
from typing import Any, Self, cast

import cloudpickle

from klrl._checks import Seed
from klrl._interrupts import uninterrupted
from klrl.agents.dyna.learner import Dyna
from klrl.agents.dyna.reward import GivenReward, RewardFunction
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.supervision.agent import SupervisedAgent
from klrl.control.fixed_policy import ControlLaw, FixedPolicy
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.kernels import Kernel, Matern, as_kernel
from klrl.models.dynamics_model import DynamicsModel
from klrl.models.memory import TapMemory
from klrl.models.replay import Replay
from klrl.models.trace import Trace

MAX_ACTION_COUNT = 64  # Each sweep tries every discrete action in every state.


class GPDyna(SupervisedAgent[Dyna, KernelPolicy], saved_as="GPDyna"):
    """Learns a Gaussian-process model of its environment, and improves its policy in that.

    Imagined paths start at real steps, and rejoin them once the model's errors have added up. So it
    plans far ahead where the model is good, and learns from its replay where the model is poor.
    The actions may be continuous or discrete. This is Dyna (Sutton, 1991).

    - `baseline`: your own controller, as a function of the observation with an optional `reset()`.
      The agent acts as it, with a little dither, until a policy has won a trial on the plant.
    - `reward`: `f(observations, actions, next_observations)`, which gives a reward for each row. It
      replaces the environment's rewards, and so need not be learned. See `set_reward`.
    - `kernel`: of the policy and the value function. It sees the observations through a learned
      metric, with a total variance of 1. By default it is Matérn 3/2.
    - `settings`: a `GPDyna.Settings`. Any of them may also be given by name, such as `gamma`,
      `memory` and `max_size`.
    """

    Settings = GPDynaSettings
    _action_kind = "any"

    def __init__(
        self,
        env: Env | str,
        *,
        baseline: Callable[[Any], Any] | None = None,
        reward: RewardFunction | None = None,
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
        settings = GPDynaSettings.of(settings, changes)
        if baseline is not None:  # Trials are decided at updates, and need the usual gaps.
            settings = settings.without_early_updates()
        self.learner = self._new_learner(
            Matern(nu=1.5) if kernel is None else as_kernel(kernel), settings
        )
        if reward is not None:
            self.learner.set_reward(GivenReward(reward, self.interface))
        if baseline is not None:
            self._supervise(baseline)

    def _new_learner(self, kernel: Kernel, settings: GPDynaSettings) -> Dyna:
        observed, actions = self.interface.observations.size, self.interface.actions
        return Dyna(observed, actions, kernel, settings, self.seed)

    def set_reward(self, reward: RewardFunction, *, is_same: bool = False) -> Self:
        """Learns a policy for another reward function, from the steps that it already has.

        Beside a baseline, control goes back to that until a new policy has won a trial. With
        `is_same`, it only gives a loaded agent its function again, as `klrl.load` does.
        """
        given = GivenReward(reward, self.interface)
        with self.lock:
            self._require_idle("set_reward")
            learner = self.learner
            if is_same:
                if not learner.needs_reward:
                    raise ValueError(
                        "this agent had no reward function; give it one with set_reward"
                    )
                learner.reward = given
                return self
            if learner.buffer.size:  # A faulty function must raise before the policy is dropped.
                given.relabelled(Replay.of(learner.buffer, learner.bounds, self.settings.ignored))
            with uninterrupted():
                learner.set_reward(given)
                if self.supervisor:
                    self.supervisor.forget_costs("the reward changed")
            return self.improve()

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the reward function along."""
        with self.lock:
            reward = self.learner.reward
            return super().__getstate__() | {
                "reward": reward and cloudpickle.dumps(reward.function)
            }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        if pickled.get("reward"):
            self.set_reward(cloudpickle.loads(pickled["reward"]), is_same=True)

    @property
    def settings(self) -> GPDynaSettings:
        """The agent's hyperparameters."""
        return self.learner.settings

    @property
    def kernel(self) -> Kernel:
        """The kernel of the policy and the value function, on scaled observations."""
        return self.learner.kernel

    @property
    def ignored(self) -> tuple[int, ...]:
        """The columns that the policy leaves out: the setting's, and any found irrelevant."""
        model = self.learner.state.model
        return tuple(sorted({*self.settings.ignored, *(model.irrelevant if model else ())}))

    @property
    def model(self) -> DynamicsModel:
        """What the agent has learned of the dynamics, rewards and terminations."""
        with self.lock:
            if self.learner.state.model is None:
                raise RuntimeError(
                    "there is no model until the first update, which is due after "
                    f"{self.learner.next_update} steps or a log"
                )
            replay = Replay.of(self.learner.buffer, self.learner.bounds, self.settings.ignored)
            trace = Trace.of(replay, self.settings.model_rows)
            return self._dynamics_model(self.learner.state.model, trace)

    @property
    def memory(self) -> TapMemory:
        """Its `taps` list what `policy` keeps of the past, or else what the model does."""
        with self.lock:
            entrant = self.supervisor and (self.supervisor.winner or self.supervisor.incumbent)
            memory = entrant.policy.memory if entrant else self.learner.state.memory
            return cast("TapMemory", memory)

    def _handed_out(self, law: ControlLaw, *, is_unproven: bool = False) -> KernelPolicy:
        assert isinstance(law, FixedPolicy)
        return KernelPolicy(
            law.function,
            self.interface,
            self._noise,
            self.seed,
            law.memory if law.memory.size else None,
            observed_range=law.observed_range,
            is_unproven=is_unproven,
        )
