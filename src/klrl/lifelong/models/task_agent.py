"""GPDyna on one task of a library, with simulated episodes in place of the first real ones."""

from dataclasses import replace

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._seeds import Stream, derive_seed
from klrl.agents.dyna.candidates import Candidates
from klrl.agents.dyna.learner import Dyna
from klrl.agents.dyna.state import LearnerState
from klrl.agents.learner import Diagnostics
from klrl.kernels import Kernel
from klrl.lifelong.models.dreams import Dreamer
from klrl.lifelong.models.library import ModelLibrary, Recognition
from klrl.lifelong.models.task import ModelledTask, Steps
from klrl.models.replay import Replay
from klrl.parts.paired_test import paired_lead

_NEIGHBOURS = 16  # The policies of this many similar tasks are tried in a new task's model.
_MAX_MODEL_ERROR = 0.6  # Above this standardised error, a new task is learned from scratch.
_TRIAL_STARTS, _JUDGED_STARTS = 12, 30
# In the library's model, a new champion may trail the last one by this fraction of its return.
_VETO_MARGIN = 0.03
_MIN_DREAM_STEPS = 25
# Simulated episodes explore with σ between these fractions of half the action range.
_NOISE_RANGE = 0.05, 0.8
# The first updates come at these multiples of `probe_steps`. All but the last run two rounds.
_EARLY_UPDATES = 1, 2, 4, 8


class TaskDyna(Dyna, saved_as="TaskDyna"):
    """Each update fits a library model to the real steps, and simulates episodes in that model.

    It then updates as `Dyna` does, on the simulated and the real steps together.
    """

    # The lifelong learner sets these while it trains the task.
    library: ModelLibrary
    known: ModelledTask | None = None  # It is set if the task has been trained before.

    def __init__(
        self, library: ModelLibrary, known: ModelledTask | None, kernel: Kernel, seed: int
    ) -> None:
        actions, settings = library.interface.actions, library.settings.agent
        settings = settings.without_early_updates()  # It has its own.
        super().__init__(library.memory.observed, actions, kernel, settings, seed)
        self.library, self.known = library, known
        self.next_update = library.settings.probe_steps
        extra = library.memory.size - self.state.memory.size
        self.state = self.state.remembering(library.memory) if extra else self.state
        # The first updates have too few real steps for a search for more memory.
        self.state = replace(self.state, searched_at=self.settings.update_gap)
        if known:
            self.state = _starting_from(self.state, known.policy)

    def update(self) -> Diagnostics:
        library, experience, state = self.library, self.experience(), self.state
        settings, steps = library.settings, experience.steps
        # The library cannot simulate a task that needs a longer memory than its own.
        if steps >= settings.dreamed_steps or state.memory.size > library.memory.size:
            return super().update()
        recognition = self.recognition()
        dreamer, error = recognition.dreamer, recognition.error
        if error > _MAX_MODEL_ERROR and not self.known:
            return super().update() | {"library_error": error}

        rng = np.random.default_rng(derive_seed(self.seed, Stream.DREAMS, steps))
        start = best_start(state, library, recognition, rng)
        buffer = dreamed(start, library, dreamer, settings.dreamed_steps - steps, rng)
        buffer.extend(experience.buffer, 0, experience.buffer.size)
        rounds = 2 if steps <= self._early_updates[-2] else 1
        state, diagnostics = self.compute_update(start, experience._replace(buffer=buffer), rounds)
        # While nearly all steps are simulated, the agent's model is no better than the library's.
        is_vetted = error <= settings.trusted_error or steps <= self._early_updates[-1]
        if is_vetted and state.memory.size == library.memory.size:
            starts = library.starts(_JUDGED_STARTS, rng)
            candidates = _vetted(state.candidates, start.candidates, dreamer, starts)
            state = replace(state, candidates=candidates)
        self.adopt(state)
        return diagnostics | {"library_error": error}

    def adopt(self, state: LearnerState) -> None:
        """Updates come early at first, and then on the usual round numbers."""
        super().adopt(state)
        steps, first = state.updated_at, self.settings.update_gap
        early = self._early_updates
        usual = max(self.next_update // first * first, (early[-1] // first + 2) * first)
        self.next_update = next((each for each in early if each > steps), usual)

    @property
    def _early_updates(self) -> list[int]:
        return [n * self.library.settings.probe_steps for n in _EARLY_UPDATES]

    def recognition(self) -> Recognition:
        steps = Steps.of(Replay.of(self.buffer, self.bounds), self.library.memory)
        return self.library.recognise(self.known.steps.then(steps) if self.known else steps)


def best_start(
    state: LearnerState,
    library: ModelLibrary,
    recognition: Recognition,
    rng: np.random.Generator,
) -> LearnerState:
    """Switches to the coded policy or a neighbour's, if that does better in the library's model."""
    dreamer, code, resemblance, _ = recognition
    is_coded = library.settings.start == "code"
    neighbours = list(resemblance)[: _NEIGHBOURS if is_coded else 1]
    policies = [library.tasks[name].policy for name in neighbours]
    if is_coded and len(code):
        policies.append(library.coded_policy(code, policies[0]))
    if state.policy.size:
        policies.insert(0, state.policy)
    returns = dreamer.returns(policies, library.starts(_TRIAL_STARTS, rng))
    best = policies[returns.mean(axis=1).argmax()]
    return state if best is state.policy else _starting_from(state, best)


def dreamed(
    state: LearnerState,
    library: ModelLibrary,
    dreamer: Dreamer,
    steps: int,
    rng: np.random.Generator,
) -> _core.Buffer:
    """Simulates about `steps` steps of the champion, with a different σ in each episode.

    Most episodes are cut short, as many starts teach more than a long stay at one goal.
    """
    actions = dreamer.actions
    buffer = _core.Buffer(library.memory.observed, actions.count, len(actions.low), 2**62)
    span = dreamer.horizon, min(_MIN_DREAM_STEPS, dreamer.horizon)
    count = int(np.ceil(steps / np.geomspace(*span).mean()))
    limits = np.geomspace(*span, count).round().astype(np.intp)
    while buffer.size < steps:
        noise = rng.permutation(np.geomspace(*_NOISE_RANGE[::-1], count))
        dreams = dreamer.run(state.policy, library.starts(count, rng), noise, rng)
        dreams.cut(limits).add_to(buffer, actions.count)
    return buffer


def _starting_from(state: LearnerState, policy: _core.KernelFunction) -> LearnerState:
    """Both plans start from `policy`, and it becomes the champion."""
    plan = replace(state.explorer, policy=policy, mean_policy=policy)
    candidates = state.candidates.with_champion(policy)
    return replace(state, explorer=plan, refined=plan, candidates=candidates)


def _vetted(new: Candidates, old: Candidates, dreamer: Dreamer, starts: Array) -> Candidates:
    """Restores the old champion if the new one is clearly worse in the library's model.

    A policy can exploit the agent's own model in states that the simulated episodes never reached.
    The library's model has seen those states in other tasks.
    """
    if new.champion == old.champion:
        return new
    after, before = dreamer.returns([new.policy, old.policy], starts)
    if paired_lead(after, before).is_behind(margin=_VETO_MARGIN * abs(before.mean())):
        return replace(new.with_champion(old.policy, old.champion), score=float(before.mean()))
    return new
