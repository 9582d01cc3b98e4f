"""The fixed policy that every agent hands out."""

from os import PathLike
from typing import Any, Self

from klrl.control.export.files import Export, export_policy
from klrl.control.function_policy import FunctionPolicy


class KernelPolicy(FunctionPolicy, saved_as="KernelPolicy"):
    """a(x) = centre + Σᵢ kernel(pointsᵢ, x)·coefficientsᵢ, clipped to the action space.

    Unless `deterministic`, `predict` adds Gaussian noise of standard deviation `noise`. For
    discrete actions the sum is a score for each, and `noise` holds the chance of a random one.
    x is the observation, followed by the values of any `memory`. Some agents' `function` also
    scales x for the kernel, and adds a linear term.

    `observed_range` holds the least and the greatest value of each flattened observation that it
    was trained for, if its agent records them. `is_unproven` marks an agent's `candidate`.
    """

    def export(
        self,
        path: str | PathLike[str],
        *,
        max_size: int | None = None,
        tol: float = 0.0,
        observations: Any = None,
        episode_starts: Any = None,
        normalise: bool | None = None,
        masked: bool = False,
    ) -> Export[Self]:
        """Write the deterministic policy to a `.c` or `.onnx` file; see docs/export.md.

        max_size, tol: prune by KOMP while the action error is within `tol`, and to at most
            `max_size` points, which wins. The result and the file state the error.
        observations: a batch on which to choose the points and measure the error. By default the
            policy's own points serve. With a memory they are successive steps, and
            `episode_starts` marks each episode's first.
        normalise: build in NormalizeObservation's statistics, so that the file takes raw values.
        masked: let the caller pass the legal actions, as with `predict`'s `action_masks`.
        """
        return export_policy(
            self, path, max_size, tol, observations, episode_starts, normalise, masked
        )
