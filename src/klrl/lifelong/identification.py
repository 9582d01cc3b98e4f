"""Finds the earlier tasks whose models best predict a new task's first transitions."""

import math
from dataclasses import dataclass

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.kernels import RBF, Linear
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import fit_function
from klrl.parts.scaling import spreads
from klrl.parts.task_names import TaskName

_MODEL_POINTS = 96
_NEIGHBOURS = 4  # A new task starts from a mixture of this many earlier tasks' policies.


@dataclass(frozen=True)
class Neighbour:
    """An earlier task, with its actions mirrored about their centre if `sign` is −1."""

    task: TaskName
    sign: int
    share: float  # The weight of its policy in the mixture.
    reward_shift: float  # The new task's reward minus this task's, for the same step.


class ScaleMismatch(ValueError):
    """A task's observations are in other units than the library's kernel."""


def fit_model(buffers: list[_core.Buffer], bounds: ActionBounds) -> _core.KernelFunction:
    """A model (x, a) → (x′ − x, r). Its linear term extrapolates to states not yet seen."""
    inputs, outcomes = _examples(buffers, bounds)
    scales = _core.ColumnScales(inputs)
    spread = spreads(scales)
    metric = np.divide(1, spread, np.zeros_like(spread), where=spread > 0)
    kernel = RBF(math.sqrt(len(spread))) + Linear()
    scaler = _core.Scaler(scales.centre, metric[None])
    return fit_function(kernel, scaler, inputs, outcomes, _MODEL_POINTS)


def identify(
    models: dict[TaskName, _core.KernelFunction], probe: _core.Buffer, bounds: ActionBounds
) -> list[Neighbour]:
    """The tasks that best predict the probe, best first, with shares ∝ (squared error)⁻².

    A task's actions are mirrored if that halves its error, because a negated code is also a policy
    of the library. A constant offset in the rewards changes no policy, so it is not an error.
    """
    inputs, outcomes = _examples([probe], bounds)
    mirrored = inputs.copy()
    mirrored[:, -len(bounds.centre) :] = 2 * bounds.centre - inputs[:, -len(bounds.centre) :]
    variants = [inputs, mirrored]
    squared_errors = np.empty((len(models), len(variants), outcomes.shape[1]))
    shifts = []  # Each model's mean error in the reward, with shape (variants,).
    for i, model in enumerate(models.values()):
        errors = np.array([outcomes - model(variant) for variant in variants])
        shifts.append(errors[:, :, -1].mean(axis=1))
        errors[:, :, -1] -= shifts[-1][:, None]
        squared_errors[i] = np.square(errors).mean(axis=1)
        # A shift counts only if the model then explains 3/4 of the rewards' variance, and if it
        # exceeds the remaining error. A smaller one is more likely to be the model's own bias.
        limit = np.minimum(outcomes[:, -1].var() / 4, shifts[-1] ** 2)
        shifts[-1] *= squared_errors[i, :, -1] <= limit
    # An outcome that was constant in the probe is measured against the best model's error.
    least = squared_errors.min(axis=(0, 1))
    scale = outcomes.var(axis=0) + least + 1e-12 * (outcomes**2).mean(axis=0)
    relative = np.divide(squared_errors, scale, np.zeros_like(squared_errors), where=scale > 0)
    losses = relative.mean(axis=2) + 1e-12  # (models, variants)
    is_mirrored = (2 * losses[:, -1] < losses[:, 0]).astype(int)
    losses = losses[np.arange(len(losses)), is_mirrored]
    nearest = np.argsort(losses, kind="stable")[:_NEIGHBOURS]
    weights, names = (losses.min() / losses[nearest]) ** 2, list(models)
    return [
        Neighbour(names[i], 1 - 2 * int(is_mirrored[i]), share, float(shifts[i][is_mirrored[i]]))
        for i, share in zip(nearest.tolist(), (weights / weights.sum()).tolist(), strict=True)
    ]


def require_known_scale(
    models: list[_core.KernelFunction], probe: _core.Buffer, limit: float
) -> None:
    """Refuse a probe whose observations spread `limit` times more, or less, than every task's.

    A short probe may hardly move some values, so its spread is too small only if all of theirs is.
    """
    scales = _core.ColumnScales(probe.observations)
    # A slow value, such as a tank's level, may move one way throughout a probe. It still counts.
    spread = np.where(scales.drifting, scales.deviation, spreads(scales))
    ratios = spread * np.array([model.scaler.metric[0, : len(spread)] for model in models])
    ratios = np.ma.masked_equal(ratios, 0)  # A value that was constant has no scale.
    if ratios.count() == 0:
        return
    least, greatest = ratios.min(axis=0), ratios.max(axis=0)
    if least.max() > limit:
        cause = f"observed value {least.argmax()} spreads {least.max():.3g} times wider"
    elif greatest.max() < 1 / limit:
        cause = f"observations spread {1 / greatest.max():.3g} times less"
    else:
        return
    raise ScaleMismatch(
        f"env's {cause} than in any task of the library, whose kernel cannot learn from that; "
        "use the same units, or another library, or raise scale_limit"
    )


def _examples(buffers: list[_core.Buffer], bounds: ActionBounds) -> tuple[Array, Array]:
    """Inputs (x, a) and outcomes (x′ − x, r), without the rows that hold an outlier."""
    parts = []
    for buffer in buffers:
        observations = buffer.observations
        states, reached = observations[buffer.states], observations[buffer.next_states]
        parts.append(
            np.column_stack([states, bounds.clip(buffer.actions), reached - states, buffer.rewards])
        )
    rows = np.vstack(parts)
    scales = _core.ColumnScales(rows)
    is_usual = ((scales.low <= rows) & (rows <= scales.high)).all(axis=1)
    inputs, outcomes = np.hsplit(rows[is_usual] if is_usual.any() else rows, [-states.shape[1] - 1])
    return np.ascontiguousarray(inputs), np.ascontiguousarray(outcomes)
