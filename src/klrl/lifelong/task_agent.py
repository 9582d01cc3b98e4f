"""Learns one task of a stream, in stages. Every step of every stage counts as the agent's.

probe      act at random, so that the library can recognise the task
trial      try the library's start against the return expected of it; drop it if it fails
refine     if it came close, train it with little noise
recover    if it fell short, train it boldly: with wide noise and long steps
challenge  train a rival, since a start can sit in a poor local optimum: a bold copy after
           refining, or a learner from zero if recovery did not succeed
train      go on with the better one
"""

from collections.abc import Callable
from typing import Self, TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._interrupts import uninterrupted
from klrl._state import entries
from klrl.agents.kernel_pg import KernelPG
from klrl.agents.policy import KernelPolicy
from klrl.envs.adapter import Env, Interface
from klrl.kernels import Kernel
from klrl.lifelong.starts import Start
from klrl.lifelong.task import Task

Adviser: TypeAlias = Callable[[_core.Transitions], Start]

# These stages run in whole episodes until they have taken this many steps.
_PROBE_STEPS = 50
_REFINE_STEPS = 2000
_RECOVERY_STEPS = 6000
_CHALLENGE_STEPS = 8000

# A start's shortfall is 0 at the expected return and 1 at a random policy's.
_CLOSE_SHORTFALL = 0.2
_FAILING_SHORTFALL = 0.9
_RECOVERED_WITHIN = 2.0  # standard deviations of its returns, below the expected one

_BOLD_NOISE = 1.6  # times that of a learner from zero
_BOLD_STEP_SIZE = 0.6

_TRIAL_EPISODES = 3
_DUEL_EPISODES = 10


