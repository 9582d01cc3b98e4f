"""What a policy's `export` does: check, prune, and write one file."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

from klrl._checks import as_count, as_real
from klrl._files import atomic_write, require_replaceable
from klrl.control.export.c_source import c_source
from klrl.control.export.controller import Controller
from klrl.control.export.description import describe, describe_mpc
from klrl.control.export.mpc_source import mpc_source
from klrl.control.export.pruning import ActionError, prune, states_of
from klrl.control.function_policy import AnyPolicy, FunctionPolicy
from klrl.control.mpc import MPC
from klrl.control.policy import Policy

Exported = TypeVar("Exported", bound=Policy)


@dataclass(frozen=True)
class Export(Generic[Exported]):
    """What was written. `policy` acts as the file does."""

    path: Path
    policy: Exported
    size: int
    original_size: int
    error: float
    """What `tol` bounds: the root mean square change of the action, in its worst component, or the
    share of discrete actions that changed. It is 0 if no point was dropped."""
    summary: str
    """The size and the error in words, as in the file's header."""


def export_policy(
    policy: AnyPolicy,
    path: str | PathLike[str],
    max_size: int | None,
    tol: float,
    observations: Any,
    episode_starts: Any,
    normalise: bool | None,
    masked: bool,
) -> Export[AnyPolicy]:
    target = Path(path)
    controller, write = prepare(policy, target, bool(normalise), bool(masked))
    original_size = policy.function.size
    limit = original_size if max_size is None else as_count(max_size, "max_size", minimum=0)
    tolerance = as_real(tol, "tol", minimum=0)
    if observations is None and episode_starts is not None:
        raise ValueError("episode_starts needs the observations that it marks")
    if observations is not None and max_size is None and not tolerance:
        raise ValueError("observations are only for pruning; also give max_size or a tol above 0")
    if normalise is None and controller.needs_normalising:
        message = (
            "this policy was trained under NormalizeObservation, and the file takes normalised "
            "observations, as predict does; normalise=True builds that in, and False silences this"
        )
        warnings.warn(message, stacklevel=3)

    states = None if observations is None else states_of(policy, observations, episode_starts)
    small, error = prune(policy, states, limit, tolerance)
    summary = _summary(small.function.size, original_size, error)
    controller = replace(controller, function=small.function)
    contents = write(controller, [*describe(controller), summary])
    with atomic_write(target) as file:
        file.write(contents)
    worst = error.worst if error else 0.0
    return Export(target, small, small.function.size, original_size, worst, summary)


def export_mpc(
    policy: Exported, law: MPC, path: str | PathLike[str], *, is_unproven: bool
) -> Export[Exported]:
    target, interface = Path(path), policy.interface
    if target.suffix.lower() != ".c":
        raise ValueError(f"path must end in .c for a predictive controller, got {str(target)!r}")
    size = int((law.memory.coefficients != 0).sum())
    summary = (
        f"It plans {law.horizon} steps in a model with {size} kernel points, and needs "
        f"{8 * law.native.work_size:,} bytes of stack."
    )
    description = [*describe_mpc(law, interface, is_unproven=is_unproven), summary]
    with atomic_write(target) as file:
        file.write(mpc_source(law, interface.observations.size, description))
    return Export(target, policy, size, size, 0.0, summary)


def prepare(
    policy: FunctionPolicy, path: Path, normalise: bool, masked: bool
) -> tuple[Controller, Callable[[Controller, list[str]], bytes]]:
    """The policy's controller and the format's writer. It refuses what cannot be written."""
    require_replaceable(path)
    controller = Controller.of(policy, normalise, masked)
    if path.suffix.lower() == ".c":
        return controller, c_source
    if path.suffix.lower() != ".onnx":
        raise ValueError(f"path must end in .c or .onnx, got {str(path)!r}")
    try:
        from klrl.control.export.onnx_graph import onnx_model
    except ImportError:
        raise ValueError("writing ONNX needs klrl's 'onnx' extra; install it") from None
    return controller, onnx_model


def _summary(size: int, original_size: int, error: ActionError | None) -> str:
    if error is None:
        return f"It has {size} points, and is not pruned."
    return f"It keeps {size} of the policy's {original_size} points. {error}"
