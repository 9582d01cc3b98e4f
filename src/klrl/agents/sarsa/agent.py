"""GP-SARSA: a Gaussian process over action values, learned at every step."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from klrl import _core
from klrl._checks import MAX_COUNT, Array, Mask, Seed, as_choice
from klrl._interrupts import uninterrupted
from klrl._state import decode, entries
from klrl.agents.base import Agent
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.history import History
from klrl.agents.sarsa.state_action import (
    as_kernel_of_width,
    default_state_kernel,
    describe_actions,
    on_columns,
    values_by_action,
)
from klrl.control.kernel_policy import KernelPolicy
from klrl.control.policy import best_legal
from klrl.envs.adapter import Env, FlatEnv, as_env
from klrl.kernels import Kernel
from klrl.parts.settings import Settings, setting

# The observations' ranges are checked whenever the steps have grown by the first factor. The
# default kernel is rebuilt if a range has grown by the second.
_CHECK_GROWTH, _RANGE_GROWTH = 1.2, 1.5


@dataclass(frozen=True, kw_only=True)
class GPSARSASettings(Settings, saved_as="GPSARSASettings"):
    """The hyperparameters of GP-SARSA."""

    gamma: float = setting(0.99, most=1)
    # The probability of a random action.
    epsilon: float = setting(0.01, most=1)
    # "posterior" also acts on one draw from the posterior in each episode.
    exploration: Literal["epsilon", "posterior"] = "epsilon"
    # The variance of a return about its value. With None it is 1, and both it and the kernel are
    # multiplied by a maximum-likelihood scale.
    noise: float | None = setting(None, above=True)
    # A point joins the dictionary if this share of its prior variance k(x, x) is unexplained.
    novelty: float = setting(0.01, most=0.999)
    # The dictionary's capacity. Inheriting values and sampling the posterior cost size³/6.
    max_size: int = setting(200, least=1, most=2000)

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.exploration, "exploration", ("epsilon", "posterior"))


class GPSARSA(Agent, saved_as="GPSARSA"):
    """Engel's Monte-Carlo GPTD, whose posterior is that of GP regression on discounted returns.

    Q's prior covariance is `kernel` on observations times `action_kernel` on the rows of
    `action_features`; or `kernel` alone on afterstates, if env offers them. This is GP-SARSA
    (Engel, Mannor and Meir, 2005).

    - `kernel`: by default an RBF that follows the ranges observed, after one random episode.
    - `action_features`: by default env's attribute of that name, or else the actions themselves.
    - `settings`: a `GPSARSA.Settings`. Any of them may also be given by name, such as `gamma`,
      `epsilon`, `exploration`, `noise`, `novelty` and `max_size`.
    """

    Settings = GPSARSASettings
    _action_kind = "discrete"
    _saved = entries(
        "kernel",
        "action_kernel",
        "action_features",
        "settings",
        "learner",
        "ranges",
        fits_scale="_fits_scale",
        next_check="_next_check",
        next_report="_next_report",
        built_in_rules="_built_in_env_name",
    )

    def __init__(
        self,
        env: Env | str,
        *,
        kernel: Kernel | None = None,
        action_kernel: Kernel | None = None,
        action_features: ArrayLike | None = None,
        afterstates: bool | None = None,
        settings: GPSARSASettings | None = None,
        rng: Seed = None,
        **changes: Any,
    ) -> None:
        super().__init__(env, rng=rng)
        assert self.env is not None
        self.settings = GPSARSASettings.of(settings, changes)
        # A `variant` keeps this flag, even if it is given a noise.
        self._fits_scale = self.settings.noise is None
        self._describe_actions(self.env, action_kernel, action_features, afterstates)

        size = self.interface.observations.size
        # The ranges that the default kernel was built for, or None if the kernel is fixed.
        self.ranges: Array | None = None
        self._next_check, self._next_report = 1, SEGMENT_STEPS
        if kernel is None:
            # The agent acts at random, and stores nothing, until it has observed some ranges.
            self.ranges = np.zeros(size)
            self.kernel = self.default_kernel(self.ranges)
            self.learner = self._new_learner(None, epsilon=1.0, max_size=0)
        else:
            self.kernel = as_kernel_of_width(kernel, size, "kernel")
            self.learner = self._new_learner(None)

    @property
    def gamma(self) -> float:
        """The discount factor γ."""
        return self.settings.gamma

    @property
    def policy(self) -> "KernelPolicy | AfterstatePolicy":
        """A copy of the present policy, which later learning does not change."""
        with self.lock:
            if self.action_kernel is None:
                copied = AfterstatePolicy.__new__(AfterstatePolicy)
                copied._restore(decode(self._snapshot()))
                copied.env = self.env
                return copied
            state = self.learner.state()
            dictionary = _core.Dictionary.from_state(state["dictionary"])
            weights = dictionary.coefficients(state["posterior"]["means"].reshape(-1, 1))
            function = values_by_action(
                self.kernel, self.action_kernel, self.action_features, dictionary.points, weights
            )
            epsilon = np.array([self.settings.epsilon])
            return KernelPolicy(function, self.interface, epsilon, self.seed)

    @property
    def size(self) -> int:
        """The number of points in the dictionary."""
        with self.lock:
            return self.learner.size

    @overload
    def values(self, observation: Any, *, return_std: Literal[False] = False) -> Array: ...
    @overload
    def values(self, observation: Any, *, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def values(self, observation: Any, *, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Each action's posterior mean value, for one observation or a batch.

        An action that has no afterstate, being illegal, gets NaN.
        """
        rows, is_batch = self.interface.observations.rows(observation)
        with self.lock:
            mean, std = self.learner.predict(rows, self._afterstate_source(), bool(return_std))
        if return_std:
            return (mean, std) if is_batch else (mean[0], std[0])
        return mean if is_batch else mean[0]

    def _describe_actions(
        self, env: Env, kernel: Kernel | None, features: ArrayLike | None, afterstates: bool | None
    ) -> None:
        offered = FlatEnv(env, self.interface).has_afterstates
        uses_action_kernel = kernel is not None or features is not None
        if afterstates and not offered:
            raise ValueError("afterstates=True needs env to have a method afterstates(observation)")
        if afterstates and uses_action_kernel:
            raise ValueError("afterstates=True leaves no use for action_kernel or action_features")
        self.action_kernel: Kernel | None = None
        self.action_features: Array = np.empty((self.interface.actions.count, 0))
        if afterstates is None:
            afterstates = offered and not uses_action_kernel
        if not afterstates:
            self.action_features, self.action_kernel = describe_actions(
                env, self.interface.actions, features, kernel
            )
        # A loaded agent has no env, but can make a built-in one to list afterstates.
        spec = env.unwrapped.spec
        self._built_in_env_name = spec.name if spec and spec.namespace == "klrl" else None

    def default_kernel(self, ranges: Array) -> Kernel:
        """The kernel that it would choose for observed values with these ranges."""
        return default_state_kernel(ranges, self.interface.observations.space)

    def _new_learner(self, parent: _core.GpSarsa | None, **changes: Any) -> _core.GpSarsa:
        """A learner with this agent's kernels, and `parent`'s values as its prior mean."""
        size = self.interface.observations.size
        columns = range(size + self.action_features.shape[1])
        joint = self.kernel
        if self.action_kernel is not None:
            state_part = on_columns(self.kernel, columns[:size])
            joint = state_part * on_columns(self.action_kernel, columns[size:])
        options: dict[str, Any] = {
            "gamma": self.settings.gamma,
            "epsilon": self.settings.epsilon,
            "noise": self.settings.noise or 1.0,
            "novelty": self.settings.novelty,
            "max_size": self.settings.max_size,
            "samples_posterior": self.settings.exploration == "posterior",
            "fits_scale": self._fits_scale,
        }
        settings = _core.GpSarsaSettings(**options | changes)
        if parent is not None:
            return parent.child(joint.native, settings)
        dictionary = _core.Dictionary(joint.native, len(columns))
        return _core.GpSarsa(dictionary, self.action_features, settings)

    def variant(
        self, kernel: Kernel, action_kernel: Kernel | None, parent: Self | None, **settings: Any
    ) -> Self:
        """An agent with these kernels and no history, which starts from `parent`'s values."""
        variant = self.__new__(type(self))
        variant._restore(self._state() | {"predict_rng": copy.deepcopy(self._predict_rng)})
        variant.kernel, variant.action_kernel, variant.ranges = kernel, action_kernel, None
        variant.settings, variant.history = replace(self.settings, **settings), History()
        variant.learner = variant._new_learner(parent.learner if parent else None)
        return variant

    def _advance(self, environment: _core.Environment, steps: int) -> None:
        if self.ranges is not None:
            if self.num_timesteps >= self._next_check:
                self._update_default_kernel(self.ranges)
            steps = min(steps, self._next_check - self.num_timesteps)
        steps = min(steps, self._next_report - self.num_timesteps)
        self.learner.learn(environment, self.seed, self.num_segments, steps, MAX_COUNT)
        self._record(environment)
        # Every step is an update, so diagnostics are recorded only at intervals.
        if self.num_timesteps >= self._next_report:
            self._next_report = self.num_timesteps + SEGMENT_STEPS
            self.history.add_update(self.num_timesteps, self.diagnostics())

    def diagnostics(self) -> dict[str, float]:
        """The present values of the columns of `history.updates`."""
        return {
            "noise": self.settings.epsilon,
            "critic_error": self.learner.standardised_error,
            "dictionary_size": self.learner.size,
        }

    def _update_default_kernel(self, before: Array) -> None:
        low, high = self.learner.bounds
        with uninterrupted():
            if self._next_check == 1 or (high - low > _RANGE_GROWTH * before).any():
                self.kernel, self.ranges = self.default_kernel(high - low), high - low
                self.learner = self._new_learner(self.learner)
            self._next_check = int(_CHECK_GROWTH * self.num_timesteps) + 1

    def _afterstate_source(self) -> _core.Environment | None:
        """The environment that lists afterstates, or None if the agent values actions."""
        if self.action_kernel is not None:
            return None
        if self.env is None and self._built_in_env_name is None:
            raise ValueError(
                "this agent needs its env to list afterstates; use klrl.load(path, env=...)"
            )
        env = as_env(f"klrl/{self._built_in_env_name}-v0") if self.env is None else self.env
        return self.interface.connect(env)

    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        draws = rng is not None and self.settings.exploration == "posterior"
        values, std = self.learner.predict(observations, self._afterstate_source(), draws)
        legal = ~np.isnan(values) if masks is None else ~np.isnan(values) & masks
        if not legal.any(axis=1).all():
            raise ValueError("no action is legal for this observation")
        if rng is not None and draws:
            values += std * rng.standard_normal(values.shape)
        return best_legal(values, legal, self.settings.epsilon, rng)

    def _actor(self) -> _core.Actor:
        return self.learner.greedy()


class AfterstatePolicy(GPSARSA):
    """The `policy` of an agent that values afterstates: a copy of it, and saved as one."""

    def export(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(
            "this policy cannot be exported: it values afterstates, and needs its env to list "
            "them; train with afterstates=False"
        )
