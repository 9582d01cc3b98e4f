import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import klrl
from helpers import ctrl_c, threads
from klrl._evidence import _cost
from klrl.sklearn import KompRegressor, OnlineGPRegressor

pytestmark = pytest.mark.portable

both = pytest.mark.parametrize("regressor", [OnlineGPRegressor, KompRegressor])


def waves(rng, n):
    X = rng.uniform(-3, 3, (n, 3))
    return X, np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.1 * rng.normal(size=n)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@parametrize_with_checks([OnlineGPRegressor(), KompRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_cost_is_the_exact_marginal_likelihood_and_has_its_gradient(rng):
    Z, y, logs = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), rng.normal(size=5)
    *lengths, variance, noise = np.exp(logs)
    kernel = variance * kernels.Matern(lengths, nu=2.5)
    exact = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(Z, y)
    expected = -exact.log_marginal_likelihood_value_ / y.size - np.log(2 * np.pi) / 2
    assert _cost(logs, logs, Z, y)[0] == pytest.approx(expected)
    slopes = approx_fprime(logs, lambda point: _cost(point, np.zeros(5), Z, y)[0])
    assert_allclose(_cost(logs, np.zeros(5), Z, y)[1], slopes, atol=1e-5)


def test_the_gp_with_given_parameters_is_scikit_learns(rng):
    X, y = waves(rng, 80)
    Y = np.c_[y, 50 + 9 * X[:, 2]]
    ours = OnlineGPRegressor(klrl.RBF(1.5), 0.05).fit(X[:60], Y[:60])
    exact = GaussianProcessRegressor(kernels.RBF(1.5), alpha=0.05, optimizer=None, normalize_y=True)
    exact.fit(X[:60], Y[:60])
    assert_allclose(ours.predict(X[60:], True), exact.predict(X[60:], True), atol=1e-7)


def test_komp_sgd_approaches_kernel_ridge(rng):
    X, y = waves(rng, 300)
    ridge = KernelRidge(alpha=0.3, kernel="rbf", gamma=0.5).fit(X, y).predict(X)
    model = KompRegressor(klrl.RBF(1.0), 0.3, tol=0, normalize_y=False)
    assert_allclose(model.fit(X, y).predict(X), ridge, atol=1e-5)
    model.set_params(batch_size=50, n_epochs=20, tol=1e-3)
    assert rmse(model.fit(X, y), X, ridge) < 0.03


@both
def test_defaults_find_the_noise_and_the_columns_that_matter(rng, regressor):
    model = regressor().fit(*waves(rng, 400))
    assert model.noise_std_ == pytest.approx(0.1, rel=0.2)
    assert model.kernel_.length_scale[2] > 10 * model.kernel_.length_scale[0]
    assert rmse(model, *waves(rng, 1000)) < 0.115
    given = regressor(model.kernel_).fit(*waves(rng, 400))
    assert given.noise_std_ == pytest.approx(0.1, rel=0.2)


@both
def test_units_and_origins_do_not_matter(rng, regressor):
    X, y = waves(rng, 200)
    moved = np.c_[X * [1e-6, 1e6, 1] + [0, 0, 1.7e9], np.full(200, 0.1)]
    plain = regressor().fit(np.c_[X, np.zeros(200)], y).predict(np.c_[X, np.zeros(200)])
    assert_allclose(
        regressor().fit(moved, 1e-9 * y + 1).predict(moved) * 1e9 - 1e9, plain, atol=0.02
    )


@both
def test_a_small_budget_serves_many_sorted_rows(regressor):
    X, y = make_friedman1(4000, noise=1, random_state=0)
    order = np.argsort(y[:3000])
    model = regressor(max_size=100, tuning_size=250).fit(X[order], y[order])
    assert len(model.points_ if regressor is KompRegressor else model.gp_.points) <= 100
    assert rmse(model, X[3000:], y[3000:]) < 1.25


@both
def test_a_stream_that_starts_with_single_rows(rng, regressor):
    X, y = waves(rng, 1000)
    model = regressor(tuning_size=200, max_size=80)
    for rows in np.split(np.arange(1000), [*range(1, 300), 500]):
        model.partial_fit(X[rows], y[rows])
    assert rmse(model, *waves(rng, 1000)) < 0.125
    assert len(pickle.dumps(model)) < 100_000


@both
def test_a_pickle_goes_on_exactly_with_any_number_of_threads(rng, regressor):
    X, y = waves(rng, 600)
    model = regressor(tuning_size=300, max_size=60).fit(X[:100], y[:100])
    results = []
    for count, going_on in [(1, pickle.loads(pickle.dumps(model))), (2, model)]:
        with threads(count), threadpool_limits(count):
            for rows in np.split(np.arange(100, 600), 5):
                going_on.partial_fit(X[rows], y[rows])
            results.append(going_on.predict(X))
    assert_array_equal(*results)


@both
def test_pipeline_and_grid_search(regressor):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), regressor(max_size=50))
    name = f"{regressor.__name__.lower()}__kernel"
    search = GridSearchCV(pipeline, {name: [klrl.RBF(0.2), klrl.RBF(6.0)]}, cv=3).fit(X, y)
    assert search.best_params_[name] == klrl.RBF(6.0)
    assert search.best_score_ > 0.45


@both
def test_errors_and_ctrl_c_leave_the_fitted_model(rng, regressor):
    X, y = waves(rng, 50)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = regressor().fit(frame, y)
    before, defaults = model.predict(frame), clone(model).get_params()
    for name, value in [("kernel", "rbf"), ("noise", 0), ("max_size", 0), ("tuning_size", 0.5)]:
        with pytest.raises((TypeError, ValueError), match=name):
            model.set_params(**{name: value}).fit(X[:, :2], y)
        model.set_params(**defaults)
    with pytest.raises(ValueError, match="2 outputs"):
        model.partial_fit(frame, X[:, :2])
    with ctrl_c():
        model.fit(*waves(rng, 300_000))
    assert_array_equal(model.predict(frame), before)
