"""GP-SARSA: a Gaussian process over action values, learned at every step."""

import copy
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from klrl import _core
from klrl._checks import MAX_COUNT, Array, Seed, as_choice, as_count, as_real
from klrl._interrupts import uninterrupted
from klrl._state import entries
from klrl.agents.acting import Mask, best_legal
from klrl.agents.base import Agent
from klrl.agents.state_action import (
    as_kernel_of_width,
    default_state_kernel,
    describe_actions,
    on_columns,
)
from klrl.envs.adapter import Env, FlatEnv, as_env
from klrl.kernels import Kernel

MAX_SIZE = 2000  # inheriting and sampling cost size³/6, and Ctrl-C waits for them
_CHECK_GROWTH = 1.2  # the default kernel is checked whenever the steps have grown this much,
_RANGE_GROWTH = 1.5  # and replaced if an observed value's range has grown this much


class GPSARSA(Agent, saved_as="GPSARSA"):
    """Engel's Monte-Carlo GPTD, whose posterior is that of GP regression on discounted returns.

    Q's prior covariance is `kernel` on observations times `action_kernel` on the rows of
    `action_features`; or `kernel` alone on afterstates, if env offers them.

    - `kernel`: by default an RBF that follows the ranges observed, after one random episode.
    - `action_features`: by default env's attribute of that name, or else the actions themselves.
    - `noise`: the variance of a return about its value. By default it equals 1, and both it and
      the kernel are multiplied by the factor that makes the rewards likeliest.
    - `exploration`: "epsilon", or "posterior" to also follow one posterior draw an episode.
    - `novelty`, `max_size`: a pair joins the dictionary if that share of its prior variance is
      unexplained, until the dictionary is full.
    """

    _action_kind = "discrete"
    _saved = entries(
        "kernel",
        "action_kernel",
        action_features="_action_features",
        settings="_settings",
        learner="_learner",
        ranges="_ranges",
        next_check="_next_check",
        built_in_rules="_built_in_rules",
    )

    def __init__(
        self,
        env: Env | str,
        *,
        kernel: Kernel | None = None,
        action_kernel: Kernel | None = None,
        action_features: ArrayLike | None = None,
        afterstates: bool | None = None,
        gamma: float = 0.99,
        epsilon: float = 0.01,
        exploration: Literal["epsilon", "posterior"] = "epsilon",
        noise: float | None = None,
        novelty: float = 0.01,
        max_size: int = 200,
        rng: Seed = None,
    ) -> None:
        super().__init__(env, rng=rng)
        assert self.env is not None
        method = as_choice(exploration, "exploration", ("epsilon", "posterior"))
        self._settings: dict[str, Any] = {
            "gamma": as_real(gamma, "gamma", minimum=0, maximum=1),
            "epsilon": as_real(epsilon, "epsilon", minimum=0, maximum=1),
            "noise": 1.0 if noise is None else as_real(noise, "noise", positive=True),
            "novelty": as_real(novelty, "novelty", minimum=0, maximum=0.999),
            "max_size": as_count(max_size, "max_size", maximum=MAX_SIZE),
            "samples_posterior": method == "posterior",
            "fits_scale": noise is None,
        }
        self._describe_actions(self.env, action_kernel, action_features, afterstates)

        size = self.interface.observations.size
        # The ranges that the default kernel was made for; None for a kernel that stays.
        self._ranges: Array | None = None
        self._next_check = 1
        if kernel is None:
            self._ranges = np.zeros(size)
            self.kernel = self._default_kernel(self._ranges)
            self._learner = self._new_learner(None, epsilon=1.0, max_size=0)
        else:
            self.kernel = as_kernel_of_width(kernel, size, "kernel")
            self._learner = self._new_learner(None)

    @property
    def gamma(self) -> float:
        return float(self._settings["gamma"])

    @property
    def size(self) -> int:
        """The number of points in the dictionary."""
        with self._lock:
            return self._learner.size

    @overload
    def values(self, observation: Any, *, return_std: Literal[False] = False) -> Array: ...
    @overload
    def values(self, observation: Any, *, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def values(self, observation: Any, *, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Each action's posterior mean value, for one observation or a batch.

        An action that has no afterstate, being illegal, gets NaN.
        """
        rows, is_batch = self.interface.observations.rows(observation)
        with self._lock:
            mean, std = self._learner.predict(rows, self._rules(), bool(return_std))
        if return_std:
            return (mean, std) if is_batch else (mean[0], std[0])
        return mean if is_batch else mean[0]

    def _describe_actions(
        self, env: Env, kernel: Kernel | None, features: ArrayLike | None, afterstates: bool | None
    ) -> None:
        offered = FlatEnv(env, self.interface).has_afterstates
        by_pairs = kernel is not None or features is not None
        if afterstates and not offered:
            raise ValueError("afterstates=True needs env to have a method afterstates(observation)")
        if afterstates and by_pairs:
            raise ValueError("afterstates=True leaves no use for action_kernel or action_features")
        self.action_kernel: Kernel | None = None
        self._action_features: Array = np.empty((self.interface.actions.count, 0))
        if not (offered and not by_pairs if afterstates is None else afterstates):
            self._action_features, self.action_kernel = describe_actions(
                env, self.interface.actions, features, kernel
            )
        # A loaded agent has no env, but can make a built-in one to list afterstates.
        spec = env.unwrapped.spec
        self._built_in_rules = spec.name if spec and spec.namespace == "klrl" else None

    def _default_kernel(self, ranges: Array) -> Kernel:
        return default_state_kernel(ranges, self.interface.observations.space)

    def _new_learner(self, parent: _core.GpSarsa | None, **changes: Any) -> _core.GpSarsa:
        """A learner with this agent's kernels, and `parent`'s values as its prior mean."""
        size = self.interface.observations.size
        columns = range(size + self._action_features.shape[1])
        joint = self.kernel
        if self.action_kernel is not None:
            state_part = on_columns(self.kernel, columns[:size])
            joint = state_part * on_columns(self.action_kernel, columns[size:])
        settings = _core.GpSarsaSettings(**self._settings | changes)
        if parent is not None:
            return parent.heir(joint._native, settings)
        dictionary = _core.Dictionary(joint._native, len(columns))
        return _core.GpSarsa(dictionary, self._action_features, settings)

    def _variant(
        self, kernel: Kernel, action_kernel: Kernel | None, parent: Self | None, **settings: float
    ) -> Self:
        """An agent with these kernels and no history, which starts from `parent`'s values."""
        variant = self.__new__(type(self))
        variant._restore(self._state() | {"predict_rng": copy.deepcopy(self._predict_rng)})
        variant.kernel, variant.action_kernel, variant._ranges = kernel, action_kernel, None
        variant._settings = self._settings | settings
        variant._learner = variant._new_learner(parent._learner if parent else None)
        return variant

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        if self._ranges is not None:
            if self.num_timesteps >= self._next_check:
                self._follow_ranges(self._ranges)
            steps = min(steps, self._next_check - self.num_timesteps)
        self._learner.learn(environment, self.seed, self.num_episodes, steps, MAX_COUNT)

    def _follow_ranges(self, before: Array) -> None:
        low, high = self._learner.bounds
        with uninterrupted():
            if self._next_check == 1 or (high - low > _RANGE_GROWTH * before).any():
                self.kernel, self._ranges = self._default_kernel(high - low), high - low
                self._learner = self._new_learner(self._learner)
            self._next_check = int(_CHECK_GROWTH * self.num_timesteps) + 1

    def _rules(self) -> _core.Environment | None:
        """What lists afterstates, if the values need them."""
        if self.action_kernel is not None:
            return None
        if self.env is None and self._built_in_rules is None:
            raise ValueError(
                "this agent needs its env to list afterstates; use klrl.load(path, env=...)"
            )
        env = as_env(f"klrl/{self._built_in_rules}-v0") if self.env is None else self.env
        return self.interface.connect(env)

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        draws = rng is not None and self._settings["samples_posterior"]
        values, std = self._learner.predict(observations, self._rules(), draws)
        legal = ~np.isnan(values) if masks is None else ~np.isnan(values) & masks
        if not legal.any(axis=1).all():
            raise ValueError("no action is legal for this observation")
        if rng is not None and draws:
            values += std * rng.standard_normal(values.shape)
        return best_legal(values, legal, self._settings["epsilon"], rng)

    def _actor(self) -> _core.Actor:
        return self._learner.greedy()
