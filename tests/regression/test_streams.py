"""`partial_fit` with its defaults, on streams that change or start badly."""

import pickle

import numpy as np
import pytest

import series
from klrl.sklearn import KompRegressor, OnlineGPRegressor
from regressors import both, coverage, rmse

pytestmark = pytest.mark.portable

PROBES = np.linspace(-2.9, 2.9, 200)[:, None]


def sine(rng, n, noise=0.3):
    x = rng.uniform(-3, 3, (n, 1))
    return x, np.sin(x[:, 0]) + noise * rng.normal(size=n)


def feed(model, X, y, batch):
    """Learns the rows in batches. Returns the coverage of each later row's batch, beforehand."""
    covered = []
    for first in range(0, len(X), batch):
        rows = X[first : first + batch], y[first : first + batch]
        if first and isinstance(model, OnlineGPRegressor):
            covered += [coverage(model, *rows)] * len(rows[0])
        model.partial_fit(*rows)
    return np.array(covered)


@pytest.mark.parametrize(
    ("regressor", "batch"), [(OnlineGPRegressor, 1), (OnlineGPRegressor, 500), (KompRegressor, 100)]
)
def test_a_start_without_signal_is_outgrown(rng, regressor, batch):
    x, y = sine(rng, 4000)
    y[:1200] = 0
    covered = feed(model := regressor(), x, y, batch)
    assert rmse(model, PROBES, np.sin(PROBES[:, 0])) < 0.05
    assert model.noise_std_ == pytest.approx(0.3, rel=0.15)
    assert regressor is KompRegressor or 0.92 < covered[1500:].mean() < 0.98


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_column_that_starts_constant_comes_to_matter(rng, unit):
    X = rng.uniform(-3, 3, (3000, 2))
    X[:1200, 1] = 0
    y, X = np.sin(X).sum(axis=1) + 0.1 * rng.normal(size=3000), X * [1, unit]
    feed(model := OnlineGPRegressor(), X[:2500], y[:2500], 100)
    assert rmse(model, X[2500:], y[2500:]) < 0.115
    assert 0.9 < coverage(model, X[2500:], y[2500:]) < 0.98


@both
@pytest.mark.parametrize("shift", [0.5, -3, 1000])
def test_a_level_shift_is_followed_and_the_shape_kept(rng, regressor, shift):
    model = regressor().fit(*sine(rng, 5000))
    x, y = sine(rng, 200)
    feed(model, x, y + shift, 5)
    errors = model.predict(PROBES) - np.sin(PROBES[:, 0]) - shift
    assert abs(errors.mean()) < 0.1
    assert errors.std() < 0.03  # which the new rows alone could not give


@both
def test_a_new_function_replaces_the_old(rng, regressor):
    model = regressor().fit(*sine(rng, 5000))
    x, y = sine(rng, 500)
    feed(model, x, -y, 10)
    assert rmse(model, PROBES, -np.sin(PROBES[:, 0])) < 0.07


@both
def test_outliers_and_a_burst_of_noise_lose_nothing(rng, regressor):
    x, y = sine(rng, 3000)
    y[500::97], y[2000:2060] = 99999, y[2000:2060] + 3 * rng.normal(size=60)
    feed(model := regressor(), x, y, 20)
    assert rmse(model, PROBES, np.sin(PROBES[:, 0])) < 0.05
    assert model.noise_std_ == pytest.approx(0.3, rel=0.25)


def test_retuning_keeps_what_the_forgotten_rows_taught(rng):
    model = OnlineGPRegressor(tuning_size=150)
    feed(model, *sine(rng, 30_000), 1000)
    before, x = model.kernel_, rng.uniform(4, 6, (600, 1))
    feed(model, x, np.sin(12 * x[:, 0]) + 0.3 * rng.normal(size=600), 50)
    assert model.kernel_.length_scale < before.length_scale / 3
    assert rmse(model, x, np.sin(12 * x[:, 0])) < 0.1
    assert rmse(model, PROBES, np.sin(PROBES[:, 0])) < 0.04  # 0.13 from the remembered rows alone


@pytest.mark.parametrize(
    ("make", "batch"), [(series.temperatures, 1), (series.temperatures, 24), (series.prices, 25)]
)
def test_intervals_hold_in_file_order(rng, make, batch):
    covered = feed(OnlineGPRegressor(tuning_size=400), *make(rng, 2000), batch)
    assert 0.9 < covered.mean() < 0.99
    assert min(quarter.mean() for quarter in np.array_split(covered, 4)) > 0.8


@both
@pytest.mark.parametrize("batch", [20, 300])
def test_a_series_in_time_order_is_learned_whole(rng, regressor, batch):
    X, y = series.carbon_dioxide(rng, 25)
    test = rng.random(len(X)) < 0.2
    feed(model := regressor(), X[~test], y[~test], batch)
    assert rmse(model, X[test], y[test]) < 0.4


def test_memory_is_flat_over_a_million_rows(rng):
    model, sizes = OnlineGPRegressor(max_size=20, tuning_size=100), []
    for _ in range(100):
        sizes.append(len(pickle.dumps(model.partial_fit(*sine(rng, 10_000)))))
    assert max(sizes[10:]) < 1.2 * max(sizes[:10]) < 60_000
    assert rmse(model, PROBES, np.sin(PROBES[:, 0])) < 0.02
