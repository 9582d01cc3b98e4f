"""Scores a policy on seeded episodes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from klrl import _core
from klrl._checks import Array, Seed, as_count, as_seed
from klrl.agents.base import Policy
from klrl.envs.adapter import DEFAULT_TIME_LIMIT, Env, as_env

_EVALUATION_STREAM = 2**63  # no training episode has this number, even under the same seed


@dataclass(frozen=True, eq=False)
class Evaluation:
    returns: Array

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def stderr(self) -> float:
        """The standard error of the mean; NaN for one episode."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan

    def __repr__(self) -> str:
        return (
            f"Evaluation(mean={self.mean:.6g}, stderr={self.stderr:.3g}, "
            f"episodes={len(self.returns)})"
        )


def evaluate(agent: Any, env: Env | str, episodes: int = 100, *, rng: Seed = None) -> Evaluation:
    """Run `agent` without exploration or learning. The same `rng` gives the same starts.

    `agent` is one of klrl's, or anything with Stable-Baselines3's `predict`.
    """
    count = as_count(episodes, "episodes")
    seed = _core.derive_seed(as_seed(rng), _EVALUATION_STREAM)
    checked = as_env(env)
    if isinstance(agent, Policy):
        agent._interface.require_match(checked)
        environment = agent._interface.connect(checked)
        with agent._lock:
            return Evaluation(_core.run_episodes(agent._actor(), environment, seed, 0, count))
    if not hasattr(agent, "predict"):
        raise TypeError(f"agent must have a predict method, got {agent!r}")
    seeds = (_core.episode_seed(seed, episode) for episode in range(count))
    return Evaluation(np.array([_foreign_return(agent, checked, start) for start in seeds]))


def _foreign_return(agent: Any, env: Env, seed: int) -> float:
    observation, _ = env.reset(seed=seed)
    total = 0.0
    for _step in range((env.spec and env.spec.max_episode_steps) or DEFAULT_TIME_LIMIT):
        action, _ = agent.predict(observation, deterministic=True)
        observation, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        if terminated or truncated:
            break
    return total
