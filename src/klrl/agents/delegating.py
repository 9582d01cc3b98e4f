"""An agent that trains several others, and acts as one of them."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl.agents.base import Agent
from klrl.models.memory import Memory


class DelegatingAgent(Agent):
    """`predict` and `klrl.evaluate` use the policy of the agent that `_delegate` returns."""

    @abstractmethod
    def _delegate(self) -> Agent: ...

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        delegate = self._delegate()
        delegate.env = self.env  # An agent that values afterstates gets them from the environment.
        return delegate._act(observations, masks, rng)

    def _memory(self) -> Memory | None:
        return self._delegate()._memory()

    def _actor(self) -> _core.Actor | None:
        return self._delegate()._actor()
