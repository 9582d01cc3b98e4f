"""L-BFGS with a fixed budget, for losses of thousands of parameters."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from klrl._checks import Array

_HISTORY = 30
_MAX_MOVE = 1.0  # of any one parameter in a step


def descend(
    loss: Callable[[Array], tuple[float, Array] | None], start: Array, evaluations: int
) -> Iterator[tuple[Array, float]]:
    """Yields the start and then each better position, with its loss. `loss` may give None.

    SciPy's L-BFGS-B rounds differently with the number of BLAS threads, and its own work for so
    many parameters would rival the loss's.
    """
    if (found := loss(start)) is None:
        return
    position, (value, gradient) = start, found
    yield position, value
    history: deque[tuple[Array, Array, float]] = deque(maxlen=_HISTORY)
    step = _step(gradient, history)
    for _ in range(evaluations - 1):
        slope = _dot(step, gradient)
        if not slope < -1e-6:
            return
        found = loss(position + step)
        if found is None or not found[0] <= value + 1e-4 * slope:
            # Go back to the lowest point of the parabola through what is known.
            rise = found[0] - value - slope if found and np.isfinite(found[0]) else np.inf
            step = step * min(max(-slope / (2 * rise), 0.1), 0.5)
            continue
        change = found[1] - gradient
        if (curvature := _dot(step, change)) > -1e-6 * slope:
            history.append((step, change, curvature))
        position, (value, gradient) = position + step, found
        yield position, value
        step = _step(gradient, history)


def _step(gradient: Array, history: deque[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion, over earlier steps, their changes of gradient and their products."""
    step, shares = -gradient, []
    for earlier, change, curvature in reversed(history):
        shares.append(_dot(earlier, step) / curvature)
        step -= shares[-1] * change
    if history:
        step *= history[-1][2] / _dot(history[-1][1], history[-1][1])
    for earlier, change, curvature in history:
        step += (shares.pop() - _dot(change, step) / curvature) * earlier
    limit = _MAX_MOVE if history else _MAX_MOVE / 4
    return step * (limit / max(float(np.abs(step).max()), limit))


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i->", a, b))
