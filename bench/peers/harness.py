"""Times klrl beside its peers. Each `rows_*.py` in this folder lists its `ROWS`."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

OURS = "klrl"
SAMPLE_SECONDS = 0.01  # quick calls are repeated for this long
MIN_ROUNDS = 3
OUT_OF_REACH = 3  # a peer this many times slower than another leaves after MIN_ROUNDS


@dataclass(frozen=True)
class Case:
    """Calls that do the same work from the same state each time, and return their answer."""

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    agrees: Callable[[Any, Any], bool]
    """Whether an answer is good, given (that answer, klrl's). klrl's own is checked too."""
    units: int = 1
    """Times are divided by this: the samples or steps in one call."""


@dataclass(frozen=True)
class Row:
    name: str
    """What the command line selects by."""
    work: str
    prepare: Callable[[], Case]


@dataclass(frozen=True)
class Timing:
    work: str
    ours: float
    peers: dict[str, float]
    """Seconds for each peer whose answer is good, the fastest first."""
    wrong: list[str]

    @property
    def fastest_peer(self) -> str:
        return next(iter(self.peers))

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest_peer] / self.ours


def seconds_per_call(call: Callable[[], Any], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def race(calls: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """Each call's best time. They take turns, so that all meet the same noise."""
    deadline = time.perf_counter() + seconds
    best = {name: seconds_per_call(call) for name, call in calls.items()}
    running, rounds = list(calls), 1
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        for name in running:
            repeats = math.ceil(SAMPLE_SECONDS / best[name])
            best[name] = min(best[name], seconds_per_call(calls[name], repeats))
        if (rounds := rounds + 1) == MIN_ROUNDS:
            reach = OUT_OF_REACH * min((best[name] for name in best if name != OURS), default=0)
            running = [name for name in running if name == OURS or best[name] <= reach]
    return best


def measure(row: Row, seconds: float) -> Timing:
    case = row.prepare()
    answer = case.ours()
    best = {}
    for name, call in case.peers.items():
        start = time.perf_counter()
        theirs = call()
        taken = time.perf_counter() - start
        if case.agrees(theirs, answer):
            best[name] = taken
    if not (best and case.agrees(answer, answer)):
        raise SystemExit(f"{row.name}: klrl's answer is wrong, or no peer's agrees with it")
    # A call that outlasts the whole race is timed just that once.
    quick = {name: case.peers[name] for name in best if best[name] < seconds}
    best |= race({OURS: case.ours} | quick, seconds)
    ours = best.pop(OURS)
    peers = {name: best[name] / case.units for name in sorted(best, key=best.__getitem__)}
    return Timing(row.work, ours / case.units, peers, [n for n in case.peers if n not in best])


def duration(seconds: float) -> str:
    """To three digits, in the largest unit that it reaches."""
    units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)]
    unit, scale = next((pair for pair in units if seconds >= pair[1]), units[-1])
    rounded = float(f"{seconds / scale:.3g}")
    return f"{rounded:g} {unit}"
