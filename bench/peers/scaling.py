"""How klrl uses a second core, and how its time and memory grow with size."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import report
from harness import duration, race, seconds_per_call
from joblib import Parallel, cpu_count, delayed

import klrl
from problems import alpha_max, correlated_design, trajectory_states

KERNEL = klrl.RBF(1.0)
Call = Callable[[], Any]


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).normal(size=shape)


def gram(n: int, m: int, d: int = 8) -> Call:
    return partial(klrl.RBF(d**0.5), normal(n, d), normal(m, d), out=np.ones((n, m)))


def matvec(n: int, m: int) -> Call:
    return partial(KERNEL.matvec, normal(n, 8), normal(m, 8), normal(m))


def komp_trajectories(n: int) -> Call:
    return partial(klrl.komp, KERNEL, trajectory_states(n), normal(n, 10), 0.03 * n**0.5)


def komp_full_rank(n: int) -> Call:
    return partial(klrl.komp, KERNEL, normal(n, 8), normal(n, 10), max_size=n // 2)


def lasso(n: int, p: int) -> Call:
    x, y = correlated_design(n, p)
    return partial(klrl.lasso, x, y, alpha_max(x, y) / 20)


def gp_stream(n: int, size: int) -> Call:
    """A new model, which fills its dictionary and then learns n rows near its points."""
    points = 2 * normal(size, 8)
    x = np.vstack([points, np.resize(points, (n, 8)) + 1e-5 * normal(n, 8)])
    y = np.sin(x[:, 0])
    return lambda: klrl.OnlineGP(KERNEL, max_size=size).update(x, y)


def gp_dyna(steps: int) -> Call:
    return lambda: klrl.GPDyna("Pendulum-v1", first_update=250, rng=0).learn(steps)


THREADED = {
    "`GPDyna`, 600 steps of the pendulum, `first_update=250`": partial(gp_dyna, 600),
    "Gram, 4000 × 4000, d = 8": partial(gram, 4000, 4000),
    "The same at d = 64": partial(gram, 4000, 4000, 64),
    "`matvec`, 20,000 × 2000": partial(matvec, 20_000, 2000),
    "KOMP, 20,000 trajectory states": partial(komp_trajectories, 20_000),
    "KOMP, 3000 points of full rank": partial(komp_full_rank, 3000),
    "LASSO, 1000 × 5000": partial(lasso, 1000, 5000),
    "Gram, 1 × 100": partial(gram, 1, 100),
    "Gram, 300 × 300": partial(gram, 300, 300),
    "KOMP, 100 points of full rank": partial(komp_full_rank, 100),
    "LASSO, 100 × 100": partial(lasso, 100, 100),
}

# The work at size n, the smaller n, and how the method's time and extra memory grow.
GROWING = {
    "Gram into `out`, n × 2000": (partial(gram, m=2000), 2000, "n; constant"),
    "`matvec`, n × 10,000": (partial(matvec, m=10_000), 10_000, "n; n"),
    "KOMP, n trajectory states": (komp_trajectories, 20_000, "n·rank²; n·rank"),
    "KOMP, n points of full rank": (komp_full_rank, 400, "n³; n²"),
    "LASSO, 1000 × n": (partial(lasso, 1000), 5000, "n; n"),
    "Online GP, n rows at size 100": (partial(gp_stream, size=100), 100_000, "n; constant"),
    "Online GP, 20,000 rows at size n": (partial(gp_stream, 20_000), 200, "n²; n²"),
}


def on_threads(count: int, call: Call) -> None:
    klrl.set_num_threads(count)
    call()


def second_core() -> list[str]:
    lines = ["| Work | One thread | Two threads | Gain |", "|---|--:|--:|--:|"]
    for work, prepare in THREADED.items():
        call = prepare()
        one, two = race({str(n): partial(on_threads, n, call) for n in (1, 2)}, 2).values()
        lines.append(f"| {work} | {duration(one)} | {duration(two)} | {one / two:.2f} |")
    return lines


def prune_and_train(seed: int) -> None:
    komp_full_rank(1500)()
    klrl.GPFittedQ("klrl.envs:klrl/MountainCar-v0", rng=seed).learn(10_000)


def crowded_workers() -> list[str]:
    def run(n_jobs: int) -> None:
        Parallel(n_jobs)(delayed(prune_and_train)(seed) for seed in range(16))

    klrl.set_num_threads(cpu_count())
    serial, crowded = race({str(n): partial(run, n) for n in (1, 8)}, 1).values()
    return [
        f"On {cpu_count()} cores, 16 jobs that each prune and train take {duration(serial)} one "
        f"after another, and {duration(crowded)} in eight worker processes."
    ]


def resident_megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def time_and_memory(prepare: Callable[[int], Call], n: int) -> tuple[float, float]:
    """Run in a fresh process: the time, and how far the first call raises the memory in use."""
    klrl.set_num_threads(1)
    call = prepare(n)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    first = seconds_per_call(call)
    extra = resident_megabytes("VmHWM") - before
    return min([first, *(seconds_per_call(call) for _ in range(5 if first < 0.3 else 1))]), extra


def growth() -> list[str]:
    lines = [
        "| Work | n | Time | Extra memory | At 10n | Extra memory | Time grew | The method says |",
        "|---|--:|--:|--:|--:|--:|--:|---|",
    ]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for work, (prepare, n, method) in GROWING.items():
            small, large = pool.map(partial(time_and_memory, prepare), [n, 10 * n])
            cells = " | ".join(f"{duration(s)} | {mb:.0f} MB" for s, mb in (small, large))
            lines.append(f"| {work} | {n:,} | {cells} | {large[0] / small[0]:.1f} × | {method} |")
    return lines


def import_time() -> list[str]:
    code = (
        "import numpy, time; t = time.perf_counter(); import klrl; print(time.perf_counter() - t)"
    )
    best = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))
    return [f"`import klrl` adds {duration(best)} to NumPy's import."]


def main() -> None:
    parts = {
        "threads": second_core,
        "workers": crowded_workers,
        "growth": growth,
        "import": import_time,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    parser.add_argument("--publish", action="store_true", help="write docs/benchmarks.md")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        text = "\n".join(parts[name]())
        print(text, end="\n\n", flush=True)
        if options.publish:
            report.publish(name, text)


if __name__ == "__main__":
    main()
