import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

import klrl
from helpers import ctrl_c, threads
from klrl.sklearn import CompressedRegressor, GPRegressor, KompRegressor, OnlineGPRegressor
from regressors import both, rmse

pytestmark = pytest.mark.portable


def waves(rng, n):
    X = rng.uniform(-3, 3, (n, 3))
    return X, np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.1 * rng.normal(size=n)


def released_pickle(release):
    path = Path(__file__).parent / f"pickles/estimators-{release}.pickle"
    return pickle.loads(path.read_bytes())


@parametrize_with_checks([GPRegressor(), OnlineGPRegressor(), KompRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model",
    [
        *(kind(klrl.RBF(), 0.1) for kind in (GPRegressor, OnlineGPRegressor, KompRegressor)),
        CompressedRegressor(KernelRidge(kernel="rbf"), max_size=20),
    ],
    ids=lambda model: type(model).__name__,
)
def test_arrays_of_any_type_and_layout_predict_as_their_lists_do(model, rng):
    X, y = waves(rng, 40)
    model, single = clone(model).fit(X, y), X.astype(np.float32)
    for rows in (single, single[:1], np.asfortranarray(X), np.c_[single, single][::2, :3]):
        assert_array_equal(model.predict(rows), model.predict(rows.tolist()), strict=True)
    for bad in (single[:, :2], single[0], single[:0], single + np.inf):
        with pytest.raises(ValueError, match=r"features|2D array|0 sample|infinity"):
            model.predict(bad)


def test_the_gp_with_given_parameters_is_scikit_learns(rng):
    X, y = waves(rng, 80)
    Y = np.c_[y, 50 + 9 * X[:, 2]]
    ours = OnlineGPRegressor(klrl.RBF(1.5), 0.05).fit(X[:60], Y[:60])
    exact = GaussianProcessRegressor(kernels.RBF(1.5), alpha=0.05, optimizer=None, normalize_y=True)
    exact.fit(X[:60], Y[:60])
    assert_allclose(ours.predict(X[60:], True), exact.predict(X[60:], True), atol=1e-7)
    assert_allclose(
        ours.predict(X[60:], return_cov=True)[1],
        exact.predict(X[60:], return_cov=True)[1],
        atol=1e-7,
    )
    assert ours.gp_.log_likelihood == pytest.approx(exact.log_marginal_likelihood_value_)


def test_samples_and_covariances_agree_with_the_deviations(rng):
    X, y = waves(rng, 80)
    model = OnlineGPRegressor().fit(X, np.c_[y, 9 * y + 5 * rng.standard_t(2, 80)])
    for rows in np.split(np.arange(80), 4):  # batches at other levels, which widen the intervals
        model.partial_fit(X[rows], model.predict(X[rows]) + [0.3, 3] * rng.normal(size=2))
    (mean, std), covariance = model.predict(X[:4], True), model.predict(X[:4], return_cov=True)[1]
    draws = model.sample_y(X[:4], 20_000)
    assert (draws.shape, covariance.shape) == ((4, 2, 20_000), (4, 4, 2))
    assert_allclose(covariance.diagonal().T, std**2)
    for j, unit in enumerate(std.max(axis=0)):
        assert_allclose(draws[:, j].mean(axis=1), mean[:, j], atol=0.03 * unit)
        assert_allclose(np.cov(draws[:, j]), covariance[..., j], atol=0.04 * unit**2)
    assert OnlineGPRegressor().fit(X, y).sample_y(X[:4], 3).shape == (4, 3)
    with pytest.raises(ValueError, match="not both"):
        model.predict(X, True, True)


@both
def test_weighted_rows_and_sorted_batches_give_weighted_kernel_ridge(rng, regressor):
    (X, y), weights = waves(rng, 200), rng.choice([0, 0.1, 1, 7.5], 200)
    X, y = X[X[:, 0].argsort()], y[X[:, 0].argsort()]
    ridge = KernelRidge(alpha=0.3, kernel="rbf", gamma=0.5).fit(X, y, weights).predict(X)
    model = regressor(klrl.RBF(1.0), 0.3, normalize_y=False)
    model.set_params(**{"tol": 0} if regressor is KompRegressor else {})
    assert_allclose(clone(model).fit(X, y, weights).predict(X), ridge, atol=1e-4)
    for rows in np.split(np.arange(200), [20, 21, 22, 90]):
        model.partial_fit(X[rows], y[rows], weights[rows])
    assert_allclose(model.predict(X), ridge, atol=1e-4)
    for bad in (-weights, weights[1:], np.nan * weights):
        with pytest.raises(ValueError, match="sample_weight"):
            model.partial_fit(X, y, bad)


def test_weights_that_are_precisions_tell_the_noise_of_each_row(rng):
    x, deviations = rng.uniform(-3, 3, (400, 1)), rng.choice([0.01, 3], 400)
    y = np.sin(3 * x[:, 0]) + deviations * rng.normal(size=400)
    model = OnlineGPRegressor().fit(x, y, sample_weight=deviations**-2)
    assert model.noise_std_ == pytest.approx(1, rel=0.15)
    assert rmse(model, x, np.sin(3 * x[:, 0])) < 0.02
    rescaled = OnlineGPRegressor().fit(x, y, sample_weight=1e9 * deviations**-2)
    assert_allclose(rescaled.predict(x, True), model.predict(x, True), atol=1e-4)


def test_forgetting_learns_a_fit_in_order(rng):
    x = rng.uniform(0, 5, (1500, 1))
    y = np.sin(x[:, 0]) * np.repeat([1, -1], 750)
    model = OnlineGPRegressor(klrl.RBF(), 0.01, forgetting=0.999).fit(x, y)
    assert rmse(model, x, -np.sin(x[:, 0])) < 0.05


@both
def test_fits_in_two_threads_leave_blas_as_it_was(rng, regressor):
    X, y = waves(rng, 150)
    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        first, *others = pool.map(lambda _: regressor().fit(X, y).predict(X), range(4))
        assert threadpool_info() == before
    assert_array_equal(others, [first] * 3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("release", ["0.1", "53b3d75"])
def test_pickles_of_each_release_predict_as_they_did_and_learn_on(rng, release):
    saved = released_pickle(release)
    x = rng.uniform(-3, 3, (2000, 1))
    y = np.sin(x[:, 0]) + 0.1 * rng.normal(size=2000)
    for model, predictions, noise_std in saved["models"]:
        assert_allclose(model.predict(saved["probes"]), predictions, atol=1e-9)
        assert model.noise_std_ == pytest.approx(noise_std)
        before = rmse(model, x, np.sin(x[:, 0]))
        for rows in np.split(np.arange(2000), [1, 2, 100]):
            model = pickle.loads(pickle.dumps(model.partial_fit(x[rows], y[rows])))
        assert rmse(model, x, np.sin(x[:, 0])) < before


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_released_pickle_keeps_its_dates_warp_and_noise_levels():
    model, columns, Y, predictions = released_pickle("53b3d75")["table"]
    table = pd.DataFrame(columns)
    assert_allclose(model.predict(table, True), predictions, atol=1e-8)
    assert model.partial_fit(table, Y).score(table, Y) > 0.45


def test_a_pickle_from_a_newer_klrl_is_refused(rng, monkeypatch):
    model = OnlineGPRegressor().fit(*waves(rng, 30))
    with monkeypatch.context() as patch:
        patch.setattr("klrl._state.FORMAT_VERSION", 999)
        newer = pickle.dumps(model)
    with pytest.raises(ValueError, match="newer klrl"):
        pickle.loads(newer)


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
