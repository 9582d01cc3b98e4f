"""Every stream of random numbers that is drawn from a user's seed, named in one place."""

from enum import IntEnum, unique

from klrl import _core


@unique
class Stream(IntEnum):
    """The purposes for which `derive_seed` gives independent seeds."""

    # These are derived from a lifelong learner's seed.
    TASK = 0
    LIBRARY = 1
    SELECTION = 2
    # These are derived from other seeds, which use small numbers for episodes, generations,
    # tasks and runs.
    TUNING = 2**32
    VALIDATION = 2**62
    SAMPLER = 2**62 + 1
    TRIAL = 2**62 + 2
    PLANNING = 2**62 + 3
    EXPLORATION = 2**62 + 4
    REHEARSAL = 2**62 + 5
    REDRAWS = 2**62 + 6
    DITHER = 2**62 + 7
    REVIEW = 2**62 + 8
    EVALUATION = 2**63


@unique
class TaskStream(IntEnum):
    """The streams that are derived from the seed of a task in a study."""

    PARAMETERS = 0
    EVALUATION = 1
    REFERENCE = 2
    SCRATCH = 3
    FIRST_EPISODE = 4


def derive_seed(seed: int, *path: int) -> int:
    """An independent seed for each path of streams and counts."""
    return _core.derive_seed(seed, *path)
