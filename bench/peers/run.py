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


def prepare_libraries(*, avx2: bool) -> None:
    """The libraries read these as they load. OpenBLAS must be free to pick its best kernels."""
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(setting, None)
    if avx2:
        os.environ.update(AVX2_SETTINGS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="run the rows whose names start so")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--seconds", type=float, default=3, help="time to spend racing a row")
    parser.add_argument("--avx2", action="store_true", help="hold klrl and every peer to AVX2")
    parser.add_argument(
        "--publish",
        action="store_true",
        help="only write docs/benchmarks.md and .png, from each row's last runs",
    )
    options = parser.parse_args()
    if options.publish and (options.prefixes or options.avx2):
        parser.error("--publish writes the whole table, so it takes no row names and no --avx2")

    prepare_libraries(avx2=options.avx2)
    import harness
    import report

    rows = [
        row for path in sorted(FOLDER.glob("rows_*.py")) for row in import_module(path.stem).ROWS
    ]
    if options.list:
        print("\n".join(f"{row.name:24}{row.work}" for row in rows))
        return
    if options.publish:
        both = [[report.load(row.name, avx2=avx2) for row in rows] for avx2 in (False, True)]
        report.publish("peers", report.table(*both))
        report.plot(*both)
        return
    chosen = [row for row in rows if row.name.startswith(tuple(options.prefixes) or "")]
    if not chosen:
        parser.error("no row's name starts so; see --list")
    print(report.machine())
    for row in chosen:
        timing = harness.measure(row, options.seconds)
        report.save(row.name, timing, avx2=options.avx2)
        print(report.line(timing), flush=True)


if __name__ == "__main__":
    main()
