"""Scores a policy on seeded episodes."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from klrl import _core
from klrl._checks import Array, Seed, as_count, as_seed
from klrl._parallel import parallel_map, worker_count
from klrl._seeds import Stream, derive_seed
from klrl.agents.acting import Policy
from klrl.envs.adapter import DEFAULT_TIME_LIMIT, Env, as_env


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


def evaluate(
    agent: Any, env: Env | str, episodes: int = 100, *, rng: Seed = None, n_jobs: int | None = 1
) -> Evaluation:
    """Run `agent` without exploration or learning. The same `rng` gives the same starts.

    `agent` is one of klrl's, or anything with Stable-Baselines3's `predict`. `n_jobs` workers
    each take a copy of the agent and the environment, and do not change the result.
    """
    count = as_count(episodes, "episodes")
    seed = derive_seed(as_seed(rng), Stream.EVALUATION)
    checked = as_env(env)
    if not hasattr(agent, "predict"):
        raise TypeError(f"agent must have a predict method, got {agent!r}")
    if (workers := min(worker_count(n_jobs), count)) == 1:
        return Evaluation(_returns(agent, checked, seed, range(count)))
    shares = [range(count * i // workers, count * (i + 1) // workers) for i in range(workers)]
    jobs = [(agent, checked, seed, share) for share in shares]
    return Evaluation(np.concatenate(list(parallel_map(_returns_on_copy, jobs, n_jobs))))


def _returns(agent: Any, env: Env, seed: int, episodes: range) -> Array:
    if not isinstance(agent, Policy):
        return np.array(
            [_foreign_return(agent, env, _core.episode_seed(seed, n)) for n in episodes]
        )
    agent._interface.require_match(env)
    environment = agent._interface.connect(env)
    with agent._lock:
        return _core.run_episodes(agent._actor(), environment, seed, episodes.start, len(episodes))


def _returns_on_copy(agent: Any, env: Env, seed: int, episodes: range) -> Array:
    return _returns(agent, copy.deepcopy(env), seed, episodes)  # workers may be threads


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
