"""Times public calls of random shapes, types and layouts beside the plain way, on one thread."""

import argparse
import statistics
from functools import partial
from typing import Any

from run import prepare_libraries

MIN_SECONDS = 20e-6  # a shorter call is mostly Python's overhead
SLOW = 0.9


def summary(name: str, timings: list[Any]) -> str:
    """A row of the table. The least ratio and the slow calls are among those over MIN_SECONDS."""
    median = statistics.median(timing.ratio for timing in timings)
    long = [timing.ratio for timing in timings if timing.ours > MIN_SECONDS]
    least, slow = f"{min(long):.2f}" if long else "", sum(ratio < SLOW for ratio in long)
    return f"| {name} | {len(timings)} | {median:.1f} | {least} | {slow} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="draw only the calls whose names start so")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first draw's seed")
    parser.add_argument("--seconds", type=float, default=0.1, help="time to spend racing a draw")
    parser.add_argument("--below", type=float, default=SLOW, help="list the draws under this ratio")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    options = parser.parse_args()
    prepare_libraries(avx2=options.avx2)
    import harness
    from sweep_calls import CALLS
    from sweep_draws import Draw

    names, timings = list(CALLS), {}
    chosen = [name for name in names if name.startswith(tuple(options.prefixes) or "")]
    if not chosen:
        parser.error(f"no call's name starts so; they are {', '.join(names)}")
    for seed in range(options.first, options.first + options.draws):
        name, draw = chosen[seed % len(chosen)], Draw(seed)
        row = harness.Row(f"{name}, seed {seed}", name, partial(CALLS[name], draw))
        timing = harness.measure(row, options.seconds)
        timings.setdefault(name, []).append(timing)
        if timing.ratio < options.below and timing.ours > MIN_SECONDS:
            took = harness.duration(timing.ours)
            print(f"{timing.ratio:5.2f} {took:>8}  {row.name}: {draw}", flush=True)
    print(f"| Call | Draws | Median | Least | Under {SLOW} |\n|---|--:|--:|--:|--:|")
    for name in filter(timings.__contains__, names):
        print(summary(name, timings[name]))
    print(summary("All", [timing for each in timings.values() for timing in each]))


if __name__ == "__main__":
    main()