class TaskAgent(KernelPG, saved_as="TaskAgent"):
    """A `KernelPG` that samples its transitions, and can start from an adviser's suggestion."""

    _saved = entries(
        "transitions",
        "stage",
        stage_began="_stage_began",
        probes="_probes",
        trials="_trials",
        start="_start",
        rival="_rival",
        own_returns="_own_returns",
        rival_returns="_rival_returns",
    )
    _narrows_kernel = False  # the first task's kernel must also serve tasks that go elsewhere
    adviser: Adviser  # lent by the learner for each call of `learn`

    def __init__(
        self,
        env: Env,
        *,
        kernel: Kernel | None = None,
        initial_policy: KernelPolicy | None = None,
        probe: bool = False,
        seed: int,
    ) -> None:
        super().__init__(env, kernel=kernel, initial_policy=initial_policy, rng=seed)
        interface = self.interface
        self.transitions = _core.Transitions(
            interface.observations.size, len(interface.actions.low)
        )
        self.stage = "probe" if probe else "train"
        self._stage_began = 0
        self._probes: list[_core.Experience] = []
        self._trials: list[_core.Experience] = []
        self._start: Start | None = None
        self._rival: _core.ActorCritic | None = None
        # The latest returns of each, by episode number.
        self._own_returns: dict[int, float] = {}
        self._rival_returns: dict[int, float] = {}

    @classmethod
    def resuming(cls, env: Env, task: Task, seed: int) -> Self:
        """An agent that trains a remembered task further, on episodes it has not seen."""
        learned = KernelPolicy(task.summary.policy, Interface(env), task.noise, seed)
        agent = cls(env, initial_policy=learned, seed=seed)
        agent.num_timesteps, agent.num_episodes = task.num_timesteps, task.num_episodes
        return agent

    def as_task(self, earlier: Task | None) -> Task:
        """What to remember. A brief visit does not replace the model of a longer one."""
        if earlier and earlier.model and self.num_timesteps < 2 * earlier.num_timesteps:
            return Task(self, earlier.model, earlier)
        return Task(self, _core.DynamicsModel(self.transitions), earlier)

    def recent_states(self) -> tuple[Array, Array]:
        """Never empty after an episode: those of a trial, a probe or a broken-off episode count."""
        states, returns = (self._trials or self._probes or [self._learner.recent])[-1].steps()
        return states, np.where(np.isnan(returns), self.history.returns[-1], returns)

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        recording = _core.RecordingEnvironment(environment, self.transitions)
        match self.stage:
            case "probe":
                self._probe(recording)
            case "trial":
                self._try_start(recording)
            case "refine":
                self._refine(recording)
            case "recover":
                self._recover(recording)
            case "challenge":
                self._challenge(recording)
            case _:
                super()._advance(recording, steps)

    def _probe(self, environment: _core.Environment) -> None:
        self._probes.append(self._roll_out(environment))
        if self.num_timesteps + environment.take_log().steps < _PROBE_STEPS:
            return
        start = self.adviser(self.transitions)
        with uninterrupted():
            self._rival = self._learner
            for probe in self._probes:
                self._rival.reuse(probe)
            self._learner = self._learner.restarted(start.policy)
            self.stage, self._start = "trial", start

    def _try_start(self, environment: _core.Environment) -> None:
        assert self._start is not None and self._rival is not None
        trials = [*self._trials, self._roll_out(environment)]
        if len(trials) < _TRIAL_EPISODES:
            self._trials = trials
            return
        random = _mean_return(self._probes)
        shortfall = _shortfall(_mean_return(trials), self._start.expected, random)
        if shortfall >= _FAILING_SHORTFALL:
            self._end_rivalry(self._rival)
        elif shortfall >= _CLOSE_SHORTFALL:
            with uninterrupted():
                self._learner = self._bold_learner(self._rival.sigma, trials)
                self._enter("recover", environment.take_log())
        else:
            with uninterrupted():
                self._rival = self._bold_learner(self._rival.sigma, trials)
                for trial in trials:
                    self._learner.reuse(trial)
                self._enter("refine", environment.take_log())

    def _bold_learner(self, cold_noise: Array, trials: list[_core.Experience]) -> _core.ActorCritic:
        own = self._learner
        bold = own.restarted(own.policy, _BOLD_NOISE * cold_noise, _BOLD_STEP_SIZE)
        for trial in trials:
            bold.reuse(trial)
        return bold

    def _refine(self, environment: _core.Environment) -> None:
        log = self._train(self._learner, environment, self.num_episodes, self._own_returns)
        if self.num_timesteps + log.steps - self._stage_began >= _REFINE_STEPS:
            self._enter("challenge", log)

    def _recover(self, environment: _core.Environment) -> None:
        assert self._start is not None
        log = self._train(self._learner, environment, self.num_episodes, self._own_returns)
        if self.num_timesteps + log.steps - self._stage_began < _RECOVERY_STEPS:
            return
        returns = np.array([*self._own_returns.values()])
        if returns.mean() + _RECOVERED_WITHIN * returns.std() >= self._start.expected:
            self._end_rivalry(self._learner)
        else:
            self._enter("challenge", log)

    def _challenge(self, environment: _core.Environment) -> None:
        assert self._rival is not None
        own, rival = self._own_returns, self._rival_returns
        # The rival ends its training on the seeds that the start did, so the duel costs no steps.
        duelling = self.num_timesteps - self._stage_began >= _CHALLENGE_STEPS
        unplayed = own.keys() - rival.keys() if duelling else ()
        self._train(self._rival, environment, min(unplayed, default=self.num_episodes), rival)
        if own.keys() <= rival.keys():
            # The rival is still improving, so it wins unless the start is clearly better.
            gains = np.array([rival[episode] - own[episode] for episode in own])
            wins = gains.mean() >= -gains.std() / np.sqrt(len(gains))
            self._end_rivalry(self._rival if wins else self._learner)
        elif len(rival) >= len(own) and np.mean([*rival.values()]) > np.mean([*own.values()]):
            self._end_rivalry(self._rival)

    def _train(
        self,
        learner: _core.ActorCritic,
        environment: _core.Environment,
        episode: int,
        returns: dict[int, float],
    ) -> _core.EpisodeLog:
        """Learns from one episode, and notes its return among the latest."""
        learner.learn(environment, self.seed, episode, 1)
        log = environment.take_log()
        returns[episode] = log.returns[-1]
        if len(returns) > _DUEL_EPISODES:
            del returns[next(iter(returns))]
        return log

    def _roll_out(self, environment: _core.Environment) -> _core.Experience:
        policy, sigma = self._learner.policy, self._learner.sigma
        return _core.roll_out(policy, sigma, environment, self.seed, self.num_episodes)

    def _enter(self, stage: str, uncounted: _core.EpisodeLog) -> None:
        with uninterrupted():
            self.stage, self._stage_began = stage, self.num_timesteps + uncounted.steps
            self._probes, self._trials = [], []

    def _end_rivalry(self, winner: _core.ActorCritic) -> None:
        with uninterrupted():
            self.stage, self._learner, self._rival = "train", winner, None
            self._probes, self._trials, self._start = [], [], None
            self._own_returns, self._rival_returns = {}, {}


def _mean_return(episodes: list[_core.Experience]) -> float:
    return float(np.mean([episode.steps()[1][0] for episode in episodes]))


def _shortfall(achieved: float, expected: float, random: float) -> float:
    if expected > random:
        return (expected - achieved) / (expected - random)
    return float(achieved <= random)  # the task pays more than its neighbours, even at random
