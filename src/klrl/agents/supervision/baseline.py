"""A user's own controller: any function of the observation, with an optional `reset`."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, Self

import cloudpickle
import numpy as np
from gymnasium import spaces

from klrl._checks import Array
from klrl.envs.adapter import Interface

_ACTION_PARAMETERS = "action", "last_action"
_MATCH = 0.1  # by which it may miss a log's actions, as a share of their standard deviation
_LEAST_MATCHED = 50  # steps that a match needs, if the controller's first state is unknown


class Baseline:
    """It is called only on real observations, in their order."""

    def __init__(self, function: Callable[[Any], Any], interface: Interface) -> None:
        if not callable(function):
            raise TypeError(f"baseline must be a function of the observation, got {function!r}")
        self.function, self._interface = function, interface

    def __call__(self, row: Array) -> Array:
        """Its action, clipped or one-hot, for a flattened observation."""
        observed, actions = self._interface.observations.space, self._interface.actions
        answer = self.function(spaces.unflatten(observed, row.copy()))
        return actions.applied(actions.encode_one(answer, "baseline's action")).reshape(-1)

    def reset(self, last_action: Array | None) -> None:
        """In mid-episode, a `reset` that takes the last action gets it, for a bumpless transfer."""
        if not callable(reset := getattr(self.function, "reset", None)):
            return
        actions, options = self._interface.actions, {}
        with suppress(ValueError):  # a compiled function may have no signature
            for name, parameter in inspect.signature(reset).parameters.items():
                if name in _ACTION_PARAMETERS and last_action is not None:
                    encoded = int(last_action.argmax()) if actions.count else last_action
                    options[name] = actions.decode_one(encoded)
                elif name in _ACTION_PARAMETERS and parameter.default is parameter.empty:
                    options[name] = None
        reset(**options)

    def copy(self) -> Self:
        """One that can run without moving the live controller's state, such as its integral."""
        function = self.function
        if isinstance(function, FunctionType):
            # A function that cannot be found by its name is pickled with the globals that it uses.
            code, defaults = function.__code__, function.__defaults__
            twin = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
            twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
            function = twin
        try:
            return type(self)(cloudpickle.loads(cloudpickle.dumps(function)), self._interface)
        except Exception as error:
            raise ValueError(
                f"baseline cannot be copied ({error}), and running the live controller here would "
                "move its state; make it picklable, or evaluate agent.policy or agent.candidate"
            ) from error

    def reproduces(self, observations: Array, actions: Array) -> bool:
        """Whether it gives these successive actions. Call this on a copy.

        A log seldom begins where the controller was reset, so a steady offset is forgiven.
        """
        self.reset(None)
        misses = np.array([self(row) for row in observations]) - actions
        if hasattr(self.function, "reset") and len(actions) >= _LEAST_MATCHED:
            misses -= misses.mean(axis=0)
        tolerance = _MATCH * actions.std(axis=0) + 1e-6 * np.abs(actions).max(axis=0)
        return bool((np.sqrt(np.square(misses).mean(axis=0)) <= tolerance).all())
