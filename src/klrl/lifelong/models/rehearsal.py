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
from klrl.parts.task_names import TaskName

_JUDGED_STARTS, _ROUNDS = 40, 3
_DISAGREEMENT = 0.3  # of the return that was expected
_CLOSE_FIT = 0.25  # of `trusted_error`
_POLICY_SIZES, _PRUNING_STATES, _PRUNING_NOISE = (50, 100, 200), 3000, 0.1


def rehearsed(library: ModelLibrary, name: TaskName, kernel: Kernel, seed: int) -> ModelLibrary:
    """Trains the task in dreams alone. Only a clearly better policy replaces its own."""
    settings, task, rng = library.settings, library.tasks[name], np.random.default_rng(seed)
    latest = max(each.rehearsed_at for each in library.tasks.values())
    library = library.with_changed(name, rehearsed_at=latest + 1)
    recognition = library.recognise(task.steps)
    dreamer, error = recognition.dreamer, recognition.error
    starts = library.starts(_JUDGED_STARTS, rng)
    before = dreamer.mean_return(task.policy, starts)
    # A model that misjudges the present policy would mend faults that are only its own. But where
    # it fits every output closely, it was the task's agent that misjudged.
    disagrees = before < task.score - _DISAGREEMENT * abs(task.score)
    is_credible = not disagrees or recognition.errors.max() <= _CLOSE_FIT * settings.trusted_error
    if error > settings.trusted_error or not is_credible or not settings.dreamed_steps:
        return library
    learner = TaskDyna(library, task, kernel, seed)
    learner.settings = replace(learner.settings, memory=0, bonus=0)  # it keeps the library's memory
    state = best_start(learner.state, library, recognition, rng)
    buffer = dreamed(state, library, dreamer, settings.dreamed_steps, rng)
    experience = Experience(buffer, buffer.size, {}, None, 0, 0, buffer.size)
    policy = learner.compute_update(state, experience, _ROUNDS)[0].guard.policy

    after, least_gain = dreamer.mean_return(policy, starts), settings.rehearsal_gain * abs(before)
    if after - before <= least_gain:
        return library
    # The policy may only exploit the model that it was trained in, so a second one must agree.
    second = library.resampled(name, rng).recognise(task.steps).dreamer
    old, new = second.mean_returns([task.policy, policy], starts)
    if min(after - before, new - old) <= max(least_gain, abs(new - after)):
        return library
    return pruned(library.with_changed(name, policy=policy, score=after), name, rng)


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
