"""Connects any Gymnasium environment to the core's environment interface."""

from functools import cached_property
from typing import Any

import gymnasium
from gymnasium import wrappers

from klrl import _core
from klrl._state import Stateful, entries
from klrl.envs.actions import Actions
from klrl.envs.layers import Env as Env
from klrl.envs.layers import layers_of, time_limit_of
from klrl.envs.masked import MaskedEnv
from klrl.envs.native import NativeEnv
from klrl.envs.observations import Observations
from klrl.envs.space_state import same_actions, same_observations
from klrl.envs.statistics import (
    Statistics,
    require_same_normalisers,
    restore_unused,
    statistics_of,
)

# An episode with no TimeLimit is truncated after this many steps. That is more than a year of
# five-minute steps, yet a policy stuck in a simple Python environment reaches it in seconds.
DEFAULT_TIME_LIMIT = 200_000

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


class SpacesOnly(gymnasium.Env[Any, Any]):
    """The spaces of a plant that the user steps in their own loop. It cannot be stepped here."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        for name, space in {"observation": observation_space, "action": action_space}.items():
            if not isinstance(space, gymnasium.Space):
                raise TypeError(f"{name}_space must be a gymnasium.Space, got {space!r}")
        self.observation_space, self.action_space = observation_space, action_space


class Interface(Stateful, saved_as="Interface"):
    """The spaces that a policy was made for, and its wrappers' statistics. It never changes."""

    _saved = entries("observations", "actions", "statistics")

    def __init__(self, env: Env) -> None:
        self.observations = Observations(env.observation_space)
        self.actions = Actions(env.action_space)
        self.statistics: Statistics | None = statistics_of(env)  # It is None in format 1.

    def trained_on(self, env: Env) -> "Interface":
        """The interface of a policy that has just learned from `env`."""
        if not (statistics := statistics_of(env)) and self.statistics == {}:
            return self
        trained = object.__new__(Interface)
        vars(trained).update(vars(self), statistics=statistics)
        return trained

    def require_match(self, env: Env) -> None:
        """Raises unless `env` suits the policy. Unused normalisers get the saved statistics."""
        self.require_fit(Interface(env), "env")
        restore_unused(env, self.statistics or {})

    def require_fit(self, other: "Interface", name: str, *, any_order: bool = True) -> None:
        """Raises unless the policy can act on `other`'s spaces and normalisers."""
        ours, theirs = self.observations.space, other.observations.space
        if not same_observations(ours, theirs, any_order=any_order):
            raise ValueError(f"{name} observes {theirs}, but the model expects {ours}")
        if not same_actions(other.actions.space, self.actions.space):
            raise ValueError(
                f"{name} has actions {other.actions.space}, but the model has {self.actions.space}"
            )
        if self.statistics is not None and other.statistics is not None:
            require_same_normalisers(self.statistics, other.statistics, name)

    def require_same(self, other: "Interface", name: str) -> None:
        """As `require_fit`, and both must put an observation's values in the same order."""
        self.require_fit(other, name, any_order=False)

    def connect(self, env: Env) -> _core.Environment:
        """`env` for the core: a native copy where that behaves the same, else through Python."""
        return FlatEnv(env, self).connect()


class FlatEnv:
    """Wraps a Gymnasium environment in the methods that the core's `PythonEnvironment` calls.

    Afterstates come from a method `afterstates(observation)`, which returns one for each action
    and their mask.
    """

    def __init__(self, env: Env, interface: Interface) -> None:
        self._env = env
        self._observations = interface.observations
        self._actions = interface.actions
        # Afterstates are not valid outside a wrapper that transforms actions or observations.
        self._afterstate_source = _source_of(
            "afterstates", env, (gymnasium.ActionWrapper, gymnasium.ObservationWrapper)
        )
        self.has_afterstates = self._actions.count > 0 and self._afterstate_source is not None
        self.episodes_ended = 0  # This counts only those that the environment itself ended.

    @cached_property
    def _masked(self) -> MaskedEnv | None:
        return MaskedEnv(self._env) if self._actions.count else None

    def connect(self) -> _core.Environment:
        layers = list(layers_of(self._env))
        if _behaves_natively(layers):
            assert isinstance(layers[-1], NativeEnv)
            connected = layers[-1].native.clone()
            connected.abandon()  # The user may have begun an episode.
        else:
            size, actions = self._observations.size, self._actions
            spaces = _core.Spaces(
                size, actions.count, actions.low, actions.high, self.has_afterstates
            )
            connected = _core.PythonEnvironment(self, spaces)
        if (limit := time_limit_of(self._env)) is None:
            connected.time_limit = DEFAULT_TIME_LIMIT
        elif connected.runs_in_parallel:
            connected.time_limit = limit
        return connected

    def reset(self, seed: int) -> tuple[Any, Any]:
        result = (self._masked or self._env).reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise _core.EnvError("the environment's reset must return (observation, info)")
        return self._flatten(result[0]), self._mask()

    def step(self, action: Any) -> tuple[Any, Any, float, bool, bool]:
        result = (self._masked or self._env).step(self._actions.decode_one(action))
        if len(result) != 5:
            raise _core.EnvError(
                "the environment's step must return "
                "(observation, reward, terminated, truncated, info)"
            )
        observation, reward, terminated, truncated, _ = result
        self.episodes_ended += bool(terminated or truncated)
        return (
            self._flatten(observation),
            self._mask(),
            as_reward(reward),
            bool(terminated),
            bool(truncated),
        )

    def afterstates(self, observation: Any) -> Any:
        shaped = gymnasium.spaces.unflatten(self._observations.space, observation)
        states, legal = self._afterstate_source.afterstates(shaped)
        # The state of an illegal action is never read, and may be anything of the right form.
        return [self._observations.flatten(state, checked=False) for state in states], legal

    def _flatten(self, observation: Any) -> Any:
        try:
            return self._observations.flatten(observation)
        except ValueError as error:
            raise _core.EnvError(f"the environment's {error}") from None

    def _mask(self) -> Any:
        mask = self._masked and self._masked.mask()
        return mask and self._actions.mask_layout.joint(mask)


def as_reward(reward: Any) -> float:
    return float(reward.item() if hasattr(reward, "item") else reward)


def _source_of(method: str, env: Env, hidden_by: type | tuple[type, ...]) -> Any:
    """The outermost layer that has `method`, unless a wrapper of kind `hidden_by` covers it."""
    for layer in layers_of(env):
        if callable(getattr(layer, method, None)):
            return layer
        if isinstance(layer, hidden_by):
            break
    return None


def _behaves_natively(layers: list[Env]) -> bool:
    """Whether no wrapper, subclass or patched method changes a built-in environment's steps."""
    *wrapping, inner = layers
    return (
        isinstance(inner, NativeEnv)
        and type(inner).__module__.startswith("klrl.")
        and all(type(wrapper) in _WRAPPERS_OF_MAKE for wrapper in wrapping)
        and not any({"step", "reset"} & vars(layer).keys() for layer in layers)
        and (type(inner).step, type(inner).reset) == _BUILT_IN_METHODS
    )


_BUILT_IN_METHODS = (NativeEnv.step, NativeEnv.reset)
