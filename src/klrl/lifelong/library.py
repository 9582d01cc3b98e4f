"""One presentation of a task to the library: lines 4 to 9 of the paper's Table 1."""

import numpy as np

from klrl import _core
from klrl._checks import as_choice, as_count, as_real
from klrl._state import Stateful, entries
from klrl.lifelong.task import Task

MAX_ATOMS = 1000
RIDGE = 1e-5  # ρ: holds a policy in place where its task's states were few

_NOVELTY = 1e-4
_HEADROOM = 64  # points the pool may gain beyond its budget before it is pruned
_REFIT_TASKS = 32  # bounds the time per task however long the stream is
_REFIT_ROUNDS = 2
_REFIT_ITERATIONS = 15
_SGD_STEP = 1.0  # of the 2 at which SGD turns unstable


class LibraryRule(Stateful, saved_as="LibraryRule"):
    """How a library starts, learns and is pruned. `LifelongPG` documents the settings."""

    _saved = entries(
        "n_atoms",
        "update",
        "init",
        "sparsity",
        "regularization",
        "max_size",
        "pool_tolerance",
        "residual_tolerance",
    )

    def __init__(
        self,
        *,
        n_atoms: int,
        update: str,
        init: str,
        sparsity: float,
        regularization: float,
        max_size: int,
        pool_tolerance: float,
        residual_tolerance: float | None,
    ) -> None:
        self.n_atoms = as_count(n_atoms, "n_atoms", maximum=MAX_ATOMS)
        self.update = as_choice(update, "update", ("closed-form", "sgd", "frozen"))
        self.init = as_choice(init, "init", ("tasks", "random"))
        self.sparsity = as_real(sparsity, "sparsity", minimum=0)
        self.regularization = as_real(regularization, "regularization", positive=True)
        self.max_size = as_count(max_size, "max_size", maximum=10_000)
        self.pool_tolerance = as_real(pool_tolerance, "pool_tolerance", minimum=0, maximum=1)
        self.residual_tolerance = (
            None
            if residual_tolerance is None
            else as_real(residual_tolerance, "residual_tolerance", positive=True)
        )

    def start(self, first: Task) -> _core.SkillLibrary:
        """An empty library. The size of the first task's actions becomes its unit."""
        summary = first.summary
        mean_square = (summary.weights[:, None] * summary.actions**2).sum(axis=0) + first.noise**2
        return _core.SkillLibrary(
            summary.policy.dictionary.kernel,
            summary.states.shape[1],
            np.sqrt(np.where(mean_square > 0, mean_square, 1.0)),
            self.n_atoms,
            self.sparsity,
            self.regularization,
            RIDGE,
        )

    def present(
        self, before: _core.SkillLibrary, task: Task, others: list[Task], seed: int, *, new: bool
    ) -> _core.SkillLibrary:
        """The library after `task`, which may be `new` to it. `before` is left as it was."""
        library = before.copy()
        library.grow(task.summary, _NOVELTY, self.max_size + _HEADROOM)
        if self.init == "tasks":
            if new:
                library.seed_atom(task.summary)
        elif new and (self.update == "frozen" or before.size == 0):
            library.randomise(before.size, seed)

        if self.update == "sgd":
            library.sgd_step(task.summary, _SGD_STEP)
        elif self.update == "closed-form":
            order = np.random.default_rng(seed).permutation(len(others))
            rehearsed = [task, *(others[index] for index in order[: _REFIT_TASKS - 1])]
            library.refit([each.summary for each in rehearsed], _REFIT_ROUNDS, _REFIT_ITERATIONS)
        library.prune(self.pool_tolerance, self.max_size)
        return library
