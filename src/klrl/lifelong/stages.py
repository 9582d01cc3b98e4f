"""Learns one task of a stream, in stages. Every step of every stage counts as the task's.

probe      act at random, so that the library can recognise the task
trial      try the library's start, and race its other suggestions against it
refine     if the best came close to the return expected of it, train it with little noise
recover    if it fell short, train it with wider noise and longer steps
challenge  train a rival, since a start can sit in a poor local optimum: after refining, a copy
           that explores more, or a learner from zero if recovery did not succeed
train      go on with the better one

Through all of them the start stays the task's policy, until training beats it: see `Incumbent`.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.exploration import INITIAL_NOISE, Exploration
from klrl.agents.actor_critic.learner import ActorCritic
from klrl.agents.actor_critic.race import SCORE_WINDOW
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.learner import Diagnostics
from klrl.control.function_policy import deterministic_actor, with_noise
from klrl.kernels import Kernel
from klrl.lifelong.incumbent import Incumbent
from klrl.lifelong.settings import LifelongPGSettings
from klrl.parts.race import Entrant, Race

# An adviser maps the probe's steps to candidate starting policies, most promising first, and to the
# return that it expects of the first.
Adviser: TypeAlias = Callable[[_core.Buffer], tuple[list[_core.KernelFunction], float]]


class StagedLearner(Stateful, saved_as="StagedLearner"):
    """It trains `own`, and a `rival` instead while there is one."""

    _saved = entries(
        "settings",
        "stage",
        "stage_steps",
        "own",
        "rival",
        "reserve",
        "starts",
        "expected",
        "first_steps",
        "episode",
        "incumbent",
    )
    adviser: Adviser  # `LifelongPG` sets it for each call of `learn`.

    def __init__(self, learner: ActorCritic, settings: LifelongPGSettings, *, probe: bool) -> None:
        self.settings = settings
        self.stage, self.stage_steps = "probe" if probe else "train", 0
        self.own = Entrant(learner)
        self.rival: Entrant[ActorCritic] | None = None
        self.reserve: Entrant[ActorCritic] | None = None  # It becomes the next rival.
        self.starts: list[_core.KernelFunction] = []  # These have not finished their trial.
        self.expected = 0.0  # The task's neighbours suggest this return.
        # The task's model is fitted to these steps too, because they resemble a later task's probe.
        self.first_steps = learner.buffer.latest(0)
        self.episode = 0  # This is the number of the running episode.
        start = learner.policy
        self.incumbent = Incumbent(start) if start.coefficients.any() else None

    @property
    def policy(self) -> _core.KernelFunction:
        """The policy that users get and that the library stores."""
        return self.incumbent.policy if self.incumbent else self.own.candidate.policy

    @property
    def awaits_first_race(self) -> bool:
        """Whether all of its training would be lost if only `policy` were kept."""
        return self.incumbent is not None and not self.incumbent.raced_at

    def fix_kernel(self, kernel: Kernel) -> None:
        for entrant in filter(None, (self.own, self.rival, self.reserve)):
            entrant.candidate.fix_kernel(kernel)

    @property
    def update_is_due(self) -> bool:
        return self._player.candidate.update_is_due

    def update(self) -> Diagnostics:
        return self._player.candidate.update()

    def collect(self, environment: _core.Environment, seed: int, segment: int, steps: int) -> None:
        player, learner = self._player, self._player.candidate
        incumbent = self.incumbent
        if not environment.running:
            if incumbent and incumbent.race_is_due and self.stage in ("refine", "train"):
                incumbent.race(learner.policy, environment, learner.buffer.latest(0), seed, segment)
                return
            self.episode = self._episode_to_replay(default=segment)
        before, is_last_stage = learner.buffer.added, self.stage == "train"
        stride = steps if is_last_stage and not incumbent else 1
        returns = learner.collect(environment, seed, self.episode, stride)
        with uninterrupted():
            taken = learner.buffer.added - before
            wanted = min(taken, max(SEGMENT_STEPS - self.first_steps.added, 0))
            self.first_steps.extend(learner.buffer, learner.buffer.size - taken, wanted)
            self.stage_steps += taken
            for score in returns:
                player.record(self.episode, score, keep=SCORE_WINDOW)
                self.episode += 1
            if incumbent and self.stage != "trial":
                incumbent.trained_episodes += len(returns)
        if returns and not is_last_stage:
            after_episode = {
                "probe": self._after_probe,
                "trial": self._after_trial,
                "refine": self._after_refine,
                "recover": self._after_recover,
                "challenge": self._after_challenge,
            }
            after_episode[self.stage]()

    def act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> Array:
        return with_noise(self.policy(observations), self.own.candidate.exploration.sigma, rng)

    def native_policy(self) -> _core.Actor:
        return deterministic_actor(self.policy, discrete=False)

    @property
    def _player(self) -> Entrant[ActorCritic]:
        return self.rival or self.own

    def _episode_to_replay(self, default: int) -> int:
        """A rival ends its training on the episodes that `own` did, so the race costs no steps."""
        is_racing = self.stage == "trial" or self.stage_steps >= self.settings.stage_steps
        if not (self.rival and is_racing):
            return default
        return min(Race(self.own, self.rival).unplayed, default=default)

    def _after_probe(self) -> None:
        if self.stage_steps >= self.settings.probe_steps:
            (start, *others), expected = self.adviser(self.first_steps)
            with uninterrupted():
                self.starts, self.expected = others, expected
                self.incumbent = Incumbent(start)
                self._enter("trial", self._started_from(start), reserve=self.own)

    @uninterrupted()
    def _after_trial(self) -> None:
        settings, from_zero = self.settings, self.reserve
        assert from_zero is not None
        if self.rival:
            is_complete = len(self.rival.returns) >= len(self.own.returns)
            winner = Race(self.own, self.rival).winner(z_threshold=0, is_complete=is_complete)
            if winner is None:
                return
            start = self.starts.pop(0)
            if winner is self.rival:
                self.own, self.incumbent = self.rival, Incumbent(start)
            self.rival = None
        elif len(self.own.returns) < min(settings.trial_episodes, SCORE_WINDOW):
            return
        shortfall = _shortfall(self.own.score, self.expected, from_zero.score)
        if self.starts:
            self.rival = self._started_from(self.starts[0])
        elif shortfall < settings.close_shortfall:
            self._enter("refine", self.own, reserve=self._exploratory_copy())
        elif shortfall < settings.failing_shortfall:
            self.incumbent = Incumbent(self.policy, self.own.returns)
            self._enter("recover", self._exploratory_copy(), reserve=Entrant(from_zero.candidate))
        else:
            self._enter("train", from_zero)
            self.incumbent = None

    def _after_refine(self) -> None:
        if self.settings.stage_steps == 0:
            self._enter("train", self.own)
        elif 3 * self.stage_steps >= self.settings.stage_steps:
            self._enter("challenge", self.own, rival=self.reserve)

    def _after_recover(self) -> None:
        # A start that is beaten in spite of wider noise needs no more protection.
        if self.incumbent and self.incumbent.is_clearly_behind(self.own.returns):
            self.incumbent = None
        if self.stage_steps >= self.settings.stage_steps:
            returns = np.array([*self.own.returns.values()])
            recovered = returns.mean() + 2 * returns.std() >= self.expected
            if recovered or self.settings.stage_steps == 0:
                self._enter("train", self.own)
            else:
                self._enter("challenge", self.own, rival=self.reserve)

    def _after_challenge(self) -> None:
        own, rival = self.own, self._player
        race = Race(own, rival)
        if not race.unplayed:
            # The rival is still improving, so it wins unless the start is clearly better.
            self._enter("train", race.leader(z_threshold=1))
        elif len(rival.returns) >= len(own.returns) and race.lead().is_ahead():
            self._enter("train", rival)

    def _started_from(self, start: _core.KernelFunction) -> Entrant[ActorCritic]:
        return Entrant(ActorCritic(start, self.own.candidate.bounds, self.settings.agent))

    def _exploratory_copy(self) -> Entrant[ActorCritic]:
        learner, scale = copy.deepcopy(self.own.candidate), self.settings.exploration_scale
        step_size = min(scale * learner.settings.step_size, 10)
        learner.settings = replace(learner.settings, step_size=step_size)
        learner.exploration = Exploration(scale * INITIAL_NOISE * learner.bounds.unit)
        return Entrant(learner)

    @uninterrupted()
    def _enter(
        self,
        stage: str,
        own: Entrant[ActorCritic],
        *,
        rival: Entrant[ActorCritic] | None = None,
        reserve: Entrant[ActorCritic] | None = None,
    ) -> None:
        self.stage, self.stage_steps = stage, 0
        self.own, self.rival, self.reserve = own, rival, reserve
        if stage != "trial":
            self.starts = []


def _shortfall(achieved: float, expected: float, random: float) -> float:
    """The shortfall is 0 at the expected return, and 1 at a random policy's."""
    if expected > random:
        return (expected - achieved) / (expected - random)
    return float(achieved <= random)  # Even random actions earn more here than was expected.
