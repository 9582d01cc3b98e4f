"""`klrl.GP` through its public calls."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import klrl
from helpers import ctrl_c
from regressors import rmse

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("error")]


def ridge(rng, n, d=4):
    """It varies along one slanted direction."""
    X = rng.uniform(-1, 1, (n, d))
    f = np.sin(4 * (X[:, 0] + X[:, 1] - X[:, 2]))
    return X, f + 0.05 * rng.normal(size=n), f


def field(rng, n):
    """It has far more detail than the global part can hold."""
    X = rng.uniform(size=(n, 2))
    f = np.sin(40 * X[:, 0] + 3 * np.sin(20 * X[:, 1])) * np.cos(30 * X[:, 1])
    return X, f + 0.05 * rng.normal(size=n), f


def covered(gp, X, y):
    mean, std = gp.predict(X, return_std=True, include_noise=True)
    return np.abs(y - mean) <= 1.96 * std


@pytest.fixture(scope="module", params=["exact", "neighbours", "capped", "given", "warped"])
def fitted(request):
    rng = np.random.default_rng(0)
    if request.param == "warped":
        X = rng.lognormal(0, 2, (300, 2))
        return klrl.GP().fit(X, np.sin(2 * np.log(X[:, 0])) + 0.1 * rng.normal(size=300)), X
    X, y, _ = field(rng, 1200) if request.param in ("neighbours", "given") else ridge(rng, 300)
    gp = {
        "exact": klrl.GP(),
        "neighbours": klrl.GP(max_size=20, neighbours=30),
        "capped": klrl.GP(max_size=20, neighbours=0),
        "given": klrl.GP(klrl.Matern(0.05), 0.01, max_size=20),
    }[request.param]
    return gp.fit(X, 5 * y), X


def test_with_a_kernel_and_noise_it_is_the_exact_gp(rng):
    (X, y, _), weights = ridge(rng, 90), rng.uniform(0.2, 3, 90)
    X[1], y[1], new = X[0], y[0], rng.normal(size=(7, 4))
    gp = klrl.GP(klrl.Matern(0.7, variance=2), 0.03).fit(X, y + 3, weights)
    exact = GaussianProcessRegressor(
        2 * kernels.Matern(0.7, nu=2.5), alpha=0.03 / weights, optimizer=None
    )
    mean, covariance = exact.fit(X, y + 3).predict(new, return_cov=True)
    assert_allclose(gp.predict(new, return_cov=True)[1], covariance, atol=1e-8)
    expected = mean, np.sqrt(covariance.diagonal() + 0.03)
    assert_allclose(gp.predict(new, True, include_noise=True), expected, atol=1e-8)


def test_a_given_kernel_on_many_rows_is_close_to_its_exact_gp(rng):
    (X, y, _), new, kernel = field(rng, 1500), rng.uniform(size=(200, 2)), klrl.Matern(0.06)
    mean, std = klrl.GP(kernel, 0.01).fit(X, y).predict(new, True)
    near_mean, near_std = klrl.GP(kernel, 0.01, max_size=50).fit(X, y).predict(new, True)
    assert_allclose(near_mean, mean, atol=0.02)
    assert_allclose(near_std, std, rtol=0.25)


@pytest.mark.parametrize("options", [{}, {"max_size": 30}])
def test_a_given_noise_is_kept_and_a_given_kernel_gets_its_noise(rng, options):
    X = rng.uniform(-1, 1, (400, 2))
    y = np.sin(2 * X).sum(axis=1) + 0.05 * rng.normal(size=400)
    assert klrl.GP(noise=9.0, **options).fit(X, 50 * y).noise_std == pytest.approx(3)
    found = klrl.GP(klrl.RBF(0.5), **options).fit(X, y).noise_std
    assert found == pytest.approx(0.05, rel=0.5)


def test_the_metric_finds_a_slanted_direction_and_says_so(rng):
    (X, y, _), (new, _, truth) = ridge(rng, 300, 5), ridge(rng, 500, 5)
    gp = klrl.GP().fit(X * [1, 100, 1, 1, 1], y)
    assert rmse(gp, new * [1, 100, 1, 1, 1], truth) < 0.05
    assert_allclose(gp.importances, [1 / 3, 1 / 3, 1 / 3, 0, 0], atol=0.08)
    shares, directions = gp.directions
    assert shares[0] > 0.98 and abs(directions[0] @ [1, 1, -1, 0, 0]) > 0.99 * np.sqrt(3)


def test_neighbours_take_up_what_the_points_leave(rng):
    (X, y, _), (new, targets, truth) = field(rng, 8000), field(rng, 2000)
    gp = klrl.GP(max_size=30).fit(X, y)
    assert gp.size <= 30 and rmse(gp, new, truth) < 0.05
    assert 0.92 < covered(gp, new, targets).mean() < 0.98
    assert gp.predict([[9.0, 9.0]], return_std=True)[1] > 0.3


def test_a_sorted_series_is_learned_whole(rng):
    t = np.sort(rng.uniform(0, 900, 6000))
    f = np.sin(2 * t) * np.cos(0.7 * t)
    errors = klrl.GP().fit(t, f + 0.1 * rng.normal(size=6000)).predict(t) - f
    assert errors.reshape(4, -1).std(axis=1).max() < 0.08


@pytest.mark.parametrize("n", [1000, 6000])
def test_intervals_follow_noise_that_varies(rng, n):
    x = rng.uniform(size=n + 5000)
    y = np.sin(6 * x) + 0.02 * 50**x * rng.normal(size=len(x))
    inside = covered(klrl.GP().fit(x[:n], y[:n]), x[n:], y[n:])
    for fifth in range(5):
        assert 0.88 < inside[(5 * x[n:]).astype(int) == fifth].mean() < 0.99


def test_a_large_additive_table_gets_an_additive_kernel(rng):
    X = rng.uniform(-1, 1, (6000, 8))
    f = np.sin(5 * X).sum(axis=1)
    gp = klrl.GP().fit(X[:5500], f[:5500] + 0.1 * rng.normal(size=5500))
    assert rmse(gp, X[5500:], f[5500:]) < 0.05


def test_covariances_samples_and_deviations_agree(fitted):
    gp, X = fitted
    new = np.vstack([X[:3] * 1.001, X[:3] * 1.01, X[:1] + 5])
    mean, std = gp.predict(new, return_std=True, include_noise=True)
    same_mean, covariance = gp.predict(new, return_cov=True, include_noise=True)
    assert_allclose([same_mean, covariance.diagonal()], [mean, std**2], rtol=1e-6)
    assert np.linalg.eigvalsh(gp.predict(new, return_cov=True)[1]).min() > -1e-8
    draws = gp.sample(new, 20_000, include_noise=True, rng=0)
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.05)
    assert_allclose((np.cov(draws) - covariance) / np.outer(std, std), 0, atol=0.06)
    assert gp.sample(X[:0], 2).shape == (0, 2) and gp.predict(X[:0], return_cov=True)[1].shape == (
        0,
        0,
    )


def test_gradients_are_the_means_slopes(fitted):
    gp, X = fitted
    new, steps = 1.01 * X[:5], 1e-6 * np.eye(X.shape[1])
    differences = [gp.predict(new + step) - gp.predict(new - step) for step in steps]
    assert_allclose(gp.gradient(new), np.transpose(differences) / 2e-6, rtol=1e-3, atol=1e-2)


def test_it_saves_and_pickles_exactly(fitted, tmp_path):
    gp, X = fitted
    gp.save(tmp_path / "gp.klrl")
    for restored in (klrl.load(tmp_path / "gp.klrl"), pickle.loads(pickle.dumps(gp))):
        assert_array_equal(restored.predict(X[:9], True), gp.predict(X[:9], True))
        assert_array_equal(restored.importances, gp.importances)


def test_a_capped_model_warm_starts_and_becomes_kernel_functions(rng):
    (X, y, _), (new, _, truth) = ridge(rng, 900), ridge(rng, 300)
    Y, gp = np.c_[y, 7 + 3 * X[:, 3] + np.cos(3 * X[:, 0])], klrl.GP(max_size=40, neighbours=0)
    before = rmse(
        gp.fit(X[:200], Y[:200]), new, np.c_[truth, 7 + 3 * new[:, 3] + np.cos(3 * new[:, 0])]
    )
    gp.fit(X, Y, warm_start=True)
    assert gp.size <= 40 and np.std(gp.predict(new)[:, 0] - truth) < min(0.03, 1.5 * before)
    assert_allclose(np.hstack([f(new) for f in gp.kernel_functions()]), gp.predict(new), atol=1e-6)
    assert gp.gradient(new).shape == (300, 2, 4) and gp.sample(new[:3], 5).shape == (3, 2, 5)
    with pytest.raises(ValueError, match="4 columns and 2 outputs"):
        gp.fit(X, y, warm_start=True)


@pytest.mark.parametrize("options", [{}, {"max_size": 20, "neighbours": 0}])
def test_a_constant_column_is_ignored_until_a_warm_start_sees_it_vary(rng, options):
    X = rng.uniform(-1, 1, (400, 4))
    y = np.sin(3 * X[:, 0]) + 0.05 * rng.normal(size=400)
    X[:, 3] = 1e5 + 100 * X[:, 3]
    constant = np.c_[X[:, :3], np.full(400, 1e5)]
    gp = klrl.GP(**options).fit(constant, y)
    assert_array_equal(gp.predict(X, return_std=True), gp.predict(constant, return_std=True))
    assert_allclose(gp.kernel_functions()[0](X)[:, 0], gp.predict(X), atol=1e-6)
    y += (X[:, 3] - 1e5) / 100
    assert rmse(gp.fit(X[:300], y[:300], warm_start=True), X[300:], y[300:]) < 0.07


def test_a_warm_start_finds_a_use_for_a_column_that_was_left_out(rng):
    X = rng.uniform(-1, 1, (400, 8))
    y = np.sin(3 * X[:, 0]) + 0.05 * rng.normal(size=400)
    gp = klrl.GP().fit(X[:300], y[:300])
    assert gp.importances[1:].max() < 1e-9
    y += np.cos(3 * X[:, 1])
    assert rmse(gp.fit(X[:300], y[:300], warm_start=True), X[300:], y[300:]) < 0.1


def test_the_mean_stays_between_a_floor_and_a_ceiling_where_targets_pile_up(rng):
    X, far = rng.uniform(-1, 1, (300, 2)), 3 * rng.normal(size=(200, 2))
    y = 3 * X[:, 0] + 0.1 * rng.normal(size=300)
    gp = pickle.loads(pickle.dumps(klrl.GP().fit(X, y.clip(-1, 2))))
    means = gp.predict(np.r_[X, far])
    assert_allclose([means.min(), means.max()], [-1, 2])
    assert_array_equal(gp.predict(np.r_[X, far], return_std=True)[0], means)
    assert not gp.gradient(np.r_[X, far])[means == means.min()].any()
    # Whole numbers have many rows at their extremes too, but no more than beside them.
    assert klrl.GP().fit(X, np.floor(y.clip(-2.9, 2.9))).predict([[1.5, 0]]) > 2.2


def test_a_table_of_middle_size_gets_the_exact_gp_with_a_full_metric(rng):
    X, turn = rng.uniform(-1, 1, (2100, 5)), rng.normal(size=(5, 5)) * [3, 1.5, 1, 0.7, 0.5]
    f = np.sin(X @ turn).prod(axis=1)
    gp = klrl.GP().fit(X[:1600], f[:1600] + 0.01 * rng.normal(size=1600))
    assert gp.size == 1600 and rmse(gp, X[1600:], f[1600:]) < 0.03


def test_units_order_and_rows_of_no_weight_do_not_matter(rng):
    X, y, _ = ridge(rng, 200)
    plain = klrl.GP().fit(X[:150], y[:150]).predict(X)
    weights = np.r_[np.ones(150), np.zeros(50)]
    assert_array_equal(klrl.GP().fit(X[::-1].tolist(), y[::-1], weights[::-1]).predict(X), plain)
    moved = X * [1e-6, 1e6, 1, 1] + [0, 0, 1.7e9, 0]
    scaled = klrl.GP().fit(moved[:150], 1e-9 * y[:150] + 1, 1e6).predict(moved)
    assert_allclose(1e9 * (scaled - 1), plain, atol=0.05)


@pytest.mark.parametrize("n", [1, 2, 40, 1600])
@pytest.mark.parametrize("options", [{}, {"max_size": 1}, {"max_size": 5, "neighbours": 0}])
def test_degenerate_tables_get_their_mean(rng, n, options):
    X, y = rng.normal(size=(n, 2)), rng.normal(size=n)
    for inputs, targets in [(X, np.full(n, 3.0)), (np.ones((n, 2)), y)]:
        mean, std = klrl.GP(**options).fit(inputs, targets).predict(inputs[:1], True)
        assert mean == pytest.approx(targets.mean(), abs=0.1) and np.isfinite(std).all()


def test_bad_input_is_named_and_with_ctrl_c_leaves_the_last_fit(rng, capsys):
    X, y, _ = ridge(rng, 40)
    with pytest.raises(RuntimeError, match="fit"):
        klrl.GP().predict(X)
    gp = klrl.GP().fit(X, y, progress_bar=True)
    assert "100/100" in capsys.readouterr().err
    before = gp.predict(X)
    for name, value in [
        ("kernel", "rbf"),
        ("noise", 0),
        ("max_size", 10**6),
        ("neighbours", -1),
        ("outliers", "no"),
        ("time_column", 4),
    ]:
        with pytest.raises((TypeError, ValueError), match=name):
            klrl.GP(**{name: value}).fit(X, y)
    for name, table in [
        ("X", (np.nan * X, y)),
        ("y", (X, y[1:])),
        ("X", (1e200 * X, y)),
        ("sample_weight", (X, y, 0)),
        ("1001 columns", (np.ones((3, 1001)), y[:3])),
        ("row", (X[:0], y[:0])),
    ]:
        with pytest.raises(ValueError, match=name):
            gp.fit(*table)
    with pytest.raises(ValueError, match="expected 4"):
        gp.predict(X[:, :2])
    large = ridge(rng, 300_000)[:2]
    with ctrl_c():
        gp.fit(*large)
    assert_array_equal(gp.predict(X), before)
