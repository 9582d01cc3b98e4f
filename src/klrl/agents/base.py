"""What every agent shares: the step budget, callbacks and the history."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self, TypeAlias

from klrl import _core
from klrl._checks import Seed, as_count, as_seed
from klrl._interrupts import uninterrupted
from klrl._progress import progress
from klrl._state import entries
from klrl.agents.connection import SEGMENT_STEPS, Connection, Log
from klrl.agents.history import History
from klrl.control.policy import Policy
from klrl.envs.adapter import Env, Interface, as_env
from klrl.envs.copies import dump_env, load_env

Callback: TypeAlias = Callable[[Any], bool | None]


class Agent(Policy):
    """A policy that learns from an environment."""

    _saved = entries("seed", "num_timesteps", "num_episodes", "num_segments", "history")
    _action_kind: ClassVar[Literal["continuous", "discrete", "any"]]
    env: Env | None = None
    _learning = False
    _connection: Connection | None = None  # kept only while an episode is paused

    def __init__(self, env: Env | str, *, rng: Seed) -> None:
        self.env = as_env(env)
        self.seed = as_seed(rng)
        super().__init__(Interface(self.env), self.seed)
        kind = "discrete" if self.interface.actions.count else "continuous"
        if self._action_kind not in (kind, "any"):
            other = "KernelPG" if self._action_kind == "discrete" else "GPFittedQ or GPSARSA"
            raise ValueError(
                f"{type(self).__name__} needs {self._action_kind} actions, and env's are "
                f"{self.env.action_space}; use {other}"
            )
        self.num_timesteps = 0
        self.num_episodes = 0  # started
        self.num_segments = 0  # started, so also the number that seeds the next
        self.history = History()

    def set_env(self, env: Env | str) -> None:
        """Train on `env` from now on. Its spaces must match the agent's."""
        checked = as_env(env)
        self.interface.require_match(checked)
        with self.lock:
            self.env = checked

    def learn(
        self,
        total_timesteps: int,
        callback: Callback | Sequence[Callback] | None = None,
        *,
        progress_bar: bool = False,
    ) -> Self:
        """Take `total_timesteps` more steps, and up to 1000 beyond them to finish an episode.

        A longer episode pauses, and the next call goes on with it. `callback(agent)` runs after
        each episode and at least every 1000 steps, and stops the run by returning False.
        """
        budget = as_count(total_timesteps, "total_timesteps", minimum=0)
        callbacks = as_callbacks(callback)
        # The steps between looks at the callbacks and the bar. Each run still ends its segment.
        stride = 1 if callbacks else SEGMENT_STEPS if progress_bar else budget
        with self.lock, progress(type(self).__name__, budget, shown=progress_bar) as report:
            if self.env is None:
                raise ValueError(
                    "this agent has no env to train on; use klrl.load(path, env=...) or set_env"
                )
            if self._learning:
                raise RuntimeError("learn cannot be called while this agent is learning")
            if self._connection is None or self._connection.env is not self.env:
                self._connection = Connection(self.interface, self.env)
            connection, start = self._connection, self.num_timesteps
            try:
                self._learning = True
                while (left := start + budget - self.num_timesteps) > 0:
                    self._run(connection, min(left, stride))
                    report(self.num_timesteps - start)
                    if asked_to_stop(callbacks, self):
                        break
            finally:
                self._learning = False
                if not connection.environment.paused:
                    self._connection = None
        return self

    def _run(self, connection: Connection, steps: int) -> None:
        """Learn for at least `steps` steps, to the end of a segment."""
        environment, last = connection.environment, self.num_timesteps + steps
        connection.resume()
        try:
            while self.num_timesteps < last or environment.running:
                self._advance(environment, last - self.num_timesteps)
                self._record(environment)
        finally:
            with uninterrupted():
                self._record(environment)
                self.interface = self.interface.trained_on(connection.env)
                connection.leave()

    @abstractmethod
    def _advance(self, environment: _core.Environment, steps: int) -> None:
        """Take at least one step, and begin no further segment once `steps` have been taken.

        How a run is cut into calls must not change its result.
        """

    def _record(self, environment: _core.Environment) -> None:
        """Count the steps and episodes that `environment` has run since it was last asked."""
        with uninterrupted():
            self.count(environment.take_log())

    def count(self, log: Log | _core.EpisodeLog) -> None:
        """Add steps and episodes that were run on this agent's behalf."""
        self.history.add_episodes([self.num_timesteps + end for end in log.ends], log.returns)
        self.num_timesteps += log.steps
        self.num_episodes += log.resets
        self.num_segments += log.segments

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the environment along, where that can be pickled, and so keeps learning."""
        with self.lock:
            pickled = super().__getstate__()
            with suppress(ValueError):
                pickled["env"] = self.env and dump_env(self.env)
        return pickled

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        if pickled.get("env"):
            self.env = load_env(pickled["env"])


def as_callbacks(callback: Callback | Sequence[Callback] | None) -> list[Callback]:
    listed = [] if callback is None else callback if isinstance(callback, Sequence) else [callback]
    if not all(map(callable, listed)):
        raise TypeError(f"callback must be a function of the agent, or several, got {callback!r}")
    return list(listed)


def asked_to_stop(callbacks: list[Callback], learner: object) -> bool:
    answers = [callback(learner) for callback in callbacks]
    return any(answer is not None and not answer for answer in answers)
