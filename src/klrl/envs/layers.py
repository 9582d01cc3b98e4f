"""An environment as a stack of wrappers."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium
from gymnasium import wrappers

Env: TypeAlias = gymnasium.Env[Any, Any]


def layers_of(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def time_limit_of(env: Env) -> int | None:
    """The steps after which a `TimeLimit` wrapper ends an episode."""
    limits = (layer for layer in layers_of(env) if isinstance(layer, wrappers.TimeLimit))
    return min((limit._max_episode_steps for limit in limits), default=None)
