"""What every agent shares: the step budget, callbacks and the history."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Seed, as_count, as_seed
from klrl._interrupts import uninterrupted
from klrl._progress import progress
from klrl._state import Stateful, entries
from klrl.agents.acting import Policy
from klrl.envs.adapter import Env, Interface, as_env

Callback: TypeAlias = Callable[[Any], bool | None]

_STEPS_BETWEEN_REDRAWS = 1000


class EpisodeLog(Protocol):
    """The core's log of an environment, or a copy that came back from a worker."""

    steps: int
    started: int
    ends: list[int]
    returns: list[float]


class History(Stateful, saved_as="History"):
    """Every finished episode of an agent, exploration and validation included."""

    _saved = entries(timesteps="_timesteps", returns="_returns")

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

    _saved = entries("seed", "num_timesteps", "num_episodes", "history")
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
            if self.env is not None:
                self._interface = self._interface.trained_on(self.env)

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


def as_callbacks(callback: Callback | Sequence[Callback] | None) -> list[Callback]:
    listed = [] if callback is None else callback if isinstance(callback, Sequence) else [callback]
    if not all(map(callable, listed)):
        raise TypeError(f"callback must be a function of the agent, or several, got {callback!r}")
    return list(listed)


def asked_to_stop(callbacks: list[Callback], learner: object) -> bool:
    answers = [callback(learner) for callback in callbacks]
    return any(answer is not None and not answer for answer in answers)
