"""Runs a policy that is not klrl's: one with Stable-Baselines3's `predict`, or a function."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from klrl.envs.adapter import Env, as_reward
from klrl.envs.masked import MaskedEnv
from klrl.envs.masks import FINITE_SPACES

_PREDICT_OPTIONS = {"state", "episode_start", "deterministic", "action_masks"}


class ForeignPolicy:
    """It is given those of `predict`'s options that it takes; a function, only `action_masks`."""

    def __init__(self, agent: Any) -> None:
        self._call: Callable[..., Any] = getattr(agent, "predict", agent)
        if not callable(self._call):
            raise TypeError(
                "agent must have a predict method, or be a function of the observation, "
                f"got {agent!r}"
            )
        self._is_predict = hasattr(agent, "predict") or getattr(agent, "__name__", "") == "predict"
        self._named: set[str] = set()
        takes_any = False
        with suppress(ValueError):  # a compiled function may have no signature
            parameters = list(inspect.signature(self._call).parameters.values())
            self._named = {parameter.name for parameter in parameters[1:]}
            takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if not self._is_predict:
            self._options = self._named & {"action_masks"}
        else:
            self._options = _PREDICT_OPTIONS if takes_any else self._named & _PREDICT_OPTIONS

    def play(self, env: Env, seed: int, limit: int) -> tuple[float, bool]:
        """An episode's return, and whether it ended within `limit` steps."""
        is_finite = isinstance(env.action_space, FINITE_SPACES)
        masked = MaskedEnv(env) if is_finite and "action_masks" in self._options else None
        observation, _ = (masked or env).reset(seed=seed)
        total, state = 0.0, None
        for step in range(limit):
            mask = masked.layout.as_sb3(found) if masked and (found := masked.mask()) else None
            action, state = self._act(observation, state, step == 0, mask)
            outcome = (masked or env).step(_as_action(action, env.action_space))
            observation, reward, terminated, truncated, _ = outcome
            total += as_reward(reward)
            if terminated or truncated:
                return total, True
        return total, False

    def _act(self, observation: Any, state: Any, is_start: bool, mask: Any) -> tuple[Any, Any]:
        offered = {"state": state, "episode_start": np.array([is_start]), "deterministic": True}
        if mask is not None or "action_masks" in self._named:
            offered["action_masks"] = mask
        options = {name: value for name, value in offered.items() if name in self._options}
        result = self._call(observation, **options)
        if not self._is_predict:
            return result, None
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"agent's predict must return (action, state), got {result!r}")
        return result[0], result[1]


def _as_action(action: Any, space: spaces.Space[Any]) -> Any:
    """In the space's shape, with integers as integers. A Box's values are not clipped."""
    if not isinstance(space, (spaces.Box, *FINITE_SPACES)):
        return action
    try:
        values = np.asarray(action).reshape(space.shape)
        if values.dtype.kind == "f" and np.dtype(space.dtype).kind == "f":
            return values
        typed = values.astype(space.dtype)
        if np.array_equal(typed, values) and (isinstance(space, spaces.Box) or typed in space):
            return int(typed) if isinstance(space, spaces.Discrete) else typed
    except (TypeError, ValueError):
        pass
    raise ValueError(f"agent returned the action {action!r}, which is not in {space}")
