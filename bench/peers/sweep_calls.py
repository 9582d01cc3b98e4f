"""Each call of the sweep: it takes a `Draw`, and gives klrl's way and the plain one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpy_komp
from harness import Case
from plain_kernels import diagonal, plain, row_dots
from scipy.linalg import cho_solve, cholesky, solve_triangular
from sklearn import linear_model
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sweep_draws import DEFINITE_KINDS, Draw

import klrl
import klrl.sklearn

ROWS, COLUMNS = (0.5, 20_000), (1, 512)
PAIR_WORK = 250  # charged for each kernel value, so that a matrix has at most 4 million
NOISE = 0.1


def doubles(array: Any) -> Any:
    """Where klrl answers in float64, so does the plain way."""
    return np.asarray(array, float)


def versus(ours: Callable[[], Any], theirs: Callable[[], Any], tolerance: float = 1e-6) -> Case:
    """Each array of an answer must be within `tolerance` of klrl's largest entry."""

    def agrees(answer: Any, own: Any) -> bool:
        if isinstance(own, tuple):
            return all(map(agrees, answer, own))
        error = np.abs(np.reshape(answer, own.shape) - own).max()
        allowed = 2e-3 if own.dtype == np.float32 else tolerance
        return bool(error <= allowed * max(np.abs(own).max(), 1e-3))

    return Case(ours, {"plain": theirs}, agrees)


def kernel_problem(draw: Draw, most_outputs: int, output_work: Callable[[int], int]) -> Any:
    """A kernel, X, Y and the number of outputs, each of which costs output_work(d) a pair."""
    kind = draw.kind()
    n, m, d, outputs = draw.sizes(
        lambda n, m, d, outputs: n * m * (PAIR_WORK + d + outputs * output_work(d)),
        n=ROWS,
        m=ROWS,
        d=COLUMNS,
        outputs=(1 / most_outputs, most_outputs),
    )
    return draw.kernel(kind, d), draw.array(n, d), draw.array(m, d), outputs


def gram(draw: Draw) -> Case:
    kernel, x, y, _ = kernel_problem(draw, 1, lambda d: 0)
    if draw.flag("symmetric", 0.2):
        x = x[:1500]
        return versus(partial(kernel, x), lambda: plain(kernel, x, x).values)
    return versus(partial(kernel, x, y), lambda: plain(kernel, x, y).values)


def diag(draw: Draw) -> Case:
    """A stationary kernel's diagonal is nothing but the check of X, so both sides make it."""
    n, d = draw.sizes(lambda n, d: 0, n=ROWS, d=COLUMNS)
    kernel, x = draw.kernel(draw.kind(), d), draw.array(n, d)
    return versus(partial(kernel.diag, x), lambda: diagonal(kernel, np.asarray_chkfinite(x)))


def matvec(draw: Draw) -> Case:
    kernel, x, y, outputs = kernel_problem(draw, 1000, lambda d: 1)
    w = draw.weights(len(y), outputs)
    return versus(partial(kernel.matvec, x, y, w), lambda: plain(kernel, x, y).matvec(w))


def gradient(draw: Draw) -> Case:
    kernel, x, y, outputs = kernel_problem(draw, 16, lambda d: d)
    w = draw.weights(len(y), outputs)
    return versus(
        partial(kernel.gradient, x, y, w),
        lambda: plain(kernel, doubles(x), doubles(y)).gradient(doubles(w).reshape(len(y), -1)),
    )


def parameter_gradient(draw: Draw) -> Case:
    kernel, x, y, _ = kernel_problem(draw, 1, lambda d: d)
    g = draw.array(len(x), len(y))
    return versus(
        lambda: np.hstack([*kernel.parameter_gradient(x, y, g).values()]),
        lambda: np.hstack(plain(kernel, doubles(x), doubles(y)).by_parameters(doubles(g))),
    )


