"""What a policy or a model keeps of past observations and actions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask, as_array
from klrl._state import Stateful, entries

MAX_TAPS = 32  # A clone of a controller has at most this many.
_RECALLED_STEPS = 128  # In mid-episode, a new memory is filled from this many past steps.


class Memory(ABC):
    """A state is an observation and then `size` more values.

    Between two steps it is *carried* as 1 + `size` values, which are 0 when an episode starts.
    """

    size: int

    @abstractmethod
    def states(self, observations: Array, carried: Array) -> Array:
        """The state for each row."""

    @abstractmethod
    def carry(self, states: Array, actions: Array) -> Array:
        """What `states` takes at the next step, for each row."""

    @abstractmethod
    def at_rest(self, observations: Array, actions: Array) -> Array:
        """The states of a plant that these actions have held at these observations."""

    @abstractmethod
    def along(self, observations: Array, actions: Array, follows: Mask) -> Array:
        """The states of successive steps. An episode starts wherever `follows` is false."""

    @abstractmethod
    def carries_as(self, other: "Memory") -> bool:
        """Whether it can go on from what the other has carried."""

    def read(self, state: Any, episode_start: Any, count: int) -> Array:
        """What was carried, from `predict`'s arguments for `count` observations."""
        if state is None or (episode_start is not None and np.all(episode_start)):
            return np.zeros((count, 1 + self.size))
        carried = np.atleast_2d(as_array(state, "state"))
        if carried.shape != (count, 1 + self.size):
            raise ValueError(
                f"state must be None, or what predict last returned for these {count} observations:"
                f" {1 + self.size} values for each, got {carried.shape}. Learning may lengthen it"
            )
        if episode_start is None:
            return carried
        if np.size(episode_start) not in (1, count):
            raise ValueError(f"episode_start must hold a flag for each of {count} observations")
        return np.where(np.reshape(episode_start, (-1, 1)), 0.0, carried)


class Tap(NamedTuple):
    """One remembered value: a column of the action, or of the observation's change in a step.

    It is the value `lag` steps ago, or if that is 0, its exponential mean over `span` steps.
    """

    source: Literal["action", "change"]
    column: int
    lag: int
    span: float = 1


