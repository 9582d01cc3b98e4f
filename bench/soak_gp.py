"""Feeds an OnlineGP a long stream of wandering inputs, which evicts all the time.

    python bench/soak_gp.py --samples 10000000 --size 20

It fails if memory grows after the first tenth, or if the model stops predicting well.
"""

import argparse
import resource
import sys
import time

import numpy as np

import klrl

CHUNK = 10_000
NOISE_STD = 0.1
ALLOWED_GROWTH_MB = 1.0
ALLOWED_RMSE = 0.3


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--size", type=int, default=20, help="the dictionary's budget")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    gp = klrl.OnlineGP(klrl.RBF(1.0), noise=NOISE_STD**2, max_size=options.size)
    position = np.zeros(2)
    chunks = max(options.samples // (10 * CHUNK), 1)
    peaks, errors = [], []
    print(f"{'samples':>10} {'size':>5} {'peak MB':>8} {'µs/sample':>10} {'RMSE':>7}")
    for _ in range(10):
        seconds = squares = 0.0
        for _ in range(chunks):
            X = position + np.cumsum(0.1 * rng.normal(size=(CHUNK, 2)), axis=0)
            position, truth = X[-1], np.sin(X).sum(axis=1)
            y = truth + NOISE_STD * rng.normal(size=CHUNK)
            start = time.process_time()
            predicted = gp.predict_update(X, y)
            seconds += time.process_time() - start
            squares += np.mean((predicted - truth) ** 2)
        peaks.append(peak_megabytes())
        errors.append(np.sqrt(squares / chunks))
        print(
            f"{gp.n_samples:>10} {gp.size:>5} {peaks[-1]:>8.1f} "
            f"{1e6 * seconds / (chunks * CHUNK):>10.2f} {errors[-1]:>7.4f}"
        )
    if peaks[-1] - peaks[0] > ALLOWED_GROWTH_MB:
        sys.exit(f"memory grew by {peaks[-1] - peaks[0]:.1f} MB")
    if not np.max(errors) < ALLOWED_RMSE:
        sys.exit(f"the RMSE reached {np.max(errors):.3f}")


if __name__ == "__main__":
    main()
