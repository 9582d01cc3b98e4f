"""Improves and prunes a known task's policy in its model, with no real steps."""

from dataclasses import replace

import numpy as np

from klrl import _core
from klrl.agents.experience import Experience
from klrl.kernels import Kernel, kernel_from_state
from klrl.lifelong.models.library import ModelLibrary
from klrl.lifelong.models.task_agent import TaskDyna, best_start, dreamed
from klrl.parts.data_pruning import prune_on_rows
from klrl.parts.functions import even_sample
from klrl.parts.paired_test import paired_lead
from klrl.parts.task_names import TaskName

_JUDGED_STARTS, _ROUNDS = 40, 3
# A model is not trusted if it scores the task's policy this fraction below its recorded return,
# unless every output's error is within _CLOSE_FIT·`trusted_error`.
_DISAGREEMENT, _CLOSE_FIT = 0.3, 0.25
_POLICY_SIZES, _PRUNING_STATES, _PRUNING_NOISE = (50, 100, 200), 3000, 0.1


def rehearsed(library: ModelLibrary, name: TaskName, kernel: Kernel, seed: int) -> ModelLibrary:
    """Trains the task in simulation alone. Only a clearly better policy replaces its own."""
    settings, task, rng = library.settings, library.tasks[name], np.random.default_rng(seed)
    latest = max(each.rehearsed_at for each in library.tasks.values())
    library = library.with_changed(name, rehearsed_at=latest + 1)
    recognition = library.recognise(task.steps)
    dreamer, error = recognition.dreamer, recognition.error
    starts = library.starts(_JUDGED_STARTS, rng)
    before = dreamer.returns([task.policy], starts)[0]
    score = float(before.mean())
    # A model that misjudges the present policy would mend faults that are only its own. But where
    # it fits every output closely, it was the task's agent that misjudged.
    disagrees = score < task.score - _DISAGREEMENT * abs(task.score)
    is_credible = not disagrees or recognition.errors.max() <= _CLOSE_FIT * settings.trusted_error
    if error > settings.trusted_error or not is_credible or not settings.dreamed_steps:
        return library
    learner = TaskDyna(library, task, kernel, seed)
    # With memory=0 the learner adds no taps to those of the library.
    learner.settings = replace(learner.settings, memory=0, bonus=0)
    state = best_start(learner.state, library, recognition, rng)
    buffer = dreamed(state, library, dreamer, settings.dreamed_steps, rng)
    experience = Experience(buffer, buffer.size, {}, None, 0, 0, buffer.size)
    policy = learner.compute_update(state, experience, _ROUNDS)[0].policy

    after, margin = dreamer.returns([policy], starts)[0], settings.rehearsal_gain * abs(score)
    if not (lead := paired_lead(after, before)).is_ahead(margin=margin):
        return library
    # The policy may only exploit the model that it was trained in. It must therefore lead in a
    # second model too, and in both by more than the two models disagree about its return.
    second = library.resampled(name, rng).recognise(task.steps).dreamer
    old, new = second.returns([task.policy, policy], starts)
    margin = max(margin, abs(new.mean() - after.mean()))
    if not (lead.is_ahead(margin=margin) and paired_lead(new, old).is_ahead(margin=margin)):
        return library
    return pruned(library.with_changed(name, policy=policy, score=float(after.mean())), name, rng)


def pruned(library: ModelLibrary, name: TaskName, rng: np.random.Generator) -> ModelLibrary:
    """KOMP prunes the task's policy as far as each of its returns in the task's model allows.

    A fragile policy's mean return may stay the same by chance, while its episodes do not.
    """
    settings, task = library.settings, library.tasks[name]
    policy, recognition = task.policy, library.recognise(task.steps)
    if recognition.error > settings.trusted_error or policy.size <= _POLICY_SIZES[0]:
        return library
    dreamer, starts = recognition.dreamer, library.starts(_JUDGED_STARTS, rng)
    noise, seed = np.full(len(starts), _PRUNING_NOISE), rng.integers(2**63)
    whole = dreamer.run(policy, starts, noise, np.random.default_rng(seed))
    visits = whole.states[even_sample(len(whole.states), _PRUNING_STATES)]
    states = np.vstack([visits, task.steps.states])
    kernel, rows = kernel_from_state(policy.kernel.state()), policy.scaler(states)
    tolerance = settings.pruning_loss * abs(whole.returns.mean())
    for size in _POLICY_SIZES:
        points, weights, _ = prune_on_rows(
            kernel, policy.points, policy.coefficients, rows, 0, size
        )
        small = _core.KernelFunction(policy.kernel, policy.scaler, points, weights, policy.offset)
        returns = dreamer.run(small, starts, noise, np.random.default_rng(seed)).returns
        if np.abs(returns - whole.returns).mean() <= tolerance:
            return library.with_changed(name, policy=small)
    return library
