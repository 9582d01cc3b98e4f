"""Natural actor-critic in a reproducing kernel Hilbert space."""

import numpy as np
from numpy.typing import ArrayLike

from klrl import _core
from klrl._checks import Array, Seed, as_array, as_count, as_real
from klrl._state import entries
from klrl.agents.acting import Mask
from klrl.agents.base import Agent
from klrl.agents.policy import KernelPolicy, with_noise
from klrl.envs.adapter import Env
from klrl.kernels import Kernel, Matern, as_kernel

MAX_SIZE_LIMIT = 1000


class KernelPG(Agent, saved_as="KernelPG"):
    """Kernel policy gradient for `Box` actions: a = centre + Σᵢ k(xᵢ, x)·αᵢ + σε.

    Every scale comes from the data, so the defaults need no tuning to a problem's units.

    kernel: the policy's, fixed and on raw observations. `Polynomial(1)` gives an affine policy.
        By default it is a Matérn kernel whose length scales follow the visited states.
    initial_policy: a `KernelPolicy` to refine. Its kernel stays fixed.
    noise: σ at the start, in the actions' units; one value, or one for each action.
    step_size: how far the first updates move the mean action, in units of σ.
    gamma: the discount; by default from 0.93 to 0.99, by the length of the episodes.
    max_size: the most points that the policy grows to.
    """

    _saved = entries(learner="_learner")
    _action_kind = "continuous"
    _narrows_kernel = True  # False keeps a kernel found from the data wide enough for other tasks

    def __init__(
        self,
        env: Env | str,
        *,
        kernel: Kernel | None = None,
        initial_policy: KernelPolicy | None = None,
        noise: ArrayLike | None = None,
        step_size: float = 0.3,
        gamma: float | None = None,
        max_size: int = 200,
        rng: Seed = None,
    ) -> None:
        super().__init__(env, rng=rng)
        actions = self._interface.actions
        self._learner = _core.ActorCritic(
            self._starting_policy(None if kernel is None else as_kernel(kernel), initial_policy),
            actions.low,
            actions.high,
            None if noise is None else _as_noise(noise, len(actions.low)),
            adapts_kernel=kernel is None and initial_policy is None,
            narrows_kernel=self._narrows_kernel,
            step_size=as_real(step_size, "step_size", positive=True, maximum=10),
            discount=0.0 if gamma is None else _as_gamma(gamma),
            max_size=as_count(max_size, "max_size", maximum=MAX_SIZE_LIMIT),
        )

    @property
    def policy(self) -> KernelPolicy:
        """A copy of the present policy, which later learning leaves alone."""
        with self._lock:
            return KernelPolicy(self._learner.policy, self._interface, self.noise, self.seed)

    @property
    def kernel(self) -> Kernel:
        """The policy's present kernel."""
        return self.policy.kernel

    @property
    def noise(self) -> Array:
        """The present σ of each action."""
        with self._lock:
            return self._learner.sigma

    @property
    def gamma(self) -> float:
        """The present discount."""
        with self._lock:
            return self._learner.discount

    def recent_states(self) -> tuple[Array, Array]:
        """The states (n × d) acted in over the last few batches, and their episodes' returns."""
        with self._lock:
            states, returns = self._learner.recent.steps()
        finished = ~np.isnan(returns)
        return states[finished], returns[finished]

    def _starting_policy(
        self, kernel: Kernel | None, initial_policy: KernelPolicy | None
    ) -> _core.KernelPolicy:
        observed, actions = self._interface.observations.size, self._interface.actions
        if initial_policy is None:
            return _core.KernelPolicy(
                _core.Dictionary((kernel or Matern())._native, observed),
                np.empty((0, len(actions.low))),
                _core.action_centre(actions.low, actions.high),
            )
        if not isinstance(initial_policy, KernelPolicy):
            raise TypeError(
                f"initial_policy must be a KernelPolicy, such as agent.policy, "
                f"got {initial_policy!r}"
            )
        if kernel is not None and kernel != initial_policy.kernel:
            raise ValueError(
                f"kernel is {kernel}, but initial_policy's is {initial_policy.kernel}; leave it out"
            )
        theirs = initial_policy.points.shape[1], len(initial_policy.centre)
        if theirs != (observed, len(actions.low)):
            raise ValueError(
                f"initial_policy maps {theirs[0]} observed values to {theirs[1]} actions, "
                f"but env has {observed} and {len(actions.low)}"
            )
        return initial_policy._native

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        self._learner.learn(environment, self.seed, self.num_episodes, steps)

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> Array:
        return with_noise(self._learner.mean(observations), self._learner.sigma, rng)

    def _actor(self) -> _core.Actor:
        return _core.KernelPolicyActor(self._learner.policy)


def _as_noise(noise: ArrayLike, size: int) -> Array:
    sigma = as_array(noise, "noise").reshape(-1)
    if len(sigma) not in (1, size) or sigma.min() <= 0:
        raise ValueError(f"noise must be one positive number, or {size} of them, got {noise!r}")
    return np.full(size, sigma)


def _as_gamma(gamma: float) -> float:
    if (checked := as_real(gamma, "gamma", positive=True)) >= 1:
        raise ValueError(f"gamma must be below 1, got {checked}")
    return checked
