"""A compiled environment, behind Gymnasium's interface."""

import copy
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import as_array, as_count


def unbounded_box(size: int) -> Box:
    largest = float(np.finfo(np.float32).max)  # check_env warns about infinite bounds.
    return Box(-largest, largest, (size,), np.float64)


class NativeEnv(gymnasium.Env[NDArray[Any], Any]):
    """Agents run a copy of `native` in C++, unless a wrapper or a subclass changes its behaviour.

    `params` are the subclass's keyword arguments. They are fixed: make another environment to
    change one.
    """

    def __init__(
        self,
        native: _core.Environment,
        observation_space: Box,
        params: dict[str, Any],
        render_mode: None,
    ) -> None:
        if render_mode is not None:  # Stable-Baselines3 tries a mode, and expects a TypeError.
            raise TypeError(
                f"render_mode must be None, as {type(self).__name__} does not render; "
                f"got {render_mode!r}"
            )
        self._native_params = params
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
        return MappingProxyType(self._native_params)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("_native_params", ()):
            raise AttributeError(f"{name} is fixed; make another environment with {name}={value!r}")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Every attribute, a subclass's too. The unpickled environment starts with a reset."""
        return {name: value for name, value in vars(self).items() if name != "native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_native_params" not in state:  # Format 1 pickled only the arguments.
            vars(self).update(vars(type(self)(**state["_ezpickle_kwargs"])))
            return
        built_in = next(cls for cls in type(self).mro() if NativeEnv in cls.__bases__)
        vars(self).update(state, native=built_in(**state["_native_params"]).native)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy can continue the present episode."""
        copied = memo[id(self)] = object.__new__(type(self))
        vars(copied).update(copy.deepcopy(self.__getstate__(), memo), native=self.native.clone())
        return copied

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.native.take_log()  # Only agents read the log, so it would grow without limit.
        self._reset_native(seed, options or {})
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, Discrete):
            outcome = self.native.step_discrete(as_count(action, "action", minimum=0))
        else:
            outcome = self.native.step_continuous(as_array(action, "action").reshape(-1))
        return self._observation(), *outcome, self._info()

    def render(self) -> None:
        gymnasium.logger.warn(f"{type(self).__name__} has no render modes")

    def _reset_native(self, seed: int | None, options: dict[str, Any]) -> None:
        self.native.reset(int(self.np_random.integers(2**63)) if seed is None else seed % 2**64)

    def _observation(self) -> NDArray[Any]:
        return self.native.observation().astype(self.observation_space.dtype)

    def _info(self) -> dict[str, Any]:
        return {}
