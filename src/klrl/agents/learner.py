"""A learner is an algorithm without an environment. An agent adds the budget, history and files."""

from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import entries
from klrl.agents.base import Agent

Diagnostics: TypeAlias = dict[str, float]


class Learner(Protocol):
    def collect(
        self, environment: _core.Environment, seed: int, segment: int, steps: int
    ) -> object:
        """Take at least one step, with `klrl.parts.collect`, and at most until an update is due.

        Begin no further segment once `steps` have been taken.
        """

    @property
    def update_is_due(self) -> bool: ...

    def update(self) -> Diagnostics:
        """Learn from what was collected. Ctrl-C must leave the learner valid."""

    def act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        """Action numbers (n) or unclipped vectors (n × size); exploring if `rng` is given."""

    def native_policy(self) -> _core.Actor | None:
        """The same policy without exploration, in the core; None if that cannot run it."""


AnyLearner = TypeVar("AnyLearner", bound=Learner)


class LearnerAgent(Agent, Generic[AnyLearner]):
    """An agent whose constructor makes a `learner`."""

    _saved = entries("learner")
    learner: AnyLearner

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        if not self.learner.update_is_due:  # it may be, after Ctrl-C
            self.learner.collect(environment, self.seed, self.num_segments, steps)
        if self.learner.update_is_due:
            timestep = self.num_timesteps + environment.logged_steps
            self.history.add_update(timestep, self.learner.update())

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        return self.learner.act(observations, masks, rng)

    def _actor(self) -> _core.Actor | None:
        return self.learner.native_policy()
