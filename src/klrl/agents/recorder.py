"""Records real steps, one at a time or from a log, for a learner that acts from Python."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Stateful, entries
from klrl.envs.actions import one_hot
from klrl.models.logs import Transitions
from klrl.models.memory import Trail
from klrl.parts.bounds import ActionBounds

# Logs and supervised runs are cut at this length, so that a run without episodes soon has several
# segments to compare.
SHORT_SEGMENT_STEPS = 250


class Outcome(NamedTuple):
    """What followed an action."""

    reward: float
    observation: Array
    legal: Mask
    terminated: bool
    truncated: bool
    applied: Array | None = None  # the action that the plant got, if it is not the chosen one


class Operator(Protocol):
    """Chooses real actions, and passes them and their outcomes to a `Recorder`."""

    def choose(self, observation: Array, legal: Mask, forecast: Array | None = None) -> Array:
        """Values before they are clipped, or one action's number."""

    def observe(self, outcome: Outcome) -> None: ...


class Recorder(Stateful, saved_as="Recorder"):
    """Holds the buffer and the running episode. It cuts episodes into segments."""

    _saved = entries(
        "buffer",
        "bounds",
        "logged_steps",
        "log_end",
        "trail",
        "pending",
        "extends_buffer",
        "has_environment",
        "segment_steps",
    )

    def __init__(self, buffer: _core.Buffer, bounds: ActionBounds | None) -> None:
        self.buffer, self.bounds = buffer, bounds
        self.logged_steps = 0
        self.log_end = 0  # the number of steps up to the end of the latest log
        self.start_episode()

    def start_episode(self) -> None:
        self.trail = Trail()
        # An observation, its legal actions and the action chosen there, until that is observed.
        self.pending: tuple[Array, Mask, Array] | None = None
        self.has_environment = False  # whether the episode is `learn`'s, and not the user's loop's
        self._leave_gap()

    def _leave_gap(self) -> None:
        self.extends_buffer = False  # whether the next step follows on from the buffer's last
        self.segment_steps = 0

    @property
    def own_steps(self) -> int:
        return self.buffer.added - self.logged_steps

    def next_update(self, last: int, first_gap: int, doublings: int = 2) -> int:
        """The step at which an update is due, after one at step `last`.

        The gap doubles after 16 of them, and again whenever the steps have. So updates fall on
        round numbers of steps, as budgets do.
        """
        if self.log_end > last:  # A log came in meanwhile.
            return 0
        gaps = (last - self.logged_steps) // first_gap
        return last + first_gap * (1 << min((max(gaps, 0) // 16).bit_length(), doublings))

    def drop_unobserved(self, observation: Array) -> None:
        """An action whose outcome never came leaves a gap, unless the plant has not moved on."""
        if self.pending and not np.array_equal(observation, self.pending[0]):
            earlier, legal, action = self.pending
            self.trail.add(earlier, self.as_applied(action, legal))
            self.pending = None
            self._leave_gap()

    def record(self, outcome: Outcome, segment_limit: int) -> None:
        """Adds the pending step. If that ends a segment, `segment_steps` is 0 afterwards."""
        assert self.pending is not None
        observation, legal, chosen = self.pending
        reward, reached, next_legal, terminated, truncated, applied = outcome
        action = chosen if applied is None else applied
        is_last = terminated or truncated or self.segment_steps + 1 >= segment_limit
        if self.extends_buffer:  # the sensors may have been read again since
            self.buffer.redirect_last(observation, legal)
        self.buffer.append(
            observation, legal, action, reward, reached, next_legal, terminated, is_last
        )
        self.pending, self.extends_buffer = None, True
        self.segment_steps = 0 if is_last else self.segment_steps + 1
        self.trail.add(observation, self.as_applied(action, legal))
        if terminated or truncated:
            self.start_episode()

    def add_log(self, log: Transitions) -> list[range]:
        """Returns the step numbers of each of its segments."""
        segments, first = [], self.buffer.added
        for step in zip(*log, strict=True):
            observation, legal, action, reward, reached, next_legal, ended, cut = step
            stop = self.buffer.added + 1
            is_last = ended or cut or stop - first >= SHORT_SEGMENT_STEPS
            self.buffer.append(
                observation, legal, action, reward, reached, next_legal, ended, is_last
            )
            if is_last:
                segments.append(range(first, first := stop))
        if segments:
            self.logged_steps, self.log_end = self.logged_steps + len(log.rewards), first
            self._leave_gap()
        return segments

    def as_applied(self, action: Array, legal: Mask) -> Array:
        """Clipped to its bounds, or one-hot."""
        return self.bounds.clip(action) if self.bounds else one_hot(action, len(legal)).ravel()

    def run(
        self,
        operator: Operator,
        environment: _core.Environment,
        episode_seed: int,
        should_stop: Callable[[], bool],
    ) -> None:
        """Steps to the end of the environment's segment, or until `should_stop`."""
        if not environment.running:
            if not environment.paused:
                self.start_episode()
                self.has_environment = True
            environment.begin_segment(episode_seed)
        observation, legal = environment.observation(), environment.legal_actions()
        while environment.running and not should_stop():
            action = operator.choose(observation, legal)
            if self.bounds:
                reward, terminated, truncated = environment.step_continuous(action)
            else:
                reward, terminated, truncated = environment.step_discrete(int(action[0]))
            observation, legal = environment.observation(), environment.legal_actions()
            is_cut = truncated and not environment.paused
            operator.observe(Outcome(reward, observation, legal, terminated, is_cut))
