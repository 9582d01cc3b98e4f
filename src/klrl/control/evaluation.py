"""Scores a policy on seeded episodes."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT, Array, Seed, as_count, as_seed
from klrl._parallel import parallel_map, worker_count
from klrl._seeds import Stream, derive_seed
from klrl.control.foreign import ForeignPolicy
from klrl.control.policy import Policy
from klrl.envs.adapter import DEFAULT_TIME_LIMIT, Env, FlatEnv, Interface, as_env
from klrl.envs.copies import Parcel
from klrl.envs.layers import time_limit_of
from klrl.envs.statistics import Statistics, frozen


class CutEpisodesWarning(UserWarning):
    """Episodes of an environment with no time limit did not end, and were scored in part."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Each episode's return in `returns`, and how many episodes were `cut` short."""

    returns: Array
    cut: int = 0  # episodes that `evaluate` stopped before the environment ended them

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def stderr(self) -> float:
        """The standard error of the mean; NaN for one episode."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan

    def __repr__(self) -> str:
        return (
            f"Evaluation(mean={self.mean:.6g}, stderr={self.stderr:.3g}, "
            f"episodes={len(self.returns)}{f', cut={self.cut}' if self.cut else ''})"
        )


def evaluate(
    agent: Any,
    env: Env | str,
    episodes: int = 100,
    *,
    max_episode_steps: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = 1,
) -> Evaluation:
    """Run `agent` without exploration or learning. The same `rng` gives the same starts.

    `agent` is one of klrl's, anything with Stable-Baselines3's `predict`, or a function from an
    observation to an action. `n_jobs` workers each take a copy of the agent and the environment,
    and do not change the result.

    Episodes are cut after `max_episode_steps`. By default only those of an environment with no
    `TimeLimit` are, after 200,000 steps and with a warning.
    """
    count = as_count(episodes, "episodes")
    seed = derive_seed(as_seed(rng), Stream.EVALUATION)
    checked = as_env(env)
    if max_episode_steps is not None:
        limit = as_count(max_episode_steps, "max_episode_steps")
    else:
        limit = MAX_COUNT if time_limit_of(checked) else DEFAULT_TIME_LIMIT
    if (workers := min(worker_count(n_jobs), count)) == 1:
        result = _score(agent, checked, seed, range(count), limit)
    else:
        parcels = Parcel(agent, "agent"), Parcel(checked, "env")
        shares = [range(count * i // workers, count * (i + 1) // workers) for i in range(workers)]
        jobs = [(*parcels, seed, share, limit) for share in shares]
        parts = list(parallel_map(_score_copies, jobs, n_jobs))
        returns = np.concatenate([part.returns for part in parts])
        result = Evaluation(returns, sum(part.cut for part in parts))
    if result.cut and max_episode_steps is None:
        message = (
            f"{result.cut} of {count} episodes had not ended after {limit:,} steps, and were cut "
            "there; max_episode_steps sets another limit"
        )
        warnings.warn(message, CutEpisodesWarning, stacklevel=2)
    return result


def _score(agent: Any, env: Env, seed: int, episodes: range, limit: int) -> Evaluation:
    if not isinstance(agent, Policy):
        return _score_by_predict(agent, env, seed, episodes, limit, {})
    with agent.lock:
        agent.interface.require_fit(Interface(env), "env")
        if actor := agent._actor():
            return _score_in_core(actor, agent.interface, env, seed, episodes, limit)
        statistics = agent.interface.statistics or {}
        return _score_by_predict(agent, env, seed, episodes, limit, statistics)


def _score_by_predict(
    agent: Any, env: Env, seed: int, episodes: range, limit: int, statistics: Statistics
) -> Evaluation:
    policy = ForeignPolicy(agent)
    with frozen(env, statistics):
        played = [policy.play(env, _core.episode_seed(seed, n), limit) for n in episodes]
    returns, ended = zip(*played, strict=True)
    return Evaluation(np.array(returns), ended.count(False))


def _score_in_core(
    actor: _core.Actor, interface: Interface, env: Env, seed: int, episodes: range, limit: int
) -> Evaluation:
    flat, own_limit = FlatEnv(env, interface), time_limit_of(env) or MAX_COUNT
    environment = flat.connect()
    is_native = environment.runs_in_parallel
    environment.time_limit = min(limit, own_limit) if is_native else limit
    with frozen(env, interface.statistics or {}):
        returns = _core.run_episodes(actor, environment, seed, episodes.start, len(episodes))
    if not is_native:
        return Evaluation(returns, len(episodes) - flat.episodes_ended)
    lengths = np.diff([0, *environment.take_log().ends])
    return Evaluation(returns, int((lengths == limit).sum()) if limit < own_limit else 0)


def _score_copies(
    agent: Parcel[Any], env: Parcel[Env], seed: int, episodes: range, limit: int
) -> Evaluation:
    return _score(agent.open(), env.open(), seed, episodes, limit)
