"""Who acted when. A stretch is a run of real steps under one controller, within one segment."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

# "log" is an unknown controller, until the baseline is found to reproduce it. "stand-in" is the
# baseline after a policy's trouble, or outside its range, which says little of its usual cost.
Role: TypeAlias = Literal["log", "baseline", "dither", "trial", "policy", "stand-in"]

KEPT_STEPS = 4000  # for each role


class Stretch(NamedTuple):
    role: Role
    trial: int  # the number of the trial that its policy had, or 0
    first: int  # the number of its first step
    length: int
    overridden: int = 0  # steps at which the plant got another action than the chosen one

    @property
    def is_evidence(self) -> bool:
        """Whether it shows what its controller does, and not what an operator did."""
        return 2 * self.overridden <= self.length


def total_steps(stretches: Iterable[Stretch]) -> int:
    return sum(stretch.length for stretch in stretches)


def latest(stretches: list[Stretch], steps: int) -> list[Stretch]:
    """The fewest last stretches that hold so many steps."""
    totals = np.cumsum([stretch.length for stretch in reversed(stretches)])
    return stretches[-1 - int(totals.searchsorted(steps)) :]


def pruned(stretches: list[Stretch], open_trial: int | None) -> list[Stretch]:
    """The latest `KEPT_STEPS` of each role, and all of the trial that is under way."""
    roles = {stretch.role for stretch in stretches}
    groups = (latest([s for s in stretches if s.role == role], KEPT_STEPS) for role in roles)
    kept = {stretch for group in groups for stretch in group}
    return [stretch for stretch in stretches if stretch in kept or stretch.trial == open_trial]


def rows_of(stretch: Stretch, first_step: int) -> NDArray[np.intp]:
    """Its rows in a replay that begins at step `first_step`."""
    return np.arange(stretch.length) + (stretch.first - first_step)
