"""GPDyna, the agent that needs the fewest steps."""

import warnings
from collections.abc import Callable
from typing import Any, cast

from klrl._checks import Seed
from klrl.agents.dyna.learner import Dyna
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.supervision.agent import SupervisedAgent
from klrl.control.fixed_policy import ControlLaw, FixedPolicy
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.kernels import Kernel, Matern, as_kernel
from klrl.models.dynamics_model import DynamicsModel
from klrl.models.memory import TapMemory
from klrl.models.trace import Trace

MAX_ACTION_COUNT = 64  # Each sweep tries every discrete action in every state.


class GPDyna(SupervisedAgent[Dyna, KernelPolicy], saved_as="GPDyna"):
    """Learns a Gaussian-process model of its environment, and improves its policy in that.

    Imagined paths start at real steps, and rejoin them once the model's errors have added up. So it
    plans far ahead where the model is good, and learns from its replay where the model is poor.
    The actions may be continuous or discrete. This is Dyna (Sutton, 1991).

    - `baseline`: your own controller, as a function of the observation with an optional `reset()`.
      The agent acts as it, with a little dither, until a policy has won a trial on the plant.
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
        self.learner = Dyna(
            self.interface.observations.size,
            self.interface.actions,
            Matern(nu=1.5) if kernel is None else as_kernel(kernel),
            settings,
            self.seed,
        )
        if baseline is None and self.learner.bounds and not self.learner.bounds.bounded.all():
            warnings.warn(
                "an action has no bounds, so GPDyna explores it in steps of about 1, whatever its "
                "units; give the action space a finite low and high",
                stacklevel=2,
            )
        if baseline is not None:
            self._supervise(baseline)

    @property
    def settings(self) -> GPDynaSettings:
        """The agent's hyperparameters."""
        return self.learner.settings

    @property
    def kernel(self) -> Kernel:
        """The kernel of the policy and the value function, on scaled observations."""
        return self.learner.kernel

    @property
    def model(self) -> DynamicsModel:
        """What the agent has learned of the dynamics, rewards and terminations."""
        with self.lock:
            if self.learner.state.model is None:
                raise RuntimeError(
                    "there is no model until the first update, which is due after "
                    f"{self.learner.next_update} steps or a log"
                )
            replay = self.learner.replay(self.learner.experience())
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
