"""GPDyna on one task of a library. Its model is the coded one, and its own GPs fit the residual."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from klrl._checks import Array
from klrl._state import entries
from klrl.agents.dyna.agent import GPDyna
from klrl.agents.dyna.candidates import imagined_score
from klrl.agents.dyna.learner import Dyna
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.state import LearnerState
from klrl.agents.dyna.world import World
from klrl.agents.experience import Experience
from klrl.agents.learner import Diagnostics
from klrl.agents.recorder import Outcome
from klrl.envs.adapter import Env
from klrl.kernels import Kernel
from klrl.lifelong.models.coding import Code, fit_code, latest_change
from klrl.lifelong.models.library import ModelLibrary
from klrl.lifelong.models.task import ModelledTask, Steps
from klrl.lifelong.models.tracker import Tracker
from klrl.models.dynamics import Model
from klrl.models.memory import TapMemory
from klrl.models.periods import shortest
from klrl.models.replay import Replay
from klrl.parts.task_names import TaskName

_MAX_ERROR = 3.0  # Above this standardised error of the coded model, a task is learned without it.
# Updates come this many steps after the task begins or changes, and then at the usual gaps.
_EARLY_UPDATES = 20, 50, 100, 200, 500
_NEIGHBOURS = 16  # The policies of this many similar tasks are tried in the task's model,
_NEW_STEPS = 250  # while it has at most this many steps.


class TaskDyna(Dyna, saved_as="TaskDyna"):
    """The code is refitted at every step, and the planner acts in the model that it gives.

    Until the first update, the planner has the policy and the values of the nearest stored task.
    """

    _saved = entries("library", "name", "tracker")

    def __init__(
        self,
        library: ModelLibrary,
        name: TaskName | None,
        kernel: Kernel,
        settings: GPDynaSettings,
        seed: int,
    ) -> None:
        super().__init__(library.memory.observed, library.interface.actions, kernel, settings, seed)
        self.library, self.name = library, name
        self.tracker: Tracker | None = None  # It is made from the replay when it is needed.
        self.next_update = settings.first_update or _EARLY_UPDATES[0]
        # The first updates have too few steps for a search for more memory.
        state = replace(self._untrained(library.memory), searched_at=settings.update_gap)
        self.state = self._starting_from(state, self.known) if self.known else state

    @property
    def known(self) -> ModelledTask | None:
        """What the library holds of this task, if it has been trained before."""
        return None if self.name is None else self.library.tasks.get(self.name)

    @property
    def _is_alone(self) -> bool:
        """Whether the last update found the task to be unlike the library's."""
        return bool(self.state.model and not self.state.model.change.prior)

    # At each step.

    def _acting(self) -> tuple[LearnerState, GPDynaSettings]:
        if self._is_alone:
            return super()._acting()
        state, tracker, library = self.state, self._tracker(), self.library
        if not (state.model and tracker.is_settled):
            model = library.model(tracker.code, state.memory, self.collector.exploration.rng)
            if state.model:
                model = state.model.with_priors(model)
            else:
                state = self._starting_from(state, self.known or self._nearest(tracker.code)[0])
            state = replace(state, model=model)
        is_first = self.recorder.segment_steps == self.recorder.own_steps
        return state, self._exploring(self.settings, 0 if is_first else tracker.code.error)

    def _exploring(self, settings: GPDynaSettings, error: float) -> GPDynaSettings:
        """It explores only as far as the coded model is wrong."""
        share = min(error / self.library.settings.trusted_error, 1)
        names = "noise", "epsilon", "bonus"
        return replace(settings, **{name: share * getattr(settings, name) for name in names})

    @property
    def _is_warming_up(self) -> bool:
        return self._is_alone and super()._is_warming_up

    def observe(self, outcome: Outcome) -> None:
        tracker, evidence = self._tracker(), self.library.evidence(self._step_to(outcome))
        super().observe(outcome)
        if tracker.add(evidence[:0] if outcome.terminated else evidence):
            self.next_update = 0

    def _step_to(self, outcome: Outcome) -> Steps:
        recorder, memory = self.recorder, self.library.memory
        assert recorder.pending
        observation, legal, chosen = recorder.pending
        state = recorder.trail.state_at(self.state.memory, observation)
        action = recorder.as_applied(chosen if outcome.applied is None else outcome.applied, legal)
        change = shortest((outcome.observation - observation)[None], self.library.periods)[0]
        outputs = np.concatenate([change, [self.priced(outcome).reward, outcome.terminated]])
        return Steps(state[None, : memory.observed + memory.size], action[None], outputs[None])

    def _tracker(self) -> Tracker:
        """A log's steps or a supervisor's did not pass through it, so it is then made again."""
        if not self.tracker or self.tracker.steps != self.buffer.added:
            replay = self.replay(self.experience()) if self.buffer.size else None
            self.tracker = Tracker(self._evidence(replay), self.buffer.added)
        return self.tracker

    # At each update.

    @property
    def _early_updates(self) -> Sequence[int]:
        if self._is_alone or not super()._early_updates:
            return super()._early_updates
        return [(self.tracker.changed_at if self.tracker else 0) + n for n in _EARLY_UPDATES]

    def compute_update(
        self, state: LearnerState, experience: Experience
    ) -> tuple[LearnerState, Diagnostics]:
        """It learns only from the steps since the task last changed."""
        replay, buffer = self.replay(experience), experience.buffer
        code, steps = self._code(replay)
        ordinary = np.flatnonzero(~replay.terminated)
        if steps < len(ordinary):
            buffer = buffer.latest(len(replay) - int(ordinary[-steps]))
        state, diagnostics = super().compute_update(state, experience._replace(buffer=buffer))
        assert state.model
        # A few steps span a narrow range, and the memory must not clip the later ones to that.
        memory = state.memory.limited_to(state.model.state_range[:, : state.memory.observed])
        own = {"library_error": code.error, "steps_used": buffer.size}
        return replace(state, memory=memory), diagnostics | own

    def _fitted(
        self, earlier: Model | None, plain: Replay, memory: TapMemory, **options: Any
    ) -> tuple[Model, Replay]:
        code, prior, replay = self._code(plain)[0], None, plain.remembering(memory)
        if code.error <= _MAX_ERROR:
            prior, replay = self.library.model(code, memory), self.library.lend_to(replay, memory)
        if earlier and bool(earlier.change.prior) != bool(prior):
            earlier = None
        return Model.fit(earlier, replay, memory, self.bounds, prior=prior, **options), replay

    def _plan(
        self, state: LearnerState, world: World, experience: Experience, rng: np.random.Generator
    ) -> LearnerState:
        """While it has few steps, it goes on from a similar task's plan if that does better."""
        replay = world.replay
        if replay.borrowed:
            code, is_first = self._code(replay)[0], len(replay.segment_starts) == 1
            world = world._replace(
                settings=self._exploring(world.settings, 0 if is_first else code.error)
            )
            if len(replay) <= _NEW_STEPS or not state.policy.size:
                others = [self._starting_from(state, task) for task in self._nearest(code)]
                state = max(
                    [state, *others] if state.policy.size else others,
                    key=lambda each: imagined_score(each.policy, replay, world.simulator),
                )
        return super()._plan(state, world, experience, rng)

    # For both.

    def _evidence(self, replay: Replay | None) -> Array:
        """Of any stored steps of this task, and then of the replay's."""
        library, any_task = self.library, next(iter(self.library.tasks.values()))
        steps = self.known.steps if self.known else any_task.steps.at(slice(0))
        if replay:
            steps = steps.then(Steps.of(replay, library.memory, library.periods))
        return library.evidence(steps.ordinary)

    def _code(self, replay: Replay) -> tuple[Code, int]:
        """The code of the steps since the last change, and their number."""
        evidence = self._evidence(replay)
        evidence = evidence[latest_change(evidence) :]
        return fit_code(evidence), len(evidence)

    def _nearest(self, code: Code) -> list[ModelledTask]:
        return [self.library.tasks[name] for name in self.library.nearest(code)[:_NEIGHBOURS]]

    def _starting_from(self, state: LearnerState, task: ModelledTask) -> LearnerState:
        """Both plans start from the task's, and its policy becomes the champion."""
        plan = task.plan(self.settings.step_size / 2)
        if extra := state.memory.size - self.library.memory.size:
            plan = plan.widened(extra)
        candidates = state.candidates.with_champion(plan.policy)
        return replace(state, explorer=plan, refined=plan, candidates=candidates)


class TaskAgent(GPDyna):
    """A `GPDyna` that starts from a library. It is saved as one, and its learner holds that."""

    def __init__(
        self, env: Env, library: ModelLibrary, name: TaskName | None, **options: Any
    ) -> None:
        self._start = library, name
        super().__init__(env, **options)
        del self._start
        if name is not None and (known := library.tasks.get(name)):
            known.interface.require_match(env)
            self.num_timesteps, self.num_segments = known.num_timesteps, known.num_segments

    def _new_learner(self, kernel: Kernel, settings: GPDynaSettings) -> Dyna:
        return TaskDyna(*self._start, kernel, settings, self.seed)
