"""Kernel policy gradient, the model-free agent for continuous actions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from klrl import _core
from klrl._checks import Array, Seed, as_array
from klrl.agents.actor_critic.learner import ActorCritic
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.agents.learner import LearnerAgent
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.kernels import Kernel, Matern, as_kernel
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import constant_function


class KernelPG(LearnerAgent[ActorCritic], saved_as="KernelPG"):
    """Kernel policy gradient for `Box` actions: a = centre + Σᵢ k(xᵢ, x)·αᵢ + σε.

    It is the natural actor-critic (Peters and Schaal, 2008). Every scale comes from the data, so
    the defaults need no tuning to a problem's units.

    - `kernel`: the policy's, fixed and on raw observations. `Polynomial(1)` gives an affine policy.
      By default it is a Matérn kernel whose length scales follow the visited states.
    - `initial_policy`: a `KernelPolicy` to refine. Its kernel stays fixed.
    - `noise`: σ at the start, in the actions' units; one value, or one for each action.
    - `settings`: a `KernelPG.Settings`. Any of them may also be given by name, such as `step_size`,
      `gamma` and `max_size`.
    """

    Settings = KernelPGSettings
    _action_kind = "continuous"

    def __init__(
        self,
        env: Env | str,
        *,
        kernel: Kernel | None = None,
        initial_policy: KernelPolicy | None = None,
        noise: ArrayLike | None = None,
        settings: KernelPGSettings | None = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        super().__init__(env, rng=rng)
        bounds = ActionBounds(self.interface.actions.low, self.interface.actions.high)
        kernel = None if kernel is None else as_kernel(kernel)
        self.learner = ActorCritic(
            self._starting_policy(kernel, initial_policy, bounds.centre),
            bounds,
            KernelPGSettings.of(settings, changes),
            None if noise is None else _as_noise(noise, len(bounds.low)),
            adapts_kernel=kernel is None and initial_policy is None,
        )

    @property
    def settings(self) -> KernelPGSettings:
        """The agent's hyperparameters."""
        return self.learner.settings

    @property
    def policy(self) -> KernelPolicy:
        """A copy of the present policy, which later learning leaves alone."""
        with self.lock:
            return KernelPolicy(self.learner.policy, self.interface, self.noise, self.seed)

    @property
    def kernel(self) -> Kernel:
        """The policy's present kernel."""
        return self.policy.kernel

    @property
    def noise(self) -> Array:
        """The present σ of each action."""
        with self.lock:
            return self.learner.exploration.sigma.copy()

    @property
    def gamma(self) -> float:
        """The present discount."""
        return self.learner.gamma

    def recent_states(self) -> tuple[Array, Array]:
        """The states (n × d) acted in over the last few batches, and their episodes' returns."""
        with self.lock:
            buffer = self.learner.buffer
            states, returns = buffer.observations[buffer.states], buffer.episode_returns
        finished = ~np.isnan(returns)
        return states[finished], returns[finished]

    def _starting_policy(
        self, kernel: Kernel | None, initial_policy: KernelPolicy | None, centre: Array
    ) -> _core.KernelFunction:
        observed = self.interface.observations.size
        if initial_policy is None:
            return constant_function(kernel or Matern(), observed, centre)
        if not isinstance(initial_policy, KernelPolicy):
            raise TypeError(
                f"initial_policy must be a KernelPolicy, such as agent.policy, "
                f"got {initial_policy!r}"
            )
        if not _is_plain(initial_policy):
            raise ValueError(
                "initial_policy must be a policy of KernelPG or LifelongPG; this one has discrete "
                "actions, a memory, scaled inputs or a linear term"
            )
        if kernel is not None and kernel != initial_policy.kernel:
            raise ValueError(
                f"kernel is {kernel}, but initial_policy's is {initial_policy.kernel}; leave it out"
            )
        theirs = initial_policy.points.shape[1], len(initial_policy.centre)
        if theirs != (observed, len(centre)):
            raise ValueError(
                f"initial_policy maps {theirs[0]} observed values to {theirs[1]} actions, "
                f"but env has {observed} and {len(centre)}"
            )
        return initial_policy.function


def _is_plain(policy: KernelPolicy) -> bool:
    """Whether it is only a sum of kernels on raw observations, as the actor is."""
    scaler = policy.function.scaler
    is_scaled = scaler.centre.any() or len(scaler.metric) > 1 or (scaler.metric != 1).any()
    has_more = policy.memory or policy.function.slopes.size
    return not (is_scaled or has_more or policy.interface.actions.count)


def _as_noise(noise: ArrayLike, size: int) -> Array:
    sigma = as_array(noise, "noise").reshape(-1)
    if len(sigma) not in (1, size) or sigma.min() <= 0:
        raise ValueError(f"noise must be one positive number, or {size} of them, got {noise!r}")
    return np.full(size, sigma)
