"""Learns one task of a stream, in stages. Every step of every stage counts as the task's.

probe      act at random, so that the library can recognise the task
trial      try the library's start without noise, and race its other suggestions if it disappoints
refine     if the best came close to the return expected of it, train it with little noise
recover    if it fell short, train it with wider noise and longer steps
challenge  train a rival, since a start can sit in a poor local optimum: after refining, a copy
           that explores more, or a learner from zero if recovery did not succeed
train      go on with the better one

Users get the trained policy, unless its returns are clearly below those that the start earns
without noise. Noisy returns alone could not protect a good start, because they rise as the noise
shrinks, even while the mean action gets worse.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import MAX_COUNT, Array, Mask
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, entries
from klrl.agents.actor_critic.exploration import INITIAL_NOISE, Exploration
from klrl.agents.actor_critic.learner import ActorCritic
from klrl.agents.actor_critic.race import SCORE_WINDOW
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.learner import Diagnostics
from klrl.control.function_policy import deterministic_actor, with_noise
from klrl.kernels import Kernel
from klrl.lifelong.settings import LifelongPGSettings
from klrl.parts.paired_test import paired_lead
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
        "start",
        "episodes_since_retest",
    )
    adviser: Adviser  # `LifelongPG` sets it for each call of `learn`.

    def __init__(self, learner: ActorCritic, settings: LifelongPGSettings, *, probe: bool) -> None:
        self.settings = settings
        self.stage, self.stage_steps = "probe" if probe else "train", 0
        self.own = Entrant(learner)
        self.rival: Entrant[ActorCritic] | None = None
        self.reserve: Entrant[ActorCritic] | None = None  # It becomes the next rival.
        self.starts: list[_core.KernelFunction] = []  # These have not had their trial.
        self.expected = 0.0  # The task's neighbours suggest this return.
        # The task's model is fitted to these steps too, because they resemble a later task's probe.
        self.first_steps = learner.buffer.latest(0)
        self.episode = 0  # This is the number of the running episode.
        # This is the inherited policy that training began from, with its returns without noise.
        self.start = Entrant(learner.policy) if learner.policy.coefficients.any() else None
        self.episodes_since_retest = 0

    @property
    def best(self) -> Entrant[_core.KernelFunction]:
        """The policy that users get and that the library stores, with its recent returns."""
        trained = self._trained
        if self.start is None:
            return trained
        return Race(self.start, trained).leader() if trained.returns else self.start

    @property
    def policy(self) -> _core.KernelFunction:
        return self.best.candidate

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
        if not environment.running:
            if self.start and self._retest_is_due(self.start):
                self._retest(self.start, environment, seed, segment)
                return
            self.episode = self._episode_to_replay(default=segment)
        before, is_last_stage = learner.buffer.added, self.stage == "train"
        if self.stage == "trial":
            # These steps train only the critic, which an inherited policy needs first in any case.
            learner.held_updates = max(learner.held_updates, 1)
            actor, most = learner.native_policy(), learner.settings.batch_size
            returns = _core.collect(actor, environment, learner.buffer, seed, self.episode, 1, most)
        else:
            stride = steps if is_last_stage and not self.start else 1
            returns = learner.collect(environment, seed, self.episode, stride)
        with uninterrupted():
            taken = learner.buffer.added - before
            wanted = min(taken, max(SEGMENT_STEPS - self.first_steps.added, 0))
            self.first_steps.extend(learner.buffer, learner.buffer.size - taken, wanted)
            self.stage_steps += taken
            for score in returns:
                player.record(self.episode, score, keep=SCORE_WINDOW)
                self.episode += 1
            if self.start and self.stage != "trial":
                self.episodes_since_retest += len(returns)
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

    @property
    def _trained(self) -> Entrant[_core.KernelFunction]:
        """The policy of `own`, with the returns that it earned in training."""
        learner = self.own.candidate
        returns = (learner.race.champion if learner.race.is_behind else self.own).returns
        # Negative numbers match none of the start's episodes, so the test pairs them with none.
        return Entrant(learner.policy, dict(enumerate(returns.values(), -len(returns))))

    def _retest_is_due(self, start: Entrant[_core.KernelFunction]) -> bool:
        """The start plays again while it leads, so that neither luck nor a change in the
        environment protects it for long. Once it has a full window, only a clear lead counts.
        """
        if self.episodes_since_retest <= len(start.returns):
            return False
        z_threshold = 2 if len(start.returns) == SCORE_WINDOW else 0
        return not start.returns or Race(start, self._trained).leader(z_threshold) is start

    def _retest(
        self,
        start: Entrant[_core.KernelFunction],
        environment: _core.Environment,
        seed: int,
        segment: int,
    ) -> None:
        actor = deterministic_actor(start.candidate, discrete=False)
        unused = self.first_steps.latest(0)
        (score,) = _core.collect(actor, environment, unused, seed, segment, 1, MAX_COUNT)
        with uninterrupted():
            start.record(segment, score, keep=SCORE_WINDOW)
            self.episodes_since_retest = 0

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
                self.start, self.starts, self.expected = Entrant(start), others, expected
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
            self.own, self.rival = winner, None
        elif len(self.own.returns) < min(settings.trial_episodes, SCORE_WINDOW):
            return
        self.start = Entrant(self.own.candidate.policy, self.own.returns)
        shortfall = _shortfall(self.own.score, self.expected, from_zero.score)
        is_close = shortfall < settings.close_shortfall
        # Where random actions do very badly, a start can be close and still clearly too poor.
        lead = paired_lead(self.own.returns.values(), [self.expected] * len(self.own.returns))
        if self.starts and (not is_close or lead.is_behind(z_threshold=1)):
            self.rival = self._started_from(self.starts.pop(0))
        elif is_close:
            self._enter("refine", Entrant(self.own.candidate), reserve=self._exploratory_copy())
        elif shortfall < settings.failing_shortfall:
            self._enter("recover", self._exploratory_copy(), reserve=Entrant(from_zero.candidate))
        else:
            self._enter("train", from_zero)
            self.start = None

    def _after_refine(self) -> None:
        if self.settings.stage_steps == 0:
            self._enter("train", self.own)
        elif 3 * self.stage_steps >= self.settings.stage_steps:
            self._enter("challenge", self.own, rival=self.reserve)

    def _after_recover(self) -> None:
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
