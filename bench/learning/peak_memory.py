"""The most memory that this process has held."""

import resource
import sys

_BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES_PER_UNIT / 2**20
