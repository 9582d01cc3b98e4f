"""What every agent shares: acting, the step budget, callbacks and the history."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike, NDArray

from klrl import _core
from klrl._checks import Array, Seed, as_count, as_seed
from klrl._interrupts import uninterrupted
from klrl._progress import progress
from klrl._state import Model, Stateful
from klrl.envs.adapter import Env, Interface, as_env

Callback: TypeAlias = Callable[[Any], bool | None]
Mask: TypeAlias = NDArray[np.bool_]

_STEPS_BETWEEN_REDRAWS = 1000


class EpisodeLog(Protocol):
    """The core's log of an environment, or a copy that came back from a worker."""

    steps: int
    started: int
    ends: list[int]
    returns: list[float]


class Policy(Model, ABC):
    """Anything that acts, with Stable-Baselines3's `predict`."""

    _saved: ClassVar[tuple[str, ...]] = ("_interface", "_predict_rng")

    def __init__(self, interface: Interface, seed: int) -> None:
        self._interface = interface
        self._predict_rng = np.random.default_rng(seed)  # its own, so acting never alters learning

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Any, None]:
        """The action for one observation, or the actions for a batch, and None.

        `deterministic=True` leaves out exploration. `action_masks` marks the legal discrete
        actions. `state` and `episode_start` are ignored, as these policies have no memory.
        """
        rows, is_batch = self._interface.observations.rows(observation)
        masks = None if action_masks is None else self._as_masks(action_masks, len(rows))
        with self._lock:
            actions = self._act(rows, masks, None if deterministic else self._predict_rng)
        decoded = self._interface.actions.decode(actions)
        return (decoded if is_batch else decoded[0]), None

    @abstractmethod
    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        """Action numbers (n) or unclipped vectors (n × size); exploring if `rng` is given."""

    @abstractmethod
    def _actor(self) -> _core.Actor:
        """The deterministic policy in the core. It is used only while the lock is held."""

    def _as_masks(self, action_masks: ArrayLike, rows: int) -> Mask:
        masks, count = np.asarray(action_masks, dtype=bool), self._interface.actions.count
        if not count:
            raise ValueError("action_masks is only for discrete actions")
        if masks.shape not in ((count,), (rows, count)):
            raise ValueError(
                f"action_masks must have shape ({count},) or ({rows}, {count}), got {masks.shape}"
            )
        if not masks.any(axis=-1).all():
            raise ValueError("action_masks must leave at least one action legal")
        return np.ascontiguousarray(np.broadcast_to(masks, (rows, count)))


class History(Stateful):
    """Every finished episode of an agent, exploration and validation included."""

    _saved = ("_timesteps", "_returns")

    def __init__(self) -> None:
        self._timesteps: list[int] = []
        self._returns: list[float] = []

    @property
    def timesteps(self) -> NDArray[np.int64]:
        """The agent's `num_timesteps` at the end of each episode."""
        return np.array(self._timesteps, dtype=np.int64)

    @property
    def returns(self) -> Array:
        return np.array(self._returns, dtype=np.float64)

    def __len__(self) -> int:
        return len(self._returns)

    def _extend(self, timesteps: Sequence[int], returns: Sequence[float]) -> None:
        self._timesteps += timesteps
        self._returns += returns

    def _state(self) -> dict[str, Any]:
        return {"timesteps": self.timesteps, "returns": self.returns}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore({name: values.tolist() for name, values in state.items()})


class Agent(Policy):
    """A policy that learns from an environment."""

    _saved: ClassVar[tuple[str, ...]] = ("seed", "num_timesteps", "num_episodes", "history")
    _action_kind: ClassVar[Literal["continuous", "discrete"]]
    env: Env | None = None
    _learning = False

    def __init__(self, env: Env | str, *, rng: Seed) -> None:
        self.env = as_env(env)
        self.seed = as_seed(rng)
        super().__init__(Interface(self.env), self.seed)
        if bool(self._interface.actions.count) != (self._action_kind == "discrete"):
            other = "KernelPG" if self._action_kind == "discrete" else "GPFittedQ or GPSARSA"
            raise ValueError(
                f"{type(self).__name__} needs {self._action_kind} actions, and env's are "
                f"{self.env.action_space}; use {other}"
            )
        self.num_timesteps = 0
        self.num_episodes = 0  # started, so also the next episode's number
        self.history = History()

    def set_env(self, env: Env | str) -> None:
        """Train on `env` from now on. Its spaces must match the agent's."""
        checked = as_env(env)
        self._interface.require_match(checked)
        with self._lock:
            self.env = checked

    def learn(
        self,
        total_timesteps: int,
        callback: Callback | Sequence[Callback] | None = None,
        *,
        progress_bar: bool = False,
    ) -> Self:
        """Take `total_timesteps` more steps, overrunning only to finish an episode.

        `callback(agent)` runs after each episode, and stops the run by returning False.
        """
        budget = as_count(total_timesteps, "total_timesteps", minimum=0)
        callbacks = as_callbacks(callback)
        stride = 1 if callbacks else _STEPS_BETWEEN_REDRAWS if progress_bar else budget
        with self._lock, progress(type(self).__name__, budget, shown=progress_bar) as report:
            if self.env is None:
                raise ValueError(
                    "this agent has no env to train on; use klrl.load(path, env=...) or set_env"
                )
            if self._learning:
                raise RuntimeError("learn cannot be called while this agent is learning")
            environment, start = self._interface.connect(self.env), self.num_timesteps
            try:
                self._learning = True
                while (left := start + budget - self.num_timesteps) > 0:
                    self._advance(environment, min(left, stride))
                    self._record(environment)
                    report(self.num_timesteps - start)
                    if asked_to_stop(callbacks, self):
                        break
            finally:
                self._learning = False
                self._record(environment)
        return self

    @abstractmethod
    def _advance(self, environment: _core.Environment, steps: int) -> None:
        """Run at least one episode, and start no further one once `steps` have been taken.

        How a run is cut into calls must not change its result.
        """

    def _record(self, environment: _core.Environment) -> None:
        """Count the steps and episodes that `environment` has run since it was last asked."""
        with uninterrupted():
            self._count(environment.take_log())

    def _count(self, log: EpisodeLog) -> None:
        self.history._extend([self.num_timesteps + end for end in log.ends], log.returns)
        self.num_timesteps += log.steps
        self.num_episodes += log.started

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the environment along, where that can be pickled, and so keeps learning."""
        with self._lock:
            pickled = super().__getstate__()
            with suppress(Exception):
                pickled["env"] = cloudpickle.dumps(self.env)
        return pickled

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        if "env" in pickled:
            self.env = cloudpickle.loads(pickled["env"])


def best_legal(
    values: Array, legal: Mask | None, epsilon: float, rng: np.random.Generator | None
) -> NDArray[np.intp]:
    """Each row's best legal action, or with chance `epsilon` and an `rng`, a random legal one."""
    if rng is not None:
        explores = rng.random((len(values), 1)) < epsilon
        values = np.where(explores, rng.random(values.shape), values)
    chosen: NDArray[np.intp] = np.where(True if legal is None else legal, values, -np.inf).argmax(1)
    return chosen


def as_callbacks(callback: Callback | Sequence[Callback] | None) -> list[Callback]:
    listed = [] if callback is None else callback if isinstance(callback, Sequence) else [callback]
    if not all(map(callable, listed)):
        raise TypeError(f"callback must be a function of the agent, or several, got {callback!r}")
    return list(listed)


def asked_to_stop(callbacks: list[Callback], learner: object) -> bool:
    answers = [callback(learner) for callback in callbacks]
    return any(answer is not None and not answer for answer in answers)
