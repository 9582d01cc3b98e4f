"""A compiled environment, dressed as a Gymnasium one."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.utils import EzPickle
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import as_array, as_count


def unbounded_box(size: int) -> Box:
    largest = float(np.finfo(np.float32).max)  # check_env objects to infinite bounds
    return Box(-largest, largest, (size,), np.float64)


class NativeEnv(gymnasium.Env[NDArray[Any], Any], EzPickle):
    """Agents run a copy of `native` in C++, unless a wrapper or a subclass changes its behaviour.

    `params` are the subclass's keyword arguments. They are fixed: make another environment to
    change one.
    """

    def __init__(
        self, native: _core.Environment, observation_space: Box, params: dict[str, Any]
    ) -> None:
        EzPickle.__init__(self, **params)
        self.native = native
        self.observation_space = observation_space
        spaces = native.spaces
        self.action_space = (
            Discrete(spaces.action_count)
            if spaces.action_count
            else Box(spaces.action_low.astype(np.float32), spaces.action_high.astype(np.float32))
        )

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(self._ezpickle_kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("_ezpickle_kwargs", ()):
            raise AttributeError(f"{name} is fixed; make another environment with {name}={value!r}")
        super().__setattr__(name, value)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.native.take_log()  # only agents read it
        self.native.reset(int(self.np_random.integers(2**63)) if seed is None else seed % 2**64)
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, Discrete):
            outcome = self.native.step_discrete(as_count(action, "action", minimum=0))
        else:
            outcome = self.native.step_continuous(as_array(action, "action").reshape(-1))
        return self._observation(), *outcome, self._info()

    def _observation(self) -> NDArray[Any]:
        return self.native.observation().astype(self.observation_space.dtype)

    def _info(self) -> dict[str, Any]:
        return {}
