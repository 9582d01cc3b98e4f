"""What was built, and how many threads it uses."""

from klrl import _core
from klrl._checks import as_count

__version__ = "0.1.0"


def set_num_threads(n: int) -> None:
    """Limit the core to `n` threads. Results do not depend on it.

    The default is `OMP_NUM_THREADS`, or else the number of CPUs this process may use, within its
    control group's quota.
    """
    _core.set_num_threads(as_count(n, "n", maximum=_core.max_threads))


def build_info() -> dict[str, str | int]:
    """The package version, the instruction set in use, the thread count and Eigen's version."""
    return {
        "version": __version__,
        "isa": _core.isa,
        "threads": _core.num_threads(),
        "eigen": _core.eigen_version,
    }
