"""Chooses among the modules built for different instruction sets."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

_LEVELS = {"baseline": 1, "v3": 3, "v4": 4}


def usable_isas() -> list[str]:
    """The instruction sets that were built and that this CPU runs, fastest last."""
    cpu_level = import_module("klrl._core._cpu").level()
    return [
        isa
        for isa, level in _LEVELS.items()
        if level <= cpu_level and find_spec(f"klrl._core._{isa}")
    ]


def load_core() -> ModuleType:
    """Import the fastest usable module that `KLRL_ISA` allows."""
    ceiling = os.environ.get("KLRL_ISA") or "v4"
    if ceiling not in _LEVELS:
        raise ImportError(f"KLRL_ISA must be baseline, v3 or v4, got {ceiling!r}")
    allowed = [isa for isa in usable_isas() if _LEVELS[isa] <= _LEVELS[ceiling]]
    if not allowed:
        raise ImportError(f"this build of klrl has no module for this CPU at or below {ceiling}")
    return import_module(f"klrl._core._{allowed[-1]}")
