"""Fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005) with a sparse Gaussian process."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import MAX_COUNT, Array, Mask
from klrl._interrupts import uninterrupted
from klrl._state import Stateful, entries
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.learner import Diagnostics
from klrl.agents.q_iteration.fit import QFit, refit
from klrl.agents.q_iteration.settings import GPFittedQSettings
from klrl.control.policy import best_legal
from klrl.kernels import Kernel, Matern
from klrl.parts.race import Entrant, Race

_MIN_FIT_GAP = 50  # The first fit comes after this many steps, and no two fits are closer.


class QIteration(Stateful, saved_as="QIteration"):
    """Each fit's policy challenges the champion. More data usually means a better policy, so the
    challenger leads once it has been evaluated, unless it is clearly behind.
    """

    _saved = entries(
        "settings",
        "kernel",
        "learns_relevance",
        "buffer",
        "fit",
        "race",
        "fitted_at",
        "next_fit",
        checked_steps="evaluation_steps",
        defences="champion_evaluations",
    )

    def __init__(
        self, observed: int, actions: int, kernel: Kernel | None, settings: GPFittedQSettings
    ) -> None:
        self.settings = settings
        self.kernel = Matern(settings.length_scale, nu=2.5) if kernel is None else kernel
        self.learns_relevance = kernel is None
        self.buffer = _core.Buffer(observed, actions, 0, settings.buffer_size)
        self.fit = QFit.blank(self.kernel, observed, actions)
        self.race = Race(Entrant(self.fit.policy), Entrant(self.fit.policy))
        self.champion_evaluations = 0  # This counts from the arrival of the present challenger.
        self.evaluation_steps = 0
        self.fitted_at, self.next_fit = 0, _MIN_FIT_GAP  # Both are values of `buffer.added`.

    @property
    def policy(self) -> _core.KernelFunction:
        return self.race.leader().candidate

    @property
    def update_is_due(self) -> bool:
        return self.buffer.added >= self.next_fit

    @property
    def is_worth_evaluating(self) -> bool:
        """A policy from few steps, or no reward, could waste a whole segment stuck in one place."""
        return self.buffer.added >= SEGMENT_STEPS and self.fit.rewarded

    def collect(self, environment: _core.Environment, seed: int, segment: int, steps: int) -> None:
        added, race = self.buffer.added, self.race
        is_due = self.evaluation_steps < self.settings.check_share * added
        if environment.running or not (is_due and self.is_worth_evaluating):
            explorer = _core.GreedyActor(self.fit.explorer, self.settings.epsilon)
            _core.collect(
                explorer, environment, self.buffer, seed, segment, 1, self.next_fit - added
            )
            return
        # A champion that stays ahead takes every other evaluation, in case it was lucky.
        is_challengers_turn = len(race.challenger.returns) <= self.champion_evaluations
        entrant = race.challenger if is_challengers_turn else race.leader()
        score = self.play(entrant.candidate, environment, seed, segment)
        with uninterrupted():
            entrant.record(segment, score)
            self.champion_evaluations += entrant is race.champion
            self.evaluation_steps += self.buffer.added - added

    def play(
        self, policy: _core.KernelFunction, environment: _core.Environment, seed: int, segment: int
    ) -> float:
        """The return of one segment without exploration. Its steps join the buffer."""
        actor = _core.GreedyActor(policy)
        return _core.collect(actor, environment, self.buffer, seed, segment, 1, MAX_COUNT)[0]

    def adopt_kernel(self, kernel: Kernel) -> None:
        """Uses `kernel` from the next fit on. The present policies keep their own."""
        self.kernel = kernel

    def update(self) -> Diagnostics:
        settings, buffer, before = self.settings, self.buffer, self.fit
        fit = refit(before, buffer, self.kernel, settings, self.learns_relevance)
        batch = buffer.latest(buffer.added - self.fitted_at)
        old, new = (each.policy(batch.observations).argmax(axis=1) for each in (before, fit))
        # The wait grows with a fit's cost, which keeps the time per step bounded.
        cost = max(buffer.state_count, buffer.size / 5)
        with uninterrupted():
            self.fit, self.race = fit, Race(self.race.leader(), Entrant(fit.policy))
            self.champion_evaluations, self.fitted_at = 0, buffer.added
            self.next_fit = buffer.added + max(_MIN_FIT_GAP, math.ceil(settings.fit_growth * cost))
        return {
            "reward": batch.rewards.mean(),
            "noise": settings.epsilon,
            "critic_error": fit.error,
            "step_length": float(np.mean(old != new)),
            "dictionary_size": fit.policy.size,
            "endings": batch.terminated.mean(),
            "champion": self.race.champion.score,
        }

    def act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        return best_legal(self.policy(observations), masks, self.settings.epsilon, rng)

    def native_policy(self) -> _core.Actor:
        return _core.GreedyActor(self.policy)
