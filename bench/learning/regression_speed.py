"""What tuning and streaming cost, in CPU time on one thread. It takes about a minute.

python bench/learning/regression_speed.py
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_limits

import klrl
from klrl.sklearn import OnlineGPRegressor
from peak_memory import peak_megabytes


def best_time(repeats: int, call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = call(*arguments)
        times.append(time.process_time() - start)
    return min(times), result


def tuning() -> None:
    X, y = make_friedman1(1000, 8, noise=1, random_state=1)
    X, y, lengths = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std(), np.ones(8)
    for ours, theirs in [
        (klrl.RBF(lengths), kernels.RBF(lengths)),
        (klrl.Matern(lengths), kernels.Matern(lengths, nu=2.5)),
    ]:
        seconds, fit = best_time(3, klrl.fit_kernel, ours, X, y)
        peer = GaussianProcessRegressor(1.0 * theirs + kernels.WhiteKernel())
        peer_seconds, _ = best_time(2, peer.fit, X, y)
        print(
            f"{type(ours).__name__}, 1000 × 8: log likelihood {fit.log_likelihood:.3f} in "
            f"{seconds:.2f} s; scikit-learn {peer.log_marginal_likelihood_value_:.3f} in "
            f"{peer_seconds:.1f} s, {peer_seconds / seconds:.0f} times as long"
        )


def single_rows() -> None:
    X, y = make_friedman1(20_000, 8, noise=1, random_state=1)

    def stream(model: OnlineGPRegressor, return_std: bool) -> None:
        for i in range(2000, len(X)):
            model.predict(X[i : i + 1], return_std=return_std)
            model.partial_fit(X[i : i + 1], y[i : i + 1])

    for return_std in (False, True):
        model = OnlineGPRegressor(max_size=200).fit(X[:2000], y[:2000])
        seconds, _ = best_time(1, stream, model, return_std)
        print(
            f"predict({return_std=}) and partial_fit at {model.gp_.size} points, retuning "
            f"included: {1e6 * seconds / (len(X) - 2000):.0f} µs a row"
        )


def memory() -> None:
    model = OnlineGPRegressor(max_size=200)
    for batch in range(1, 1001):
        model.partial_fit(*make_friedman1(1000, 8, noise=1, random_state=batch))
        if batch in (10, 100, 1000):
            peak = peak_megabytes()
            print(f"peak memory after {1000 * batch:,} rows: {peak:.0f} MB")


if __name__ == "__main__":
    klrl.set_num_threads(1)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        memory()  # first, since scikit-learn's GP would set the peak
        single_rows()
        tuning()
