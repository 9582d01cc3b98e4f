"""Tables that a plain search for the kernel gets wrong in silence, for every regressor."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import klrl
from klrl.sklearn import GPRegressor, OnlineGPRegressor
from regressors import both, coverage, rmse

pytestmark = pytest.mark.portable

# KompRegressor shares all of OnlineGPRegressor's tuning.
each_gp = pytest.mark.parametrize("regressor", [GPRegressor, OnlineGPRegressor])


@each_gp
@pytest.mark.parametrize("seed", range(3))
def test_gross_errors_in_a_twentieth_of_the_rows_are_set_aside(regressor, seed):
    rng = np.random.default_rng(seed)
    X, gross = rng.uniform(-1, 1, (500, 2)), rng.random(500) < 0.05
    errors = np.where(gross, 10, 0.1) * rng.normal(size=500)
    model = regressor().fit(X, np.sin(3 * X[:, 0]) + errors)
    assert rmse(model, X, np.sin(3 * X[:, 0])) < 0.05
    assert model.outlier_mask_[np.abs(errors) > 3].all() and model.outlier_mask_[~gross].sum() < 3


@each_gp
def test_rare_large_targets_count_unless_they_are_to_be_dropped(rng, regressor):
    X, new = rng.uniform(-1, 1, (2, 1000, 3))
    claims = np.arange(1000) % 100 == 0
    y = 10 + X[:, 1] + rng.normal(size=1000) + 1000 * claims
    model = regressor().fit(X, y)
    assert model.predict(new).mean() == pytest.approx(20, rel=0.1) and not model.outlier_mask_.any()
    model = regressor(outliers="drop").fit(X, y)
    assert rmse(model, new, 10 + new[:, 1]) < 0.3 and (model.outlier_mask_ == claims).all()
    y[:] = np.where(np.arange(1000) == 7, 1e4, X[:, 0])
    assert not regressor(outliers="keep").fit(X[:100], y[:100]).outlier_mask_.any()


@each_gp
def test_rare_ones_give_a_flat_rate(rng, regressor):
    X, y = rng.uniform(-1, 1, (1000, 3)), 1.0 * (np.arange(1000) % 100 == 0)
    model = regressor().fit(X, y)
    assert model.predict(X).max() < 0.1
    assert model.noise_std_ == pytest.approx(0.1, rel=0.3)


@each_gp
def test_two_interacting_columns_are_found_among_thirty(rng, regressor):
    X = rng.uniform(-1, 1, (900, 30))
    f = np.sin(4 * X[:, 7]) * np.sin(4 * X[:, 20])
    model = regressor().fit(X[:500], f[:500] + 0.1 * rng.normal(size=500))
    assert rmse(model, X[500:], f[500:]) < (0.05 if regressor is GPRegressor else 0.09)


@each_gp
def test_a_sum_over_ten_columns_is_found(rng, regressor):
    X = rng.uniform(-1, 1, (900, 10))
    f = np.sin(5 * X).sum(axis=1)
    model = regressor().fit(X[:500], f[:500] + 0.1 * rng.normal(size=500))
    assert rmse(model, X[500:], f[500:]) < 0.1


@each_gp
def test_outputs_may_depend_on_columns_of_their_own(rng, regressor):
    X, new = rng.uniform(-1, 1, (2, 200, 6))
    model = regressor().fit(X, np.sin(4 * X) + 0.02 * rng.normal(size=X.shape))
    assert rmse(model, new, np.sin(4 * new)) < 0.025


@each_gp
def test_copies_of_rows_change_nothing(rng, regressor):
    X = rng.uniform(-1, 1, (200, 3))
    y = np.sin(3 * X[:, 0]) + 0.3 * rng.normal(size=200)
    once, copied = regressor().fit(X, y), regressor().fit(np.tile(X, (5, 1)), np.tile(y, 5))
    assert copied.noise_std_ == pytest.approx(once.noise_std_)
    assert rmse(copied, X, once.predict(X)) < 1e-6


@pytest.mark.parametrize(("copies", "level"), [(40, 0), (200, 0), (0, 1e5), (0, 1e7)])
def test_fit_kernel_is_not_misled_by_copies_or_a_high_level(rng, copies, level):
    x = rng.uniform(0, 10, 200)
    y, rows = level + np.sin(x) + 0.1 * rng.normal(size=200), np.r_[:200, :copies]
    fit = klrl.fit_kernel(klrl.RBF() + 1.0, x[rows], y[rows])
    assert fit.noise == pytest.approx(0.01, rel=0.4)
    assert rmse(klrl.OnlineGP(fit.kernel, fit.noise).update(x, y), x, level + np.sin(x)) < 0.05
    with pytest.raises(ValueError, match="subtract"):
        klrl.fit_kernel(klrl.RBF() + 1.0, x, y + 1e12)


def test_a_full_dictionary_has_true_intervals_and_names_the_remedy(rng):
    X, waves = rng.uniform(size=(7000, 2)), 30 * rng.normal(size=(2, 100))
    y = np.cos(X @ waves + rng.uniform(0, 7, 100)).sum(axis=1) / 7 + 0.1 * rng.normal(size=7000)
    with pytest.warns(ConvergenceWarning, match="GPRegressor"):
        model = OnlineGPRegressor(max_size=100, tuning_size=300).fit(X[:6000], y[:6000])
    assert 0.92 < coverage(model, X[6000:], y[6000:]) < 0.98


@both
@pytest.mark.parametrize("batch", [7, 100])
def test_a_stream_skips_a_run_of_one_code(rng, regressor, batch):
    x = rng.uniform(-3, 3, (700, 1))
    y = np.sin(x[:, 0]) + 0.1 * rng.normal(size=700)
    y[400:460], model = -9999, regressor().fit(x[:300], y[:300])
    for first in range(300, 700, batch):
        model.partial_fit(x[first : first + batch], y[first : first + batch])
    assert rmse(model, x, np.sin(x[:, 0])) < 0.05
