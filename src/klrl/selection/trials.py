"""A particle's turn at learning, here or in a worker."""

from itertools import accumulate

import cloudpickle
import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT
from klrl._interrupts import uninterrupted
from klrl._parallel import parallel_map, worker_count
from klrl._state import Stateful, entries
from klrl.agents.gp_sarsa import GPSARSA
from klrl.selection.population import Context, Log

SHORTEST_TRIAL = 200  # steps
_GENERATION_SHARE = 0.07


def trial_steps(spent: int, count: int) -> int:
    """The length of each of `count` trials, after `spent` steps.

    Early generations are short and late ones precise, so a run need not know its budget.
    """
    return max(SHORTEST_TRIAL, int(_GENERATION_SHARE * spent / count))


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

    def most_steps(self, longest_episode: int) -> int:
        return min(self.steps_left + longest_episode, self.episodes_left * longest_episode)

    def run_here(self, context: Context) -> None:
        try:
            self._learn(context.environment, context.steps)
        finally:
            with uninterrupted():
                context.count(self._absorb(context.environment))

    def _learn(self, environment: _core.Environment, steps: int) -> None:
        self.agent._learner.learn(
            environment, self.seed, self.started, min(steps, self.steps_left), self.episodes_left
        )

    def _absorb(self, environment: _core.Environment) -> Log:
        log = Log.take(environment)
        self.started += log.started
        self.steps_left -= max(log.ends, default=0)
        self.episodes_left -= len(log.returns)
        self.returns = np.append(self.returns, log.returns)
        return log


def run_trials(trials: list[Trial], context: Context) -> None:
    """Advance the first unfinished trial; with workers, finish all that surely fit the budget.

    Either way the trials run as they would one after another, and are counted in that order.
    """
    waiting = [i for i, trial in enumerate(trials) if not trial.finished]
    if worker_count(context.n_jobs) > 1:
        totals = accumulate(trials[i].most_steps(context.longest_episode) for i in waiting)
        batch = [i for i, total in zip(waiting, totals, strict=True) if total <= context.budget]
        if len(batch) > 1:
            return _run_in_workers(trials, batch, context)
    return trials[waiting[0]].run_here(context)


def _run_in_workers(trials: list[Trial], batch: list[int], context: Context) -> None:
    try:
        env = cloudpickle.dumps(context.env)
    except Exception as error:
        raise ValueError(f"env cannot be sent to workers ({error}); use n_jobs=1") from error
    jobs = [(env, cloudpickle.dumps(trials[i])) for i in batch]
    for i, (trial, log) in zip(batch, parallel_map(_finish, jobs, context.n_jobs), strict=True):
        with uninterrupted():
            trials[i] = trial
            context.count(log)


def _finish(pickled_env: bytes, pickled_trial: bytes) -> tuple[Trial, Log]:
    """Takes bytes, so that threads and repeated jobs each work on their own copies."""
    trial: Trial = cloudpickle.loads(pickled_trial)
    environment = trial.agent.interface.connect(cloudpickle.loads(pickled_env))
    trial._learn(environment, MAX_COUNT)
    return trial, trial._absorb(environment)
