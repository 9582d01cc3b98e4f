"""Users' environments written in Cython or with numba, which run inside the C++ loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from klrl import _core
from klrl._checks import Array, as_array, as_count
from klrl.capi import RUNNING, TERMINATED, TRUNCATED
from klrl.envs.callbacks import NUMBA_SIGNATURES, Callback
from klrl.envs.native import NativeEnv, unbounded_box

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

__all__ = ["NUMBA_SIGNATURES", "RUNNING", "TERMINATED", "TRUNCATED", "CompiledEnv"]


class CompiledEnv(NativeEnv):
    """A Gymnasium environment made of compiled functions, whose arguments are all pointers.

        reset(parameters, random, state, observation)
        step(parameters, random, action, state, observation, reward)
        legal_actions(parameters, state, legal)                       optional
        afterstates(parameters, observation, afterstates, legal)      optional

    Each is 'module:name' of a Cython `cdef api` function, a numba cfunc, or a Python function for
    numba to compile. They return RUNNING; `step` may return TERMINATED or TRUNCATED. They run
    without the GIL, on several threads at once, and must keep all that changes in `state`, which is
    zeroed before `reset`. `random` holds `random_size` fresh uniform numbers in [0, 1).

    `actions` is a `Box` of one axis, or a `Discrete`, whose action arrives in action[0].
    """

    def __init__(
        self,
        reset: Any,
        step: Any,
        *,
        actions: Box | Discrete,
        observation_size: int,
        state_size: int,
        random_size: int = 0,
        parameters: ArrayLike = (),
        legal_actions: Any = None,
        afterstates: Any = None,
        render_mode: None = None,
    ) -> None:
        observation_size = as_count(observation_size, "observation_size")
        state_size = as_count(state_size, "state_size", minimum=0)
        random_size = as_count(random_size, "random_size", minimum=0)
        values = as_array(parameters, "parameters").flatten()
        values.flags.writeable = False
        spaces = _core.Spaces(observation_size, *_action_bounds(actions), afterstates is not None)
        callbacks = {
            "reset": _as_callback(reset, "reset"),
            "step": _as_callback(step, "step"),
            "legal_actions": legal_actions and _as_callback(legal_actions, "legal_actions"),
            "afterstates": afterstates and _as_callback(afterstates, "afterstates"),
        }
        addresses = [callback.address if callback else 0 for callback in callbacks.values()]
        super().__init__(
            _core.CallbackEnvironment(
                addresses, callbacks, spaces, values, state_size, random_size
            ),
            unbounded_box(observation_size),
            {
                **callbacks,
                "actions": actions,
                "observation_size": observation_size,
                "state_size": state_size,
                "random_size": random_size,
                "parameters": values,
            },
            render_mode,
        )

    @property
    def afterstates(self) -> Callable[[Array], tuple[Array, NDArray[np.bool_]]] | None:
        """The afterstates of an observation and their mask, if that function was given."""
        return self.native.afterstates if self.params["afterstates"] else None

    def _info(self) -> dict[str, Any]:
        if not self.params["legal_actions"]:
            return {}
        return {"action_mask": self.native.legal_actions().astype(np.int8)}


def _as_callback(function: Any, role: str) -> Callback:
    if isinstance(function, Callback) and function.role == role:
        return function
    return Callback(function, role)


def _action_bounds(actions: object) -> tuple[int, Array, Array]:
    if isinstance(actions, Discrete) and actions.start == 0:
        return int(actions.n), np.empty(0), np.empty(0)
    if isinstance(actions, Box) and len(actions.shape) == 1 and actions.low.dtype.kind == "f":
        low, high = np.array([actions.low, actions.high], np.float32).astype(np.float64)
        return 0, low, high
    raise ValueError(
        f"actions must be a Discrete that starts at 0 or a real Box of one axis, got {actions!r}"
    )
