"""The tasks' models: one code gives both the dynamics and the reward."""

from dataclasses import dataclass

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.lifelong.models.features import pooled_metric
from klrl.lifelong.models.regression import JointRegression, SharedFunction
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import Steps

_NEW_ATOM_CODE = 0.3  # A new task has this code on an extra atom of its own.


@dataclass(frozen=True)
class Atoms(Stateful, saved_as="ModelAtoms"):
    """Each atom is as large as makes the known tasks' codes along it have a deviation of 1."""

    _saved = entries("functions", "deviations")

    functions: list[SharedFunction]  # The dynamics come first, and then the reward.
    deviations: Array  # They turn a code into the weights of the functions' atoms.

    def evidence(self, steps: Steps) -> Array:
        """What `coding` reads: steps × outputs × (1 + K)."""
        parts = zip(self.functions, steps.rows, strict=True)
        explained: Array = np.hstack([function.explained(rows) for function, rows in parts])
        explained[..., 1:] *= self.deviations
        return explained


def fit_atoms(
    earlier: Atoms | None,
    tasks: list[Steps],
    codes: Array,
    settings: LifelongDynaSettings,
    rng: np.random.Generator,
) -> Atoms:
    """Fit the tasks' steps, given their weights on the `earlier` atoms. The last task is new."""
    # The new task gets an extra atom, because it may differ from all the others in a new way.
    wider = np.column_stack([codes, _NEW_ATOM_CODE * (np.arange(len(tasks)) == len(tasks) - 1)])
    regressions = []
    for part, rows in enumerate(zip(*(steps.rows for steps in tasks), strict=True)):
        weights = [np.ones(len(x)) for x, _ in rows]
        if earlier and part == 0:  # A rare reward is not an outlier.
            weights = [*map(earlier.functions[part].step_weights, codes, rows)]
        metric = pooled_metric(rows, wider, settings.agent, rng)
        regressions.append(JointRegression(rows, weights, wider, metric, settings.max_size, rng))

    # The principal directions of the tasks' models become the codes. Each is as large as its
    # direction is, so weak atoms are held nearer 0.
    products = sum(each.products for each in regressions)
    values, vectors = np.linalg.eigh(products / sum(len(each.units) for each in regressions))
    kept = np.argsort(-values)[: min(settings.n_atoms, len(tasks) - 1)]
    codes = vectors[:, kept] * np.sqrt(values[kept].clip(min=1e-12))
    return Atoms([each.fit(codes) for each in regressions], codes.std(axis=0))
