"""`fit` with its defaults, on data that need more than a plain search."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

import series
from klrl.sklearn import OnlineGPRegressor
from regressors import both, coverage, rmse

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("error")]


def split(X, y):
    train, test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    return (train, y_train), (test, y_test)


def smooth(rng, n):
    X = rng.uniform(-3, 3, (n, 2))
    return X, np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.05 * rng.normal(size=n)


@both
def test_seasons_on_a_trend_are_not_noise(rng, regressor):
    train, test = split(*series.carbon_dioxide(rng))
    assert rmse(regressor().fit(*train), *test) < 0.37


@both
def test_a_ripple_on_a_slope_is_not_noise(rng, regressor):
    x = rng.uniform(0, 2, (200, 1))
    probes = np.linspace(0.05, 1.95, 500)[:, None]
    f = [3 * t[:, 0] + 0.3 * np.sin(60 * t[:, 0]) for t in (x, probes)]
    assert rmse(regressor().fit(x, f[0] + 0.02 * rng.normal(size=200)), probes, f[1]) < 0.03


def test_a_long_series_gets_the_points_it_needs_or_a_warning(rng):
    (X, y), test = split(*series.temperatures(rng, 2500))
    model, order = OnlineGPRegressor().fit(X, y), X[:, 0].argsort()
    interpolated = np.interp(test[0][:, 0], X[order, 0], y[order])
    assert rmse(model, *test) < np.sqrt(np.mean((interpolated - test[1]) ** 2))
    assert model.gp_.size > 500 and 0.9 < coverage(model, *test) < 0.98
    with pytest.warns(ConvergenceWarning, match="max_size"):
        OnlineGPRegressor(max_size=200).fit(X, y)


def test_an_easy_problem_gets_few_points(rng):
    assert OnlineGPRegressor().fit(*smooth(rng, 5000)).gp_.size < 300


@both
@pytest.mark.parametrize("n", [200, 600])
@pytest.mark.parametrize(
    ("where", "value", "count"), [("X", 99999, 1), ("y", 99999, 1), ("y", 4, 1), ("y", -999, 9)]
)
def test_bad_cells_change_little(rng, regressor, n, where, value, count):
    (X, y), test = smooth(rng, n), smooth(rng, 500)
    clean = regressor().fit(X, y)
    (X[:, 0] if where == "X" else y)[:count] = value
    spoiled = regressor().fit(X, y)
    assert rmse(spoiled, *test) < 1.05 * rmse(clean, *test)
    assert spoiled.noise_std_ == pytest.approx(clean.noise_std_, rel=0.15)


@pytest.mark.parametrize(
    "f", [lambda X: 50 * np.exp(-200 * X[:, 0] ** 2), lambda X: 500 * X[:, 1]], ids=["peak", "flag"]
)
def test_rare_rows_that_agree_are_not_outliers(rng, f):
    X = np.c_[rng.uniform(-3, 3, 600), np.arange(600) < 6]
    model = OnlineGPRegressor().fit(X, f(X) + 0.1 * rng.normal(size=600))
    assert rmse(model, X, f(X)) < 0.15


@pytest.mark.parametrize("batches", [1, 30])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: 1.0 * (rng.random(n) < 0.04),
        lambda rng, n: (rng.random(n) < 0.1) * rng.exponential(100, n),
        lambda rng, n: rng.lognormal(0, 1, n),
    ],
    ids=["events", "claims", "skewed"],
)
def test_a_long_tail_of_targets_keeps_its_mean(rng, draw, batches):
    X, y, model = rng.uniform(size=(1500, 2)), draw(rng, 1500), OnlineGPRegressor(tuning_size=300)
    for rows in np.split(np.arange(1500), batches):
        model.partial_fit(X[rows], y[rows])
    assert model.predict(rng.uniform(size=(1500, 2))).mean() == pytest.approx(y.mean(), rel=0.15)


@both
@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_column_is_warped_only_where_that_helps(rng, regressor, sign):
    X = rng.lognormal(0, [2, 1], (750, 2))
    y = np.sin(2 * np.log(X[:, 0])) + 0.1 * rng.normal(size=750)
    train, test = split(sign * X + 7, y)
    assert rmse(regressor().fit(*train), *test) < 0.125
    assert not regressor().fit(X, X[:, 1] + 0.1 * rng.normal(size=750)).warp_.columns.get(1)


@both
def test_each_output_has_its_own_noise(rng, regressor):
    x, noises = rng.uniform(-3, 3, (400, 1)), np.array([0.02, 1.0, 0.02])
    f = np.c_[np.sin(2 * x), np.cos(x), np.cos(2 * x)]
    model = regressor().fit(x, f + noises * rng.normal(size=f.shape))
    assert_allclose(model.noise_std_, noises, rtol=0.15)
    assert np.all((model.predict(x) - f).std(axis=0) < noises / 2)
    again = regressor(model.kernel_, model.noise_).fit(x, f)
    assert_allclose(again.noise_std_, noises, rtol=0.5)


def hourly(rng):
    times = np.datetime64("2024-03-01T00:00:00") + np.arange(120) * np.timedelta64(1, "h")
    return times[:, None], np.sin(np.arange(120) / 4) + 0.05 * rng.normal(size=120)


@both
def test_the_same_instants_give_the_same_result_in_any_form(rng, regressor):
    times, y = hourly(rng)
    model = regressor().fit(times.astype("M8[us]"), y)
    expected = model.predict(times)
    assert np.std(expected - y) < 0.06
    forms = [times.astype(f"M8[{unit}]") for unit in ("h", "ms", "ns")]
    for form in [*forms, times.astype(datetime.datetime), times.tolist(), pd.DataFrame(times)]:
        assert_array_equal(model.predict(form), expected)
    assert_allclose(
        regressor().fit(times - times[0], y).predict((times - times[0]).astype("m8[ns]")),
        expected,
        atol=1e-3,
    )


def test_a_table_may_mix_times_in_any_zone_with_numbers(rng):
    times, y = hourly(rng)
    table = pd.DataFrame(
        {"at": pd.to_datetime(times[:, 0], utc=True), "other": rng.normal(size=120)}
    )
    model, before = OnlineGPRegressor().fit(table, y), table.copy()
    elsewhere = table.assign(
        at=table["at"].dt.tz_convert(datetime.timezone(datetime.timedelta(hours=9)))
    )
    for form in (elsewhere, elsewhere.astype(object)):
        assert_array_equal(model.predict(form), model.predict(table))
    assert table.equals(before)


def test_missing_times_and_numbers_for_times_are_refused(rng):
    times, y = hourly(rng)
    model = OnlineGPRegressor().fit(times, y)
    with pytest.raises(ValueError, match="dates or durations in columns"):
        model.predict(times.astype(float))
    times[3] = np.datetime64("NaT", "s")
    for form in (times, pd.DataFrame(times), pd.DataFrame(times).astype(object)):
        for call in (model.predict, lambda X: model.fit(X, y), lambda X: model.partial_fit(X, y)):
            with pytest.raises(ValueError, match="NaT"):
                call(form)
