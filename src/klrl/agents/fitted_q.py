"""Gaussian-process fitted Q-iteration, the default agent for discrete actions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import MAX_COUNT, Array, Seed, as_count, as_real
from klrl._interrupts import uninterrupted
from klrl._state import entries
from klrl.agents.acting import Mask, best_legal
from klrl.agents.base import Agent
from klrl.agents.contest import Contest
from klrl.envs.adapter import Env
from klrl.kernels import Kernel, Matern, as_kernel

_DEFAULT_KERNEL = Matern(1.2, nu=2.5)
# Where every step pays the same, only the endings teach anything, and they may be far off.
_GAMMA, _GAMMA_FOR_FLAT_REWARDS = 0.99, 0.995

_CHECK_SHARE = 0.3  # of all steps
_FIRST_CHECK = 1000  # steps; an earlier policy could waste a long episode, stuck in one place
_LONGEST_CHECK = 1000  # steps; a longer episode is scored on these, and then explores

# Steps between fits. They grow with a fit's cost, which keeps the time per step bounded.
_FEWEST_STEPS = 50
_STEPS_PER_STATE = 0.15
_STEPS_PER_TRANSITION = 0.03

_EXPLORATION_STREAM, _FIT_STREAM = MAX_COUNT, MAX_COUNT + 1  # the others are episodes


class GPFittedQ(Agent, saved_as="GPFittedQ"):
    """Stores its transitions, and refits a sparse GP to their Bellman targets as they grow.

    An optimistic fit explores. A cautious one is the policy, and 30% of the steps check it, so
    that a fit that turns out worse does not replace a good one.

    - `kernel` sees observations centred and scaled to a total variance of 1. By default it is
      Matérn 5/2, and each feature's weight is learned.
    - `gamma` is below 1. By default it is 0.99, or 0.995 while all steps pay the same.
    - `epsilon` is the chance that an exploring step starts a run of one random action.
    - `max_size` bounds the GP's points, and `buffer_size` the transitions kept.
    """

    _action_kind = "discrete"
    _saved = entries(
        "kernel",
        "gamma",
        "epsilon",
        "max_size",
        learns_relevance="_learns_relevance",
        replay="_replay",
        contest="_contest",
        next_fit="_next_fit",
        checked_steps="_checked_steps",
    )

    def __init__(
        self,
        env: Env | str,
        *,
        kernel: Kernel | None = None,
        gamma: float | None = None,
        epsilon: float = 0.06,
        max_size: int = 512,
        buffer_size: int = 50_000,
        rng: Seed = None,
    ) -> None:
        super().__init__(env, rng=rng)
        self.kernel = _DEFAULT_KERNEL if kernel is None else as_kernel(kernel)
        self.gamma = None if gamma is None else as_real(gamma, "gamma", minimum=0)
        if self.gamma is not None and self.gamma >= 1:
            raise ValueError(f"gamma must be below 1, got {gamma}")
        self.epsilon = as_real(epsilon, "epsilon", minimum=0, maximum=1)
        self.max_size = as_count(max_size, "max_size")
        self._learns_relevance = kernel is None
        self._replay = _core.Replay(*self._sizes, as_count(buffer_size, "buffer_size"))
        self._contest = Contest(self._blank_model())
        self._next_fit = _FEWEST_STEPS
        self._checked_steps = 0

    @property
    def size(self) -> int:
        """The number of points in the policy's GP."""
        with self._lock:
            return self._contest.leader.model.size

    def values(self, observation: Any) -> Array:
        """The policy's score for each action, for one observation or a batch.

        The best action's is a cautious estimate of the discounted return. The others trail it by
        about twice their true disadvantage.
        """
        rows, is_batch = self._interface.observations.rows(observation)
        with self._lock:
            values = self._contest.leader.model.values(rows)
        return values if is_batch else values[0, :]

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        values = self._contest.leader.model.values(observations)
        return best_legal(values, masks, self.epsilon, rng)

    def _actor(self) -> _core.Actor:
        return _core.QActor(self._contest.leader.model)

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        self._fit_if_due()
        environment.reset(_core.episode_seed(self.seed, self.num_episodes))
        if self._worth_checking and self._checked_steps < _CHECK_SHARE * self._replay.added:
            self._check(environment, self._contest.next_to_check.model, self._record_check)
        else:
            self._explore(environment)

    @property
    def _latest(self) -> _core.QModel:
        return self._contest.challenger.model

    @property
    def _worth_checking(self) -> bool:
        return self._replay.added >= _FIRST_CHECK and self._latest.rewarded

    @property
    def _sizes(self) -> tuple[int, int]:
        return self._interface.observations.size, self._interface.actions.count

    def _blank_model(self) -> _core.QModel:
        return _core.QModel(self.kernel._native, *self._sizes)

    def _check(
        self,
        environment: _core.Environment,
        model: _core.QModel,
        record: Callable[[_core.Stint], None],
    ) -> None:
        """Play an episode that has just been reset with `model`'s policy, and record the result."""
        stint = model.exploit(environment, self._replay, _LONGEST_CHECK)
        with uninterrupted():
            record(stint)
        if not stint.done:
            self._explore(environment)

    def _record_check(self, stint: _core.Stint) -> None:
        self._checked_steps += stint.steps
        self._contest.record(stint.reward)

    def _explore(self, environment: _core.Environment) -> None:
        """Finish the episode. Fits go on within it, since it may be long or stuck in a loop."""
        done = False
        while not done:
            self._fit_if_due()
            steps = self._next_fit - self._replay.added
            seed = self._seed_of(_EXPLORATION_STREAM)
            done = self._latest.explore(environment, self._replay, steps, self.epsilon, seed).done

    def _fit_if_due(self) -> None:
        replay = self._replay
        if replay.added < self._next_fit:
            return
        model = self._latest.refit(replay, self.kernel._native, **self._fit_options())
        wait = max(
            _FEWEST_STEPS,
            _STEPS_PER_STATE * replay.state_count,
            _STEPS_PER_TRANSITION * replay.size,
        )
        with uninterrupted():
            self._contest.enter(model)
            self._next_fit = replay.added + math.ceil(wait)

    def _fit_options(self) -> dict[str, Any]:
        default_gamma = _GAMMA_FOR_FLAT_REWARDS if self._replay.has_flat_rewards() else _GAMMA
        return {
            "gamma": default_gamma if self.gamma is None else self.gamma,
            "max_size": self.max_size,
            "learns_relevance": self._learns_relevance,
            "seed": self._seed_of(_FIT_STREAM),
        }

    def _seed_of(self, stream: int) -> int:
        return _core.derive_seed(self.seed, stream, self._replay.added)
