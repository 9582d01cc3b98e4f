"""Updates the atoms of a library of policies: lines 4 to 9 of the paper's Table 1."""

import numpy as np

from klrl import _core
from klrl.lifelong.settings import LifelongPGSettings
from klrl.lifelong.task import Task

_RIDGE = 1e-5  # This is ρ, which holds a policy in place where its task had few states.
_NOVELTY = 1e-4  # A point joins the pool if that leaves this share of its k(x, x) unexplained.
_EXTRA_POINTS = 64  # The pool may exceed `max_size` by this many points until it is pruned.
_REFIT_TASKS = 32  # An update uses at most this many tasks, so its cost is bounded.
_REFIT_ROUNDS, _CONJUGATE_GRADIENT_STEPS = 2, 15
_SGD_STEP = 1.0  # The update becomes unstable at 2.


def initial_atoms(first: Task, settings: LifelongPGSettings) -> _core.SkillLibrary:
    """Empty atoms with the first task's kernel. Its root mean square action is their unit."""
    summary = first.summary
    mean_square = (summary.weights[:, None] * summary.actions**2).sum(axis=0) + first.noise**2
    return _core.SkillLibrary(
        summary.dictionary.kernel,
        summary.states.shape[1],
        np.sqrt(np.where(mean_square > 0, mean_square, 1.0)),
        settings.n_atoms,
        settings.sparsity,
        settings.regularization,
        _RIDGE,
    )


def updated_atoms(
    before: _core.SkillLibrary,
    task: Task,
    others: list[Task],
    settings: LifelongPGSettings,
    seed: int,
    *,
    new: bool,
) -> _core.SkillLibrary:
    """A copy of `before` that is updated with `task`, which may be `new` to the library."""
    atoms = before.copy()
    atoms.grow(task.summary, _NOVELTY, settings.max_size + _EXTRA_POINTS)
    if settings.init == "tasks":
        if new:
            atoms.seed_atom(task.summary)
    elif new and (settings.update == "frozen" or before.size == 0):
        atoms.randomise(before.size, seed)

    if settings.update == "sgd":
        atoms.sgd_step(task.summary, _SGD_STEP)
    elif settings.update == "closed-form":
        order = np.random.default_rng(seed).permutation(len(others))
        sample = [task, *(others[index] for index in order[: _REFIT_TASKS - 1])]
        atoms.refit([each.summary for each in sample], _REFIT_ROUNDS, _CONJUGATE_GRADIENT_STEPS)
    atoms.prune(settings.pool_tolerance, settings.max_size)
    return atoms
