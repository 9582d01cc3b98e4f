"""Connects any Gymnasium environment to the core's environment interface."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium
from gymnasium import wrappers

from klrl import _core
from klrl._state import Stateful, entries
from klrl.envs.actions import Actions
from klrl.envs.native import NativeEnv
from klrl.envs.observations import Observations

Env: TypeAlias = gymnasium.Env[Any, Any]

# Without a limit, an environment that never ends an episode would never return.
DEFAULT_TIME_LIMIT = 10_000

_WRAPPERS_OF_MAKE = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def as_env(env: object) -> Env:
    """An environment, from itself or its id."""
    if isinstance(env, str):
        try:
            return gymnasium.make(env)
        except gymnasium.error.UnregisteredEnv as error:
            raise ValueError(f"env {env!r} is not a registered id: {error}") from None
    if hasattr(env, "num_envs") and not isinstance(env, gymnasium.Env):
        raise TypeError("env is a vector environment; pass a single one, from gymnasium.make")
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"env must be a gymnasium.Env or its id, got {env!r}")
    return env


class Interface(Stateful, saved_as="Interface"):
    """The spaces that a policy was made for."""

    _saved = entries("observations", "actions")

    def __init__(self, env: Env) -> None:
        self.observations = Observations(env.observation_space)
        self.actions = Actions(env.action_space)

    def trained_on(self, env: Env) -> "Interface":
        """The interface of a policy that has just learned from `env`."""
        return self

    def require_match(self, env: Env) -> None:
        self.require_same(Interface(env), "env")

    def require_same(self, other: "Interface", name: str) -> None:
        """Observation bounds may differ, since no learner reads them."""
        ours, theirs = self.observations, other.observations
        if (ours.size, ours.space.shape) != (theirs.size, theirs.space.shape):
            raise ValueError(f"{name} observes {theirs.space}, but the model expects {ours.space}")
        if other.actions.space != self.actions.space:
            raise ValueError(
                f"{name} has actions {other.actions.space}, but the model has {self.actions.space}"
            )

    def connect(self, env: Env) -> _core.Environment:
        """`env` for the core: a native copy where that behaves the same, else through Python."""
        layers = list(_layers(env))
        if _behaves_natively(layers):
            assert isinstance(layers[-1], NativeEnv)
            connected = layers[-1].native.clone()
        else:
            flat = FlatEnv(env, self)
            spaces = _core.Spaces(
                self.observations.size,
                self.actions.count,
                self.actions.low,
                self.actions.high,
                flat.has_afterstates,
            )
            connected = _core.PythonEnvironment(flat, spaces)
        limits = [
            layer._max_episode_steps for layer in layers if isinstance(layer, wrappers.TimeLimit)
        ]
        if not limits:
            connected.time_limit = DEFAULT_TIME_LIMIT
        elif connected.runs_in_parallel:
            connected.time_limit = min(limits)
        return connected


class FlatEnv:
    """A Gymnasium environment in the terms that the core's `PythonEnvironment` calls.

    Legal actions come from `info["action_mask"]` or a method `action_masks()`. Afterstates come
    from a method `afterstates(observation)`, which returns one for each action and their mask.
    """

    def __init__(self, env: Env, interface: Interface) -> None:
        self._env = env
        self._observations = interface.observations
        self._actions = interface.actions
        discrete = interface.actions.count > 0
        # A wrapper that recodes actions or observations makes these stale for the layers outside.
        self._reads_info_mask = discrete and env.action_space == env.unwrapped.action_space
        self._mask_source = (
            _source_of("action_masks", env, gymnasium.ActionWrapper) if discrete else None
        )
        self._afterstate_source = _source_of(
            "afterstates", env, (gymnasium.ActionWrapper, gymnasium.ObservationWrapper)
        )
        self.has_afterstates = discrete and self._afterstate_source is not None

    def reset(self, seed: int) -> tuple[Any, Any]:
        result = self._env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise _core.EnvError("the environment's reset must return (observation, info)")
        return self._observations.flatten(result[0]), self._mask(result[1])

    def step(self, action: Any) -> tuple[Any, Any, float, bool, bool]:
        result: tuple[Any, ...] = self._env.step(self._actions.decode_one(action))
        if len(result) != 5:
            raise _core.EnvError(
                "the environment's step must return "
                "(observation, reward, terminated, truncated, info)"
            )
        observation, reward, terminated, truncated, info = result
        return (
            self._observations.flatten(observation),
            self._mask(info),
            float(reward.item() if hasattr(reward, "item") else reward),
            bool(terminated),
            bool(truncated),
        )

    def afterstates(self, observation: Any) -> Any:
        shaped = gymnasium.spaces.unflatten(self._observations.space, observation)
        states, legal = self._afterstate_source.afterstates(shaped)
        return [self._observations.flatten(state) for state in states], legal

    def _mask(self, info: dict[str, Any]) -> Any:
        if self._mask_source is not None:
            return self._mask_source.action_masks()
        return info.get("action_mask") if self._reads_info_mask and info else None


def _layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def _source_of(method: str, env: Env, hidden_by: type | tuple[type, ...]) -> Any:
    """The outermost layer that has `method`, unless a wrapper of kind `hidden_by` covers it."""
    for layer in _layers(env):
        if callable(getattr(layer, method, None)):
            return layer
        if isinstance(layer, hidden_by):
            break
    return None


def _behaves_natively(layers: list[Env]) -> bool:
    *wrapping, inner = layers
    return (
        isinstance(inner, NativeEnv)
        and type(inner).__module__.startswith("klrl.")
        and all(type(wrapper) in _WRAPPERS_OF_MAKE for wrapper in wrapping)
        and not any({"step", "reset"} & vars(layer).keys() for layer in layers)
        and (type(inner).step, type(inner).reset) == _BUILT_IN_METHODS
    )


_BUILT_IN_METHODS = (NativeEnv.step, NativeEnv.reset)