class TapMemory(Memory, Stateful, saved_as="PolicyMemory"):
    """A state is x = [o, m], an observation and a value for each tap. An episode starts with
    m = `initial`, and after the action a (one-hot if discrete) and the next observation o′,

        m′ = [x, a]·transition + o′·coupling

    The first term is *carried* from step to step, after a flag that is 0 when an episode starts.
    `rest` stands in for the actions before that. A lag needs the tap of the lag before it.
    In this formula observations are clipped to `limits`, so that one wild reading does not linger.
    """

    _saved = entries("observed", "rest", "taps", "limits")

    def __init__(
        self, observed: int, rest: Array, taps: Sequence[Tap] = (), limits: Array | None = None
    ) -> None:
        self.limits = limits  # This is a row of minima over a row of maxima.
        self.observed, self.rest, self.taps = observed, rest, [Tap(*tap) for tap in taps]
        self.size, width = len(taps), observed + len(taps)
        self.initial = np.zeros(self.size)
        self.transition = np.zeros((width + len(rest), self.size))
        self.coupling = np.zeros((observed, self.size))
        for index, tap in enumerate(self.taps):
            rate, is_action = 1 / tap.span, tap.source == "action"
            self.initial[index] = rest[tap.column] if is_action else 0
            self.transition[observed + index, index] = 1 - rate
            if tap.lag > 1:
                earlier = self.taps.index(tap._replace(lag=tap.lag - 1))
                self.transition[observed + earlier, index] = 1
            elif is_action:
                self.transition[width + tap.column, index] = rate
            else:
                self.transition[tap.column, index], self.coupling[tap.column, index] = -rate, rate

    @classmethod
    def of_length(cls, observed: int, rest: Array, length: int) -> Self:
        """Holds the last `length` observations and actions."""
        lags = range(1, length + 1)
        changes = [Tap("change", column, lag) for lag in lags for column in range(observed)]
        actions = [Tap("action", column, lag) for lag in lags for column in range(len(rest))]
        return cls(observed, rest, changes + actions)

    def extended(self, taps: Iterable[Tap]) -> Self:
        """With those of `taps` that it lacks, after its own."""
        every = [*dict.fromkeys([*self.taps, *taps])]
        return type(self)(self.observed, self.rest, every, self.limits)

    def joined(self, other: "TapMemory") -> Self:
        """With the other's taps too, and with limits that clip only what both would."""
        limits = None
        if self.limits is not None and other.limits is not None:
            limits = np.sort(np.vstack([self.limits, other.limits]), axis=0)[[0, -1]]
        return type(self)(self.observed, self.rest, self.extended(other.taps).taps, limits)

    def limited_to(self, observed_range: Array) -> Self:
        """Its limits lie one width beyond each end of the range, which leaves room to explore."""
        width = observed_range[1] - observed_range[0]
        limits = observed_range + np.stack([-width, width])
        return type(self)(self.observed, self.rest, self.taps, limits)

    def _limited(self, observations: Array) -> Array:
        if self.limits is None:
            return observations
        clipped: Array = np.minimum(np.maximum(observations, self.limits[0]), self.limits[1])
        return clipped

    def _restore(self, state: dict[str, Any]) -> None:
        TapMemory.__init__(self, **state)

    def states(self, observations: Array, carried: Array) -> Array:
        """The states x, from observations (n × observed) and what was carried (n × (1 + size))."""
        values = carried[:, 1:] + self._limited(observations) @ self.coupling
        return np.concatenate([observations, np.where(carried[:, :1], values, self.initial)], 1)

    def carry(self, states: Array, actions: Array) -> Array:
        """[1, [x, a]·transition] for each row, which `states` takes at the next step."""
        carried = np.ones((len(states), 1 + self.size))
        observations, taps = self._limited(states[:, : self.observed]), states[:, self.observed :]
        carried[:, 1:] = np.concatenate([observations, taps, actions], axis=1) @ self.transition
        return carried

    def at_rest(self, observations: Array, actions: Array) -> Array:
        taps = np.zeros((len(observations), self.size))
        for index, tap in enumerate(self.taps):
            taps[:, index] = actions[:, tap.column] if tap.source == "action" else 0
        return np.hstack([observations, taps])

    def along(self, observations: Array, actions: Array, follows: Mask) -> Array:
        return self.scan(observations, actions, np.roll(observations, -1, axis=0), follows)[0]

    def scan(
        self, observations: Array, actions: Array, next_observations: Array, follows: Mask
    ) -> tuple[Array, Array]:
        """The states and the next states of successive steps, whose readings are not clipped.

        Each tap is a first-order filter, m′ = kept·m + terms, so one scan gives all of its rows.
        """
        d = self.observed
        inputs = np.hstack([observations, np.zeros((len(actions), self.size)), actions])
        next_taps = _core.matmul(next_observations, self.coupling)
        for tap, (column, initial) in enumerate(zip(self.transition.T, self.initial, strict=True)):
            # A tap reads itself, and otherwise only those before it.
            kept, read = column[d + tap], np.flatnonzero(column)
            terms = next_taps[:, tap] + (inputs[:, read] * column[read]).sum(axis=1)
            terms += kept * initial * ~follows
            next_taps[::-1, tap] = _core.discounted_sums(terms[::-1], kept * follows[::-1])
            inputs[:, d + tap] = np.where(follows, np.roll(next_taps[:, tap], 1), initial)
        return inputs[:, : d + self.size].copy(), np.hstack([next_observations, next_taps])

    def carries_as(self, other: Memory) -> bool:
        return isinstance(other, TapMemory) and other.taps == self.taps


class Trail(Stateful, saved_as="Trail"):
    """The memory of a running episode.

    `carried` is exact, and costs one update a step. An update or a change of policy may bring
    another memory in mid-episode, so the latest `steps` are kept too, to fill that from.
    """

    _saved = entries("steps", "memory", "carried")

    def __init__(self) -> None:
        self.steps: list[tuple[Array, Array]] = []  # Each is an observation and an action.
        self.memory: Memory | None = None
        self.carried = np.zeros((1, 1))

    def state_at(self, memory: Memory, observation: Array) -> Array:
        if not memory.size:
            return observation
        earlier, self.memory = self.memory, memory
        if earlier is None or not memory.carries_as(earlier):
            self.carried = np.zeros((1, 1 + memory.size))
            for step in self.steps:
                self._advance(*step)
        state: Array = memory.states(observation[None], self.carried)[0]
        return state

    def add(self, observation: Array, action: Array) -> None:
        self.steps.append((observation, action))
        del self.steps[:-_RECALLED_STEPS]
        self._advance(observation, action)

    def _advance(self, observation: Array, action: Array) -> None:
        if self.memory:
            states = self.memory.states(observation[None], self.carried)
            self.carried = self.memory.carry(states, action[None])