def komp(draw: Draw) -> Case:
    """Points of full rank to half as many, or points of low rank within 1% of the norm."""
    full = draw.flag("full-rank", 0.5)
    n, d, outputs = draw.sizes(
        lambda *_: 0,
        n=(10, 1000 if full else 10_000),
        d=(8, 256) if full else (1, 2),
        outputs=(0.3, 30),
    )
    x, w, length = draw.array(n, d), draw.array(n, outputs), 0.4 * d**0.5 if full else 1.0
    kernel = klrl.RBF(length)

    def distance(indices: Any, weights: Any) -> float:
        change = w.astype(float)
        change[indices] -= weights
        return float(np.sqrt(np.vdot(change, kernel.matvec(x, x, change))))

    tol = 0 if full else 0.01 * distance([], 0)

    def theirs() -> Any:
        if full:
            return numpy_komp.at_full_rank(doubles(x), doubles(w), length, n // 2)
        return numpy_komp.by_pivoting(doubles(x), doubles(w), length, tol)

    def agrees(answer: Any, ours: Any) -> bool:
        small = len(answer[0]) <= 1.2 * len(ours.indices) + 2
        return small and distance(*answer[:2]) <= 1.01 * max(tol, ours.error)

    ours = partial(klrl.komp, kernel, x, w, tol, max_size=n // 2 if full else None)
    return Case(ours, {"plain": theirs}, agrees)


def regression_problem(draw: Draw, work: Callable[[int, int], float], most: int = 1000) -> Any:
    """A kernel, a table of m rows, and n queries, whose prediction costs work(n, m)."""
    kind = draw.kind(DEFINITE_KINDS)
    n, m, d = draw.sizes(
        lambda n, m, d: n * m * (PAIR_WORK + d) + work(n, m), n=ROWS, m=(10, most), d=(1, 256)
    )
    table = draw.rng.normal(size=(m, d))
    y = np.sin(table[:, 0]) + NOISE**0.5 * draw.rng.normal(size=m)
    return draw.kernel(kind, d), table, y, draw.array(n, d)


def answer_work(answer: str) -> Callable[[int, int], float]:
    return {
        "mean": lambda n, m: 0,
        "gradient": lambda n, m: PAIR_WORK * n * m,
        "std": lambda n, m: n * m * m,
    }.get(answer, lambda n, m: n * m * m + n * n * (PAIR_WORK + m + n))


def posterior_case(
    answer: str, gp: Any, x: Any, kernel: Any, points: Any, weights: Any, halves: Any
) -> Case:
    """The mean is k(x, points) @ weights. With A, B = halves(k(points, x)), the data take AᵀB off
    the covariance.
    """

    def theirs() -> Any:
        rows = doubles(x)
        between = plain(kernel, rows, points)
        if answer == "gradient":
            return between.gradient(weights[:, None])
        if answer == "mean":
            return between.matvec(weights)
        values = between.values
        mean, (left, right) = values @ weights, halves(values.T)
        if answer == "std":
            return mean, np.sqrt(diagonal(kernel, rows) - row_dots(left.T, right.T))
        covariance = plain(kernel, rows, rows).values - left.T @ right
        if answer == "cov":
            return mean, covariance
        covariance.flat[:: len(x) + 1] += 1e-9
        lower = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
        return mean[:, None] + lower @ np.random.default_rng(0).standard_normal((10, len(x))).T

    if answer == "sample":  # The draws differ, so each must lie within 7 deviations of the mean.
        mean, std = (each[:, None] for each in gp.predict(x, return_std=True))
        return Case(
            partial(gp.sample, x, 10, rng=0),
            {"plain": theirs},
            lambda draws, _: bool((np.abs(draws - mean) <= 7 * std + 1e-3).all()),
        )
    options = {} if answer in ("mean", "gradient") else {f"return_{answer}": True}
    ours = partial(gp.gradient if answer == "gradient" else gp.predict, x, **options)
    return versus(ours, theirs, 1e-3)


def factor(kernel: Any, points: Any, noise: float) -> Any:
    gram = kernel(points)
    return cholesky(gram + np.diag(noise + 1e-12 * gram.diagonal()), lower=True)


def online_gp(answer: str, draw: Draw) -> Case:
    """The plain way holds the same state: the dictionary's factor, and a whitened covariance."""
    kernel, table, y, x = regression_problem(draw, answer_work(answer))
    gp = klrl.OnlineGP(kernel, NOISE, max_size=len(table), novelty=1e-8).update(table, y)
    whiten = partial(solve_triangular, factor(kernel, gp.points, 0), lower=True, check_finite=False)
    seen, identity = whiten(kernel(gp.points, table)), np.eye(gp.size)
    learned = identity - np.linalg.inv(identity + seen @ seen.T / NOISE)

    def halves(values: Any) -> Any:
        features = whiten(values, overwrite_b=True)
        return features, (features.T @ learned).T

    return posterior_case(answer, gp, x, kernel, gp.points, gp.weights, halves)


def exact_gp(answer: str, make: Any, draw: Draw) -> Case:
    kernel, table, y, x = regression_problem(draw, answer_work(answer))
    gp, lower = make(kernel, NOISE, neighbours=0).fit(table, y), factor(kernel, table, NOISE)

    def halves(values: Any) -> Any:
        features = solve_triangular(lower, values, lower=True, overwrite_b=True, check_finite=False)
        return features, features

    return posterior_case(answer, gp, x, kernel, table, cho_solve((lower, True), y), halves)


def gp_fit(draw: Draw) -> Case:
    n, d = draw.sizes(lambda n, d: 0, n=(10, 1000), d=(1, 256))
    x, y, length = draw.array(n, d), draw.array(n), draw.scale(0.3, 3) * d**0.5
    ours = klrl.GP(klrl.RBF(length), NOISE, neighbours=0)
    theirs = GaussianProcessRegressor(kernels.RBF(length), alpha=NOISE, optimizer=None)
    return versus(lambda: ours.fit(x, y).predict(x[:1]), lambda: theirs.fit(x, y).predict(x[:1]))


def stream_regressor(make: Any, draw: Draw) -> Case:
    kernel, table, y, x = regression_problem(draw, answer_work("mean"), most=300)
    model = make(kernel, NOISE).fit(table, y)
    if make is klrl.sklearn.KompRegressor:
        points, weights = model.points_, model.weights_[:, 0]
    else:
        points, weights = model.gp_.points, model.gp_.weights[:, 0]
    warp, scale, mean = model.warp_, model.y_scale_, model.y_mean_
    return versus(
        partial(model.predict, x),
        lambda: plain(kernel, warp(doubles(x)), points).matvec(weights) * scale + mean,
    )


def compressed(draw: Draw) -> Case:
    _, table, y, x = regression_problem(draw, answer_work("mean"), most=500)
    ridge = KernelRidge(NOISE, kernel="rbf").fit(table, y)
    model = klrl.sklearn.compress(ridge, max_size=len(table) // 2)
    return versus(
        partial(model.predict, x),
        lambda: plain(model.kernel_, doubles(x), model.points_).matvec(model.weights_),
    )


def adapter(draw: Draw) -> Case:
    """The values and derivatives that scikit-learn's GP asks of its kernel."""
    n, d = draw.sizes(lambda n, d: PAIR_WORK * n * n * (d + 1), n=(10, 1000), d=(1, 64))
    x, length = draw.array(n, d), np.full(d, d**0.5) if draw.flag("by-column", 0.5) else d**0.5
    ours = klrl.sklearn.KernelAdapter(klrl.RBF(length))
    theirs = kernels.RBF(length) * kernels.ConstantKernel()
    return versus(
        partial(ours, x, eval_gradient=True), lambda: theirs(doubles(x), eval_gradient=True)
    )


def lasso(draw: Draw) -> Case:
    """Both estimators at their default gap, which bounds how far apart their objectives are."""
    n, p = draw.sizes(lambda n, p: 500 * n * p, n=(10, 20_000), p=(2, 5000))
    x = draw.array(n, p)
    y = x[:, :10].sum(axis=1) + draw.array(n)
    alpha = float(np.abs((y - y.mean()) @ x).max() / n * draw.scale(0.02, 0.5))
    ours, theirs = (kind.Lasso(alpha, max_iter=10**5) for kind in (klrl.sklearn, linear_model))

    def objective(model: Any) -> float:
        return float(np.mean((y - model.predict(x)) ** 2) / 2 + alpha * np.abs(model.coef_).sum())

    return Case(
        partial(ours.fit, x, y),
        {"plain": partial(theirs.fit, x, y)},
        lambda answer, own: abs(objective(answer) - objective(own)) <= 2e-4 * y.var(),
    )


ANSWERS = ("mean", "std", "cov", "sample", "gradient")
CALLS: dict[str, Callable[[Draw], Case]] = {
    "kernel gram": gram,
    "kernel diag": diag,
    "kernel matvec": matvec,
    "kernel gradient": gradient,
    "kernel parameter_gradient": parameter_gradient,
    "komp": komp,
    **{f"OnlineGP {answer}": partial(online_gp, answer) for answer in ANSWERS},
    "GP fit": gp_fit,
    **{f"GP {answer}": partial(exact_gp, answer, klrl.GP) for answer in ANSWERS},
    "GPRegressor": partial(exact_gp, "mean", klrl.sklearn.GPRegressor),
    "OnlineGPRegressor": partial(stream_regressor, klrl.sklearn.OnlineGPRegressor),
    "KompRegressor": partial(stream_regressor, klrl.sklearn.KompRegressor),
    "CompressedRegressor": compressed,
    "KernelAdapter": adapter,
    "Lasso fit": lasso,
}
