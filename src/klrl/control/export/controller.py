"""A policy as the arrays that a step needs, which each format writes in its own way.

o = (observation − mean)/deviation     if the file normalises
x = [o, remembered values]             see `TapMemory`
f = function(x)
action = f clipped, or the legal action of the highest f
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl.control.function_policy import FunctionPolicy
from klrl.envs.adapter import Interface
from klrl.envs.masks import mask_key
from klrl.envs.observations import entry_columns
from klrl.kernels import CustomKernel, Delta, Kernel, RationalQuadratic
from klrl.kernels.base import kernel_from_state
from klrl.models.memory import TapMemory

FAR = 1e6  # caps a Matérn kernel's squared distance, as the core does, to keep ∞·0 out
_NORMALISER_EPSILON = 1e-8  # Gymnasium's default, which it adds to the variance
_ALLOWS_ALL = 2  # as a flag it is true, and in a mask of `MultiBinary.sample` it frees the bit


class Normaliser(NamedTuple):
    mean: Array
    deviation: Array


class ObservedMask(NamedTuple):
    """Action a is illegal if observation[columns[a, c]] equals forbidding[a, c] for any c."""

    columns: NDArray[np.intp]
    forbidding: NDArray[np.intp]


@dataclass(frozen=True)
class Controller:
    function: _core.KernelFunction
    interface: Interface
    memory: TapMemory  # with no taps if the policy has none
    normaliser: Normaliser | None
    observed_mask: ObservedMask | None
    masked: bool  # whether the caller passes the legal actions
    observed_range: Array | None  # of the observations after any normalising
    is_unproven: bool

    @classmethod
    def of(cls, policy: FunctionPolicy, normalise: bool, masked: bool) -> Self:
        interface, actions = policy.interface, policy.interface.actions
        for part in policy.kernel.basic_kernels():
            if isinstance(part, CustomKernel):
                raise ValueError(
                    f"this policy cannot be exported: its kernel {type(part).__name__} is a "
                    "CustomKernel, whose formula klrl does not know; train with built-in kernels"
                )
            if isinstance(part, RationalQuadratic) and not 1e-100 <= part.alpha <= 1e100:
                raise ValueError(
                    "this policy cannot be exported: its RationalQuadratic could overflow unless "
                    f"alpha is between 1e-100 and 1e100, got {part.alpha}"
                )
            if isinstance(part, Delta) and policy.function.size:
                _require_exact_inputs(part, policy, normalise and is_normalised(interface))
        if masked and not actions.count:
            raise ValueError("masked is only for discrete actions")
        rest = np.zeros(actions.count or len(actions.low))
        return cls(
            policy.function,
            interface,
            policy.memory or TapMemory(interface.observations.size, rest),
            _normaliser(interface) if normalise else None,
            _observed_mask(interface) if actions.count else None,
            masked,
            policy.observed_range,
            policy.is_unproven,
        )

    @property
    def kernel(self) -> Kernel:
        return kernel_from_state(self.function.kernel.state())

    @property
    def needs_normalising(self) -> bool:
        """Whether that is left to the caller."""
        return is_normalised(self.interface) and self.normaliser is None

    @property
    def choices(self) -> Array:
        """Each discrete action, as a row of its components."""
        actions = self.interface.actions
        return actions.decode(np.arange(actions.count)).reshape(actions.count, -1).astype(float)

    @property
    def action_size(self) -> int:
        return len(self.interface.actions.low) or self.choices.shape[1]


def columns_read(kernel: Kernel, width: int) -> NDArray[np.intp]:
    """The columns that a single kernel, not a sum or a product, reads."""
    return np.array(kernel.params.get("dims") or range(width))


def inverse_lengths(kernel: Kernel, width: int) -> Array:
    """One for each of the columns read."""
    return 1 / np.full(len(columns_read(kernel, width)), kernel.params["length_scale"], np.float64)


def is_normalised(interface: Interface) -> bool:
    """Whether the policy was trained under NormalizeObservation."""
    return bool(_moments(interface))


def _require_exact_inputs(delta: Delta, policy: FunctionPolicy, normalises: bool) -> None:
    """A Delta tests for equality, so a file must round its inputs just as `predict` does."""
    metric = policy.function.scaler.metric
    # This says which inputs (rows) each of the kernel's columns is made of.
    sources = (np.diag(metric[0]) if len(metric) == 1 else metric) != 0
    sources = sources[:, columns_read(delta, len(sources))]
    for is_inexact, values in [
        ((sources.sum(axis=0) > 1).any(), "sums of inputs under a full metric"),
        (sources[policy.interface.observations.size :].any(), "remembered values"),
        (normalises and sources.any(), "values that the file would normalise"),
    ]:
        if is_inexact:
            raise ValueError(
                f"this policy cannot be exported: its Delta kernel tests {values} for equality, "
                "and a file would round them differently; train with a narrow RBF in its place"
            )


def _moments(interface: Interface) -> list[dict[str, Any]]:
    return (interface.statistics or {}).get("observations", [])


def _normaliser(interface: Interface) -> Normaliser | None:
    """The wrappers' maps as one, from the innermost out."""
    size = interface.observations.size
    mean, deviation = np.zeros(size), np.ones(size)
    for moments in reversed(_moments(interface)):
        if moments["mean"].size != size:
            raise ValueError(
                f"normalise cannot be built in: NormalizeObservation saw {moments['mean'].size} "
                f"values, which a later wrapper turned into {size}; apply "
                "policy.interface.statistics yourself"
            )
        mean += deviation * moments["mean"].reshape(-1)
        deviation *= np.sqrt(moments["var"].reshape(-1).astype(float) + _NORMALISER_EPSILON)
    return Normaliser(mean, deviation) if _moments(interface) else None


def _observed_mask(interface: Interface) -> ObservedMask | None:
    """Masks come in many layouts, so this asks `predict`'s reader what each value forbids."""
    space: Any = interface.observations.space
    if (key := mask_key(space)) is None:
        return None
    layout, columns = interface.actions.mask_layout, entry_columns(space)[key]
    if not _holds_plain_values(space[key]):
        raise ValueError(
            f"this policy cannot be exported: its observed mask is a {space[key]}, which flattens "
            "to one-hot values; observe it as a Box or a MultiBinary"
        )
    rules: list[list[tuple[int, int]]] = [[] for _ in range(layout.count)]
    for index, column in enumerate(columns):
        for value in (0, 1):
            flat = np.full(len(columns), _ALLOWS_ALL)
            flat[index] = value
            legal = layout.joint(layout.read_observed(spaces.unflatten(space[key], flat)))
            for action in np.flatnonzero(~legal):
                rules[action].append((column, value))
    return ObservedMask(*np.array(rules).transpose(2, 0, 1))


def _holds_plain_values(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Tuple):
        return all(map(_holds_plain_values, space))
    return isinstance(space, spaces.Box | spaces.MultiBinary)
