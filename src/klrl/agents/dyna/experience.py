"""What the pilot hands to an update."""

from typing import NamedTuple, TypeAlias

from klrl import _core

# A check is a real segment that one policy plays without noise.
# checks[policy's name][segment's first step] is its return.
Checks: TypeAlias = dict[int, dict[int, float]]
BASELINE, LOG = -1, -2  # the names of the user's controller, and of whatever made the log


class Experience(NamedTuple):
    """A snapshot, which later steps do not change."""

    buffer: _core.Buffer
    steps: int  # all that there have been. The buffer holds the latest, after any dreamed ones
    checks: Checks
    playing: int | None  # the policy whose check is under way
    own_steps: int  # that are not from a log
    explored_steps: int  # of those, with noise
    new_steps: int  # since the last update
