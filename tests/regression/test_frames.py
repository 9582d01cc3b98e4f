"""Data frames with labels, dates and missing values."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from klrl.sklearn import GPRegressor, KompRegressor, OnlineGPRegressor
from regressors import both, rmse

pytestmark = pytest.mark.portable

every = pytest.mark.parametrize("regressor", [GPRegressor, OnlineGPRegressor, KompRegressor])


def machines(rng, n, offsets):
    x, machine = rng.uniform(0, 3, n), rng.integers(0, len(offsets), n)
    return pd.DataFrame({"x": x, "machine": pd.Categorical(machine)}), np.sin(2 * x) + offsets[
        machine
    ]


@every
def test_categories_of_numbers_or_of_strings_are_labels(rng, regressor):
    offsets = rng.normal(size=20)
    (X, f), (new, truth) = machines(rng, 250, offsets), machines(rng, 300, offsets)
    y = f + 0.1 * rng.normal(size=250)
    model = regressor().fit(X, y)
    assert rmse(model, new, truth) < 0.07
    for kind in (str, int):
        assert_array_equal(model.predict(new.astype({"machine": kind})), model.predict(new))
    unseen = model.predict(new.assign(machine="another"))
    assert np.std(unseen - np.sin(2 * new["x"])) < 0.1


def test_hundreds_of_labels_become_their_mean_targets(rng):
    offsets = rng.normal(size=200)
    (X, f), (new, truth) = machines(rng, 6000, offsets), machines(rng, 500, offsets)
    model = GPRegressor(max_size=30).fit(X, f + 0.1 * rng.normal(size=6000))
    assert rmse(model, new, truth) < 0.25
    assert model.feature_importances_.shape == (2,)


def test_stray_targets_and_rows_of_no_weight_do_not_swamp_the_labels_means(rng):
    offsets = rng.normal(size=60)
    (X, f), (new, truth) = machines(rng, 600, offsets), machines(rng, 300, offsets)
    y, places = f + 0.1 * rng.normal(size=600), np.arange(600)
    clean = rmse(GPRegressor().fit(X, y), new, truth)
    assert rmse(GPRegressor().fit(X, np.where(places < 4, -9999, y)), new, truth) < 1.3 * clean
    weighted = GPRegressor().fit(X, np.where(places < 30, -9999, y), 1.0 * (places >= 30))
    assert rmse(weighted, new, truth) < 1.3 * clean


def test_an_identifier_and_a_single_date_are_ignored(rng):
    x = rng.uniform(-1, 1, 100)
    X = pd.DataFrame({"x": x, "id": [f"row {i}" for i in range(100)], "at": pd.Timestamp("2020")})
    model = GPRegressor().fit(X, 1e5 * (np.sin(3 * x) + 0.1 * rng.normal(size=100)))
    assert rmse(model, X.assign(at=pd.Timestamp("2021")), 1e5 * np.sin(3 * x)) < 5e3


@both
def test_a_stream_learns_a_declared_label_that_comes_late(rng, regressor):
    X, f = machines(rng, 600, np.array([0.0, 1.0, -1.0, 2.0]))
    order, model = np.argsort(X["machine"] == 3, kind="stable"), regressor()
    for rows in np.array_split(order, 6):
        model.partial_fit(X.iloc[rows], f[rows] + 0.05 * rng.normal(size=len(rows)))
    assert rmse(model, X, f) < 0.1


def days(rng):
    i = np.arange(230)
    columns = {
        "at": np.datetime64("2020-01-01", "us") + i * np.timedelta64(1, "D"),
        "shop": rng.choice(["a", "b"], 230),
    }
    return columns, np.sin(2 * np.pi * i / 7) + 0.005 * i + 0.1 * rng.normal(size=230)


@every
def test_pandas_polars_and_arrow_give_the_same_forecast(rng, regressor):
    columns, y = days(rng)
    expected = regressor().fit(pd.DataFrame(columns)[:200], y[:200]).predict(pd.DataFrame(columns))
    assert np.std(expected[200:] - y[200:]) < 0.25
    frame = pl.DataFrame(columns)
    model = pickle.loads(pickle.dumps(regressor().fit(frame[:200], pl.Series(y[:200]))))
    zoned = pl.col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    for form in [
        pa.table(columns),
        frame.with_columns(
            pl.col("at").dt.cast_time_unit("ms"), pl.col("shop").cast(pl.Categorical)
        ),
        frame.with_columns(pl.col("at").cast(pl.Date)),
        frame.with_columns(zoned),
    ]:
        assert_array_equal(model.predict(form), expected)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.select("shop", "at"))


@both
def test_a_stream_refuses_nulls_by_name(regressor):
    times = [np.datetime64("2020-01-01", "us").item(), None]
    for make in (pd.DataFrame, pl.DataFrame, pa.table):
        for name, values in [("at", times), ("size", [1, None])]:
            with pytest.raises(ValueError, match=f"'{name}' of X holds NaN, NaT or null"):
                regressor().fit(make({name: values}), [1, 2])


def test_missing_values_are_filled_and_their_absence_is_learned_from(rng):
    X, missing = rng.uniform(-1, 1, (300, 3)), rng.random(300) < 0.2
    f = X[:, 0] + np.where(missing, 3, np.sin(3 * X[:, 1]))
    X[missing, 1], X[:, 2], y = np.nan, np.nan, f + 0.05 * rng.normal(size=300)
    model = GPRegressor().fit(X, y)
    assert rmse(model, X, f) < 0.05
    assert model.feature_importances_[1] > 0.6 and model.feature_importances_[2] == 0
    for frame in (pd.DataFrame(X).astype("Float64"), pl.DataFrame(X).fill_nan(None)):
        assert_array_equal(GPRegressor().fit(frame, y).predict(frame), model.predict(X))
    assert np.isfinite(model.predict([[np.nan] * 3], return_std=True, include_noise=True)).all()
    with pytest.raises(ValueError, match="'b' of X holds infinity"):
        GPRegressor().fit(pd.DataFrame({"b": [1, np.inf]}), [1, 2])
