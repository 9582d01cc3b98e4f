"""Times klrl's public calls beside the peers' on one thread, after checking the answers."""

import argparse
import os
from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).resolve().parent

# What each library would choose on a CPU that ends at AVX2.
AVX2_SETTINGS = {
    "KLRL_ISA": "v3",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "DLIB_ARCH": "haswell",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="run the rows whose names start so")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--seconds", type=float, default=3, help="time to spend racing a row")
    parser.add_argument("--avx2", action="store_true", help="hold klrl and every peer to AVX2")
    parser.add_argument("--publish", action="store_true", help="write docs/benchmarks.md and .png")
    options = parser.parse_args()
    if options.publish and options.prefixes:
        parser.error("--publish writes the whole table, so it takes no row names")

    # The libraries read these as they load. OpenBLAS must be free to pick its best kernels.
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(setting, None)
    if options.avx2:
        os.environ.update(AVX2_SETTINGS)
    import harness
    import report

    rows = [
        row for path in sorted(FOLDER.glob("rows_*.py")) for row in import_module(path.stem).ROWS
    ]
    if options.list:
        print("\n".join(f"{row.name:24}{row.work}" for row in rows))
        return
    chosen = [row for row in rows if row.name.startswith(tuple(options.prefixes) or "")]
    if not chosen:
        parser.error("no row's name starts so; see --list")
    print(report.header())
    timings = []
    for row in chosen:
        timings.append(harness.measure(row, options.seconds))
        print(report.line(timings[-1]), flush=True)
    table = "\n".join([report.header(), *map(report.line, timings)])
    if options.publish and options.avx2:
        report.publish("peers-avx2", table)
    elif options.publish:
        picture = "![Times faster than the fastest peer](benchmarks.png)"
        report.publish("peers", f"{table}\n\n{picture}")
        report.plot(timings)


if __name__ == "__main__":
    main()
