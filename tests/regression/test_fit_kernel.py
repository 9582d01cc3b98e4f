import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import klrl
import oracles
import series
from helpers import ctrl_c, threads
from klrl import _core

portable = pytest.mark.portable


def dense_log_likelihood(kernel, X, y, noises):
    covariance = oracles.gram(kernel, X) + noises * np.eye(len(X))
    return multivariate_normal(cov=covariance).logpdf(y.T).sum()


@pytest.mark.parametrize("n", [1, 7, 270])
def test_the_evidence_and_its_derivatives_match_a_dense_gp(rng, n):
    kernel = klrl.Matern([1.0, 2.0]) * klrl.Periodic(dims=0) + klrl.Linear()
    X, y, noises = rng.normal(size=(n, 2)), rng.normal(size=(n, 2)), rng.uniform(0.2, 1, n)
    misfits, log_det, gradient, information, errors, variances = _core.evidence(
        kernel.native, X, y, noises, True
    )
    value = -misfits.sum() / 2 - log_det - n * np.log(2 * np.pi)
    assert value == pytest.approx(dense_log_likelihood(kernel, X, y, noises))

    def covariance(logs):
        moved = kernel.with_params(
            **kernel.split_parameters(kernel.parameter_vector() * np.exp(logs[:-1]))
        )
        return oracles.gram(moved, X) + np.diag(noises * np.exp(logs[-1]))

    direction = rng.normal(size=len(gradient))
    slope = (covariance(1e-6 * direction) - covariance(-1e-6 * direction)) / 2e-6
    inverse = np.linalg.inv(covariance(0 * direction))
    alpha, close = inverse @ y, {"rel": 1e-5}
    moved = slope @ alpha
    assert gradient @ direction == pytest.approx(
        np.sum(alpha * moved) / 2 - np.sum(inverse * slope), **close
    )
    assert direction @ information @ direction == pytest.approx(
        np.sum(moved * (inverse @ moved)) / 2, **close
    )
    assert_allclose(
        errors[0],
        y[0]
        - covariance(0 * direction)[0, 1:]
        @ np.linalg.solve(covariance(0 * direction)[1:, 1:], y[1:]),
    )
    assert_allclose(variances, 1 / inverse.diagonal())


@portable
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (klrl.RBF(np.ones(3)), kernels.RBF(np.ones(3))),
        (klrl.Matern(nu=1.5), kernels.Matern(nu=1.5)),
        (klrl.RationalQuadratic(), kernels.RationalQuadratic()),
    ],
    ids=repr,
)
def test_it_reaches_scikit_learns_likelihood_and_reports_the_true_one(rng, ours, theirs):
    X = rng.normal(size=(120, 3))
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.2 * rng.normal(size=120)
    fit = klrl.fit_kernel(ours, X, y)
    peer = GaussianProcessRegressor(1.0 * theirs + kernels.WhiteKernel()).fit(X, y)
    assert fit.log_likelihood > peer.log_marginal_likelihood_value_ - 1e-3
    assert fit.log_likelihood == pytest.approx(dense_log_likelihood(fit.kernel, X, y, fit.noise))


@portable
@pytest.mark.parametrize(
    ("n", "columns", "frequency"), [(200, 1, 60), (400, 4, 20), (6000, 1, 600)]
)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_fine_structure_is_not_taken_for_noise(rng, n, columns, frequency, unit):
    X = rng.uniform(0, 2, (n, columns))
    y = 3 * X[:, -1] + 0.3 * np.sin(frequency * X[:, 0]) + 0.02 * rng.normal(size=n)
    fit = klrl.fit_kernel(klrl.RBF(np.ones(columns)), unit * X, y / unit, exact_size=500)
    assert np.sqrt(fit.noise) * unit == pytest.approx(0.02, rel=0.15)


@portable
def test_blocks_come_close_to_the_exact_likelihood(rng):
    X, y = series.carbon_dioxide(rng, 20)
    exact, blocks = (klrl.fit_kernel(klrl.Matern(), X, y - 325, exact_size=s) for s in (2000, 500))
    attained = klrl.OnlineGP(blocks.kernel, blocks.noise, max_size=2000).update(X, y - 325)
    assert attained.log_likelihood > exact.log_likelihood - 3
    assert blocks.log_likelihood == pytest.approx(exact.log_likelihood, rel=0.1)


@portable
@pytest.mark.parametrize("days_per_unit", [365.25, 1.0])
def test_a_periodic_part_finds_its_period_and_forecasts_five_years(rng, days_per_unit):
    X, y = series.carbon_dioxide(rng, 25)
    X, past = X * 365.25 / days_per_unit, X[:, 0] < 20
    kernel = klrl.RBF() + klrl.Periodic() + klrl.Matern()
    fit = klrl.fit_kernel(kernel, X[past], y[past] - 325, exact_size=600)
    assert fit.kernel.params["k1__k2__period"] * days_per_unit == pytest.approx(365.25, rel=0.002)
    gp = klrl.OnlineGP(fit.kernel, fit.noise).update(X[past], y[past] - 325)
    assert np.sqrt(np.mean((gp.predict(X[~past]) + 325 - y[~past]) ** 2)) < 1.4


@portable
def test_what_is_fixed_stays(rng):
    x = rng.uniform(0, 9, 60)
    kernel = klrl.Periodic(period=2.1) + klrl.Polynomial(offset=0)
    fit = klrl.fit_kernel(kernel, x, np.sin(3 * x), noise=0.3, fixed=["k1__period", "k2__variance"])
    changed = {name for name, value in kernel.params.items() if fit.kernel.params[name] != value}
    assert (changed, fit.noise) == ({"k1__length_scale", "k1__variance"}, 0.3)


@portable
@pytest.mark.parametrize(
    "kernel", [klrl.RBF(), klrl.Periodic() * klrl.Linear() + klrl.Delta()], ids=repr
)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1.0], [2.0]),
        (np.ones(9), np.arange(9)),
        (np.arange(30), np.zeros(30)),
        (np.arange(30), np.arange(30)),
    ],
)
def test_degenerate_data_give_a_usable_model(kernel, x, y):
    fit = klrl.fit_kernel(kernel, x, y)
    assert np.isfinite(fit.log_likelihood)
    assert_allclose(
        klrl.OnlineGP(fit.kernel, fit.noise).update(x, y).predict(x).mean(), np.mean(y), rtol=0.5
    )


@portable
def test_threads_change_nothing_and_ctrl_c_stops_it(rng):
    X, fits = rng.normal(size=(400, 2)), []
    for count in (1, 3):
        with threads(count):
            fits.append(klrl.fit_kernel(klrl.RBF(), X, np.sign(X)))
    assert fits[0] == fits[1]
    with ctrl_c():
        klrl.fit_kernel(klrl.RBF(), *rng.normal(size=(2, 300_000)))


@portable
@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"kernel": "rbf"}, "kernel"),
        ({"X": [1.0, np.nan]}, "X"),
        ({"X": [], "y": []}, "at least one row"),
        ({"y": [1.0]}, "y"),
        ({"noise": 0}, "noise"),
        ({"fixed": "period"}, "fixed names 'period'"),
        ({"exact_size": 0}, "exact_size"),
    ],
)
def test_bad_arguments_are_named(change, name):
    with pytest.raises((TypeError, ValueError), match=name):
        klrl.fit_kernel(**{"kernel": klrl.RBF(), "X": [1.0, 2.0], "y": [1.0, 2.0]} | change)
