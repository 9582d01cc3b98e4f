"""GPDyna on one task of a library, whose dreamed episodes stand in for the first real ones."""

from dataclasses import replace

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._seeds import Stream, derive_seed
from klrl.agents.dyna.guard import Guard
from klrl.agents.dyna.learner import Dyna
from klrl.agents.dyna.state import LearnerState
from klrl.agents.learner import Diagnostics
from klrl.kernels import Kernel
from klrl.lifelong.models.dreams import Dreamer
from klrl.lifelong.models.library import ModelLibrary, Recognition
from klrl.lifelong.models.task import ModelledTask, Steps
from klrl.models.replay import Replay

_NEIGHBOURS = 16  # The policies of this many similar tasks are tried in a new task's model.
_MAX_MODEL_ERROR = 0.6  # Above this standardised error, a new task is learned from scratch.
_TRIAL_STARTS, _JUDGED_STARTS = 12, 30
_VETO = 0.03  # of its return, by which a new champion may trail the last in the library's model
_SHORTEST_DREAM = 25  # steps
_NOISE_RANGE = 0.05, 0.8  # of dreamed episodes, in halves of the actions' range
_EARLY_UPDATES = 1, 2, 4, 8  # in probes; the first ones do two rounds each


class TaskDyna(Dyna, saved_as="TaskDyna"):
    """Each update codes the real steps, dreams in that model, and then goes on as `Dyna` does."""

    # The lifelong learner lends these while it trains the task.
    library: ModelLibrary
    known: ModelledTask | None = None  # from an earlier turn

    def __init__(
        self, library: ModelLibrary, known: ModelledTask | None, kernel: Kernel, seed: int
    ) -> None:
        actions = library.interface.actions
        super().__init__(library.memory.observed, actions, kernel, library.settings.agent, seed)
        self.library, self.known = library, known
        self.next_update = library.settings.probe_steps
        extra = library.memory.size - self.state.memory.size
        self.state = self.state.remembering(library.memory) if extra else self.state
        # The first updates have too few real steps for a search for more memory.
        self.state = replace(self.state, searched_at=self.settings.first_update)
        if known:
            self.state = _starting_from(self.state, known.policy)

    def update(self) -> Diagnostics:
        library, experience, state = self.library, self.experience(), self.state
        settings, steps = library.settings, experience.steps
        # The library cannot dream of what needs a longer memory than its own.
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
        # While nearly all its steps are dreams, the agent's model knows no better than they do.
        is_vetted = error <= settings.trusted_error or steps <= self._early_updates[-1]
        if is_vetted and state.memory.size == library.memory.size:
            starts = library.starts(_JUDGED_STARTS, rng)
            guard = _vetted(state.guard, start.guard, dreamer, starts)
            state = replace(state, guard=guard)
        self.adopt(state)
        return diagnostics | {"library_error": error}

    def adopt(self, state: LearnerState) -> None:
        """Updates come early at first, and then on the usual round numbers."""
        super().adopt(state)
        steps, first = state.updated_at, self.settings.first_update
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
    """Goes on from its code's policy or a neighbour's, if that beats its own in the model."""
    dreamer, code, resemblance, _ = recognition
    is_coded = library.settings.start == "code"
    neighbours = list(resemblance)[: _NEIGHBOURS if is_coded else 1]
    policies = [library.tasks[name].policy for name in neighbours]
    if is_coded and len(code):
        policies.append(library.coded_policy(code, policies[0]))
    if state.guard.policy.size:
        policies.insert(0, state.guard.policy)
    best = policies[dreamer.mean_returns(policies, library.starts(_TRIAL_STARTS, rng)).argmax()]
    return state if best is state.guard.policy else _starting_from(state, best)


def dreamed(
    state: LearnerState,
    library: ModelLibrary,
    dreamer: Dreamer,
    steps: int,
    rng: np.random.Generator,
) -> _core.Buffer:
    """About `steps` steps of the champion, each episode with noise of its own width.

    Most episodes are cut short, as many starts teach more than a long stay at one goal.
    """
    actions = dreamer.actions
    buffer = _core.Buffer(library.memory.observed, actions.count, len(actions.low), 2**62)
    span = dreamer.horizon, min(_SHORTEST_DREAM, dreamer.horizon)
    count = int(np.ceil(steps / np.geomspace(*span).mean()))
    limits = np.geomspace(*span, count).round().astype(np.intp)
    while buffer.size < steps:
        noise = rng.permutation(np.geomspace(*_NOISE_RANGE[::-1], count))
        dreams = dreamer.run(state.guard.policy, library.starts(count, rng), noise, rng)
        dreams.cut(limits).add_to(buffer, actions.count)
    return buffer


def _vetted(guard: Guard, earlier: Guard, dreamer: Dreamer, starts: Array) -> Guard:
    """A policy can exploit the agent's own model where the dreams never went. The library's has
    been there in other tasks, so it may keep the earlier champion.
    """
    if guard.champion == earlier.champion:
        return guard
    new, old = dreamer.mean_returns([guard.policy, earlier.policy], starts).tolist()
    if new >= old - _VETO * abs(old):
        return guard
    policies = dict(sorted((guard.policies | {earlier.champion: earlier.policy}).items()))
    return replace(guard, policies=policies, champion=earlier.champion, score=old)


def _starting_from(state: LearnerState, policy: _core.KernelFunction) -> LearnerState:
    """Both plans take the policy, and so does the guard, beside those that it has."""
    guard = state.guard
    plan = replace(state.explorer, policy=policy, mean_policy=policy)
    name = max(guard.policies) + 1
    guard = replace(guard, policies=guard.policies | {name: policy}, champion=name)
    return replace(state, explorer=plan, refined=plan, guard=guard)
