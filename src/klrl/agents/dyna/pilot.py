"""Takes the real steps, one at a time, and records them. It never fits anything."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.acting import Mask
from klrl.agents.bounds import ActionBounds
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.dyna.experience import BASELINE, LOG, Checks, Experience
from klrl.agents.dyna.exploration import Exploration
from klrl.agents.dyna.knowledge import Knowledge
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.memory import Trail
from klrl.envs.actions import one_hot
from klrl.models.logs import Transitions

# From an observation, and whether to start afresh, to an action or to scores of discrete actions.
Controller: TypeAlias = Callable[[Array, bool], Array]

_FIRST_NOISE = 0.8  # in halves of the actions' range
_NOISE_SPAN = 4.0  # the greatest σ of exploration, over the least
_LEAST_REFERENCES = 3  # segments of a baseline without noise, for a policy to be tested against
_KEPT_CHECKS, _KEPT_LOG_SEGMENTS = 8, 5000
# Beside a controller, so that a run without episodes soon gives several segments to compare.
_SHORT_SEGMENT_STEPS = 250


class Pilot(Stateful, saved_as="DynaPilot"):
    """Episodes are cut into segments. Each one explores, or checks one policy without noise."""

    _saved = entries(
        "buffer",
        "bounds",
        "exploration",
        "checks",
        "checked_steps",
        "logged_steps",
        "trail",
        "pending",
        "has_environment",
        "segment_start",
        "segment_return",
        "playing",
        follows="extends_buffer",
        deferred="controller_acted",
        slump="cusum",
        stretch="noise_drawn_at",
    )

    def __init__(self, buffer: _core.Buffer, bounds: ActionBounds | None, seed: int) -> None:
        self.buffer, self.bounds = buffer, bounds
        size = len(bounds.low) if bounds else 0
        self.exploration = Exploration(derive_seed(seed, Stream.EXPLORATION), size)
        self.checks: Checks = {}
        self.checked_steps = self.logged_steps = 0
        self.start_episode()

    def start_episode(self) -> None:
        self.trail = Trail()
        # An observation, its legal actions and the action chosen there, until that is observed.
        self.pending: tuple[Array, Mask, Array] | None = None
        self.extends_buffer = False  # whether the buffer's last step is this episode's
        self.controller_acted = False  # whether the baseline or its clone chose the last action
        self.has_environment = False  # whether the episode is `learn`'s, and not the user's loop's
        self._start_segment()

    def _start_segment(self) -> None:
        self.segment_start: int | None = None  # until its first action
        self.segment_return = 0.0
        self.cusum = 0.0  # of rewards below the controller's usual one
        self.playing: int | None = None  # the policy that it checks; None if it explores
        self.noise_drawn_at: int | None = None  # the `updated_at` of the last restart

    @property
    def own_steps(self) -> int:
        return self.buffer.added - self.logged_steps

    def experience(self, updated_at: int) -> Experience:
        """It copies the buffer, so that an update can read that while another thread acts."""
        buffer, explored = self.buffer.latest(self.buffer.size), self.own_steps - self.checked_steps
        new_steps = buffer.added - updated_at
        return Experience(
            buffer, buffer.added, self.checks, self.playing, self.own_steps, explored, new_steps
        )

    def act(
        self,
        knowledge: Knowledge,
        settings: GPDynaSettings,
        baseline: Controller | None,
        observation: Array,
        legal: Mask,
    ) -> Array:
        """Values before they are clipped, or one action's number."""
        guard, deference = knowledge.guard, knowledge.deference
        defers = deference is not None and (
            deference.controller_acts or self.cusum > deference.cusum_limit
        )
        in_charge = BASELINE if defers else guard.champion
        if self.segment_start is None:
            self.segment_start = self.buffer.added
            if self._check_is_due(knowledge, settings):
                self.playing = in_charge if deference else guard.next_to_check(self.checks)
        elif self.playing not in ([in_charge] if deference else guard.policies):
            self.playing = None  # an update has dropped that policy, so the check is void

        if defers and baseline:
            outputs = baseline(observation, not self.controller_acted)
        elif deference and defers:
            clone = deference.require_clone()
            outputs = clone.function.at(self.trail.state_at(clone.memory, observation))
        else:
            name = in_charge if deference else self.playing
            policy = knowledge.explorer.policy if name is None else guard.policies[name]
            outputs = policy.at(self.trail.state_at(knowledge.memory, observation))

        if self.playing is None:
            action = self._explore(knowledge, settings, outputs, legal)
        elif self.bounds:
            action = outputs
        else:
            action = np.array([np.where(legal, outputs, -np.inf).argmax()], np.float64)
        self.pending, self.controller_acted = (observation, legal, action), defers
        return action

    def _check_is_due(self, knowledge: Knowledge, settings: GPDynaSettings) -> bool:
        """A baseline is checked first of all, and often until a policy can be compared with it."""
        if knowledge.deference and not knowledge.deference.clone:
            return True
        references = len(self.checks.get(BASELINE, {})) + len(self.checks.get(LOG, {}))
        share = 0.5 if knowledge.defers and references < _LEAST_REFERENCES else settings.check_share
        return knowledge.is_rewarded and self.checked_steps < share * self.own_steps

    def _explore(
        self, knowledge: Knowledge, settings: GPDynaSettings, outputs: Array, legal: Mask
    ) -> Array:
        """Each segment, and each update, draws a new σ: wide ones search, narrow ones refine."""
        exploration, dithers = self.exploration, knowledge.deference is not None
        is_untrained = not dithers and not knowledge.explorer.policy.size
        if self.noise_drawn_at != knowledge.updated_at:
            self.noise_drawn_at = knowledge.updated_at
            exploration.restart()
        if not self.bounds:
            epsilon = 1.0 if is_untrained else settings.dither if dithers else settings.epsilon
            chosen = exploration.choose(outputs, legal, epsilon, in_runs=not dithers)
            return np.array([chosen], np.float64)
        if knowledge.deference:
            sigma = knowledge.deference.dither(self.bounds, settings, self.own_steps)
            outputs = self.bounds.clip(outputs)
        else:
            width = (
                settings.noise * knowledge.explorer.step_size / _NOISE_SPAN**exploration.narrowness
            )
            sigma = (_FIRST_NOISE if is_untrained else width) * self.bounds.unit
        return exploration.perturb(outputs, sigma, settings.noise_correlation)

    def observe(
        self,
        knowledge: Knowledge,
        reward: float,
        next_observation: Array,
        next_legal: Mask,
        terminated: bool,
        truncated: bool,
        applied: Array | None = None,
    ) -> None:
        assert self.pending is not None and self.segment_start is not None
        observation, legal, action = self.pending
        action, steps = action if applied is None else applied, self.buffer.added + 1
        limit = _SHORT_SEGMENT_STEPS if knowledge.deference else SEGMENT_STEPS
        is_last = terminated or truncated or steps - self.segment_start >= limit

        if self.extends_buffer:  # the sensors may have been read again since
            self.buffer.redirect_last(observation, legal)
        self.buffer.append(
            observation, legal, action, reward, next_observation, next_legal, terminated, is_last
        )
        self.pending, self.extends_buffer = None, True
        self.segment_return += reward
        if knowledge.deference and not self.controller_acted:
            self.cusum = knowledge.deference.next_cusum(self.cusum, reward)
        taken = self.bounds.clip(action) if self.bounds else one_hot(action, len(legal))[0]
        self.trail.add(observation, taken)

        if is_last and self.playing is not None:
            current = (BASELINE, LOG, *knowledge.guard.policies)
            self.checks = {name: each for name, each in self.checks.items() if name in current}
            self._add_checks(self.playing, {self.segment_start: self.segment_return}, _KEPT_CHECKS)
            self.checked_steps += steps - self.segment_start
        if terminated or truncated:
            self.start_episode()
        elif is_last:
            self._start_segment()

    def add_log(self, log: Transitions) -> None:
        """Its segments stand as checks of whatever controller made it."""
        first, offset, returns = 0, self.buffer.added, {}
        for row, step in enumerate(zip(*log, strict=True)):
            observation, legal, action, reward, reached, next_legal, ended, cut = step
            is_last = ended or cut or row + 1 - first >= _SHORT_SEGMENT_STEPS
            self.buffer.append(
                observation, legal, action, reward, reached, next_legal, ended, is_last
            )
            if is_last:
                returns[offset + first] = float(log.rewards[first : row + 1].sum())
                first = row + 1
        if returns:
            self._add_checks(LOG, returns, _KEPT_LOG_SEGMENTS)
        self.logged_steps += len(log.rewards)
        self._start_segment()
        self.extends_buffer = False
        if self.pending:  # its action begins the new segment
            self.segment_start = self.buffer.added

    def _add_checks(self, name: int, returns: dict[int, float], keep: int) -> None:
        """`checks` is replaced and never changed, as an update may be reading it."""
        every = self.checks.get(name, {}) | returns
        self.checks = self.checks | {name: dict([*every.items()][-keep:])}
