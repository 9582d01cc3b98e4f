"""One presentation of a task to the library: lines 4 to 9 of the paper's Table 1."""

import numpy as np

from klrl import _core
from klrl.lifelong.settings import LifelongPGSettings
from klrl.lifelong.task import Task

_NOVELTY = 1e-4  # the unexplained share of k(x, x) that admits a point to the pool
_HEADROOM = 64  # points the pool may gain beyond its budget before it is pruned
_REFIT_ROUNDS, _REFIT_ITERATIONS = 2, 15  # of coding, and of conjugate gradients after each


def empty_library(first: Task, settings: LifelongPGSettings) -> _core.SkillLibrary:
    """It has the first task's kernel, and the size of that task's actions as its unit."""
    summary = first.summary
    mean_square = (summary.weights[:, None] * summary.actions**2).sum(axis=0) + first.noise**2
    return _core.SkillLibrary(
        summary.dictionary.kernel,
        summary.states.shape[1],
        np.sqrt(np.where(mean_square > 0, mean_square, 1.0)),
        settings.n_atoms,
        settings.sparsity,
        settings.regularization,
        settings.ridge,
    )


def present(
    before: _core.SkillLibrary,
    task: Task,
    others: list[Task],
    settings: LifelongPGSettings,
    seed: int,
    *,
    new: bool,
) -> _core.SkillLibrary:
    """The library after `task`, which may be `new` to it. `before` is left as it was."""
    library = before.copy()
    library.grow(task.summary, _NOVELTY, settings.max_size + _HEADROOM)
    if settings.init == "tasks":
        if new:
            library.seed_atom(task.summary)
    elif new and (settings.update == "frozen" or before.size == 0):
        library.randomise(before.size, seed)

    if settings.update == "sgd":
        library.sgd_step(task.summary, 1.0)  # it turns unstable at 2
    elif settings.update == "closed-form":
        order = np.random.default_rng(seed).permutation(len(others))
        rehearsed = [task, *(others[index] for index in order[: settings.refit_tasks - 1])]
        library.refit([each.summary for each in rehearsed], _REFIT_ROUNDS, _REFIT_ITERATIONS)
    library.prune(settings.pool_tolerance, settings.max_size)
    return library
