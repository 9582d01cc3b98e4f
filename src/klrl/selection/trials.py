"""A trial trains one particle's agent, in the calling process or in a worker."""

from itertools import accumulate
from typing import Any

import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT
from klrl._interrupts import uninterrupted
from klrl._parallel import parallel_map, worker_count
from klrl._state import Stateful, decode, encode, entries
from klrl.agents.connection import Connection, Log
from klrl.agents.sarsa.agent import GPSARSA
from klrl.envs.adapter import Env
from klrl.envs.copies import Parcel
from klrl.envs.statistics import is_adapting
from klrl.selection.population import Context
from klrl.selection.settings import SarsaSettings

MIN_TRIAL_STEPS = 200


def trial_steps(num_timesteps: int, count: int, settings: SarsaSettings) -> int:
    """The length of each of `count` trials, in a run that has taken `num_timesteps` steps.

    Early generations are short and late ones precise, so a run need not know its budget.
    """
    return max(MIN_TRIAL_STEPS, int(settings.generation_share * num_timesteps / count))


class Trial(Stateful, saved_as="Trial"):
    """`agent` learns from episodes of `seed`, until it has had `steps` steps or `episodes`."""

    _saved = entries("agent", "seed", "steps_left", "episodes_left", "started", "returns")

    def __init__(self, agent: GPSARSA, seed: int, *, steps: int, episodes: int) -> None:
        self.agent, self.seed = agent, seed
        self.steps_left, self.episodes_left = steps, episodes
        self.started = 0
        self.returns = np.empty(0)

    @property
    def finished(self) -> bool:
        return self.steps_left <= 0 or self.episodes_left <= 0

    def max_steps(self, longest_segment: int) -> int:
        return min(self.steps_left + longest_segment, self.episodes_left * longest_segment)

    def run_here(self, context: Context) -> None:
        try:
            self._learn(context.environment, context.steps)
        finally:
            with uninterrupted():
                context.count(self._record(context.environment))

    def _learn(self, environment: _core.Environment, steps: int) -> None:
        if not self.started:
            environment.abandon()  # Another trial may have paused in a long episode.
        self.agent.learner.learn(
            environment, self.seed, self.started, min(steps, self.steps_left), self.episodes_left
        )

    def _record(self, environment: _core.Environment) -> Log:
        log = Log.take(environment)
        self.started += log.segments
        self.steps_left -= max(log.segment_ends, default=0)
        self.episodes_left -= len(log.segment_returns)
        self.returns = np.append(self.returns, log.segment_returns)
        return log


def run_trials(trials: list[Trial], context: Context) -> None:
    """Advance the first unfinished trial; with workers, finish all that surely fit the budget.

    Either way the trials run as they would one after another, and are counted in that order.
    """
    waiting = [i for i, trial in enumerate(trials) if not trial.finished]
    is_paused_here = trials[waiting[0]].started and context.environment.paused
    if worker_count(context.n_jobs) > 1 and not is_paused_here and not is_adapting(context.env):
        totals = accumulate(trials[i].max_steps(context.longest_segment) for i in waiting)
        batch = [i for i, total in zip(waiting, totals, strict=True) if total <= context.budget]
        if len(batch) > 1:
            return _run_in_workers(trials, batch, context)
    return trials[waiting[0]].run_here(context)


def _run_in_workers(trials: list[Trial], batch: list[int], context: Context) -> None:
    env = Parcel(context.env, "env")
    jobs = [(env, encode(trials[i])) for i in batch]
    for i, (trial, log) in zip(batch, parallel_map(_finish, jobs, context.n_jobs), strict=True):
        with uninterrupted():
            trials[i] = trial
            context.count(log)


def _finish(env: Parcel[Env], state: Any) -> tuple[Trial, Log]:
    """Threads and repeated jobs each work on their own copies."""
    trial: Trial = decode(state)
    environment = Connection(trial.agent.interface, env.open()).environment
    trial._learn(environment, MAX_COUNT)
    return trial, trial._record(environment)
