"""Fisher scoring in a trust region, which takes about ten steps where L-BFGS takes fifty."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array

_MAX_RADIUS = 2.0  # the most that a step moves one logarithm
_MIN_RADIUS = 1e-4
# Along a flat ridge, the climb ends once this many steps have gained this little.
_PATIENCE, _MIN_GAIN = 6, 0.01


class Point(NamedTuple):
    position: Array
    value: float
    gradient: Array
    curvature: Array
    """Stands in for minus the Hessian, and is positive semidefinite or nearly so."""


def ascend(
    evaluate: Callable[[Array], Point | None],
    start: Array,
    bounds: tuple[Array, Array],
    *,
    tolerance: float,
    max_steps: int,
) -> Point | None:
    """Climbs until a step promises less than `tolerance`. None if the start has no value."""
    point, radius = evaluate(start), _MAX_RADIUS
    values: list[float] = []
    while point is not None and len(values) < max_steps and radius > _MIN_RADIUS:
        values.append(point.value)
        if len(values) > _PATIENCE and values[-1] - values[-1 - _PATIENCE] < _MIN_GAIN:
            break
        step = _step(point, bounds, radius)
        slope = float((point.gradient * step).sum())
        if slope < 2 * tolerance:
            break
        trial = evaluate(np.clip(point.position + step, *bounds))
        if trial is None or trial.value <= point.value:
            radius = min(radius, float(np.abs(step).max())) / 4
            continue
        radius = min(2 * radius, _MAX_RADIUS)
        point = trial._replace(curvature=_bfgs_update(trial, point))
    return point


def _step(point: Point, bounds: tuple[Array, Array], radius: float) -> Array:
    """(curvature + diag(damping))⁻¹·gradient, with enough damping to stay within the radius."""
    ahead = np.where(point.gradient > 0, bounds[1], bounds[0])
    free = (point.position != ahead) & (bounds[0] < bounds[1])
    step = np.zeros(len(free))
    if not free.any():
        return step
    gradient, curvature = point.gradient[free], point.curvature[np.ix_(free, free)]
    damping = np.abs(gradient) / radius + 1e-10 * np.abs(curvature.diagonal()) + 1e-8
    while True:
        try:
            step[free] = _core.solve_positive(curvature + np.diag(damping), gradient[:, None])[:, 0]
        except ValueError:  # the curvature is indefinite
            step[free] = np.inf
        if np.abs(step).max() <= radius:
            return step
        damping = 2 * damping + damping.mean() * 1e-3


def _bfgs_update(new: Point, old: Point) -> Array:
    """B + yyᵀ/(sᵀy) − Bs(Bs)ᵀ/(sᵀBs), which corrects the new curvature B along the last step s."""
    s, y = new.position - old.position, old.gradient - new.gradient
    Bs = (new.curvature * s).sum(axis=1)
    sy, sBs = (y * s).sum(), (Bs * s).sum()
    if not (sBs > 0 and sy > 0 and new.value - old.value < 1):
        return new.curvature  # far from the top, the step says little about this point
    corrected: Array = new.curvature + np.outer(y, y / sy) - np.outer(Bs, Bs / sBs)
    return corrected
