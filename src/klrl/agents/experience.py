"""What an update is given."""

from typing import NamedTuple, TypeAlias

from klrl import _core
from klrl._checks import Array

# A check is a real segment that one policy plays without noise.
# checks[policy's name][segment's first step] is its return.
Checks: TypeAlias = dict[int, dict[int, float]]


class Experience(NamedTuple):
    """A snapshot, which later steps do not change."""

    buffer: _core.Buffer
    steps: int  # all that there have been. The buffer holds the latest, after any dreamed ones
    checks: Checks
    playing: int | None  # the policy whose check is under way
    own_steps: int  # that are not from a log
    explored_steps: int  # of those, with noise
    new_steps: int  # since the last update
    baseline_spread: Array | None = None  # the σ of a baseline's actions; None without one
