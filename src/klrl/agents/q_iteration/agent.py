"""Gaussian-process fitted Q-iteration, the model-free agent for discrete actions."""

from typing import Any

import numpy as np

from klrl._checks import Array, Seed
from klrl.agents.learner import LearnerAgent
from klrl.agents.q_iteration.learner import QIteration
from klrl.agents.q_iteration.settings import GPFittedQSettings
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.kernels import Kernel, as_kernel


class GPFittedQ(LearnerAgent[QIteration], saved_as="GPFittedQ"):
    """Stores its transitions, and refits a sparse GP to their Bellman targets as they grow.

    An optimistic fit explores, and a pessimistic one is the policy. Some of the steps evaluate the
    policy, so that a fit that turns out worse does not replace a good one. This is fitted
    Q-iteration (Ernst, Geurts and Wehenkel, 2005).

    - `kernel`: sees observations centred and scaled to a total variance of 1. By default it is
      Matérn 5/2, and each feature's weight is learned.
    - `settings`: a `GPFittedQ.Settings`. Any of them may also be given by name, such as `gamma`,
      `epsilon`, `max_size` and `buffer_size`.
    """

    Settings = GPFittedQSettings
    _action_kind = "discrete"

    def __init__(
        self,
        env: Env | str,
        *,
        kernel: Kernel | None = None,
        settings: GPFittedQSettings | None = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        super().__init__(env, rng=rng)
        self.learner = QIteration(
            self.interface.observations.size,
            self.interface.actions.count,
            None if kernel is None else as_kernel(kernel),
            GPFittedQSettings.of(settings, changes),
        )

    @property
    def settings(self) -> GPFittedQSettings:
        """The agent's hyperparameters."""
        return self.learner.settings

    @property
    def policy(self) -> KernelPolicy:
        """A copy of the present policy, which later learning leaves alone."""
        with self.lock:
            epsilon = np.array([self.settings.epsilon])
            return KernelPolicy(self.learner.policy, self.interface, epsilon, self.seed)

    @property
    def kernel(self) -> Kernel:
        """The kernel, which sees scaled observations."""
        return self.learner.kernel

    @property
    def size(self) -> int:
        """The number of points in the policy's GP."""
        with self.lock:
            return self.learner.policy.size

    def values(self, observation: Any) -> Array:
        """The policy's score for each action, for one observation or a batch.

        The best action's is a pessimistic estimate of the discounted return. The others trail it by
        about twice their true disadvantage.
        """
        rows, is_batch = self.interface.observations.rows(observation)
        with self.lock:
            values = self.learner.policy(rows)
        return values if is_batch else values[0, :]
