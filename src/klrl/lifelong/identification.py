"""Recognises a new task: which earlier tasks' models predict its first transitions."""

from dataclasses import dataclass

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.lifelong.skills import TaskName

_NEIGHBOURS = 4


@dataclass(frozen=True)
class Neighbour:
    """An earlier task, with its actions mirrored about their centre if `sign` is −1."""

    task: TaskName
    sign: int
    share: float


def identify(
    models: dict[TaskName, _core.DynamicsModel], probe: _core.Transitions, centre: Array
) -> list[Neighbour]:
    """The best predictors of the probe, best first, with shares ∝ (squared error)⁻² that sum to 1.

    A negated code is a policy of the library too, so each task also competes mirrored.
    """
    inputs, outcomes = {1: probe.inputs, -1: probe.inputs}, probe.outcomes
    inputs[-1][:, -len(centre) :] = 2 * centre - inputs[1][:, -len(centre) :]
    candidates: list[tuple[TaskName, int]] = [(task, sign) for task in models for sign in inputs]
    misses = np.array(
        [
            ((models[task].predict(inputs[sign]) - outcomes) ** 2).mean(0)
            for task, sign in candidates
        ]
    )
    # An outcome that was constant in the probe is measured against the best model's miss.
    unit = outcomes.var(axis=0) + misses.min(axis=0) + 1e-12 * (outcomes**2).mean(axis=0)
    errors = np.divide(misses, unit, np.zeros_like(misses), where=unit > 0).mean(axis=1) + 1e-12
    nearest = np.argsort(errors, kind="stable")[:_NEIGHBOURS]
    weights = (errors.min() / errors[nearest]) ** 2
    return [
        Neighbour(*candidates[index], share=float(share))
        for index, share in zip(map(int, nearest), weights / weights.sum(), strict=True)
    ]
