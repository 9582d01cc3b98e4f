import copy
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import klrl
import oracles
from helpers import array_forms, assert_same_state, copies_of, ctrl_c, spoiled_forms, threads
from klrl import _core

LORENZ = Path(__file__).parents[2] / "shared" / "data" / "lorenz.dat"


class DenseStream:
    """The same filter over the function's values at the dictionary, solving afresh each time."""

    def __init__(self, kernel, noise, novelty, max_size, forgetting, dimension, outputs):
        self.kernel, self.noise, self.novelty = kernel, noise, novelty
        self.max_size, self.forgetting = max_size, forgetting
        self.points, self.mean = np.empty((0, dimension)), np.empty((0, outputs))
        self.covariance, self.K = np.empty((0, 0)), np.empty((0, 0))
        self.log_likelihood, self.usage = 0.0, np.ones(max_size)

    def project(self, x):
        k = oracles.gram(self.kernel, np.vstack([self.points, x]), x[None])[:, 0]
        a = np.linalg.solve(self.K, k[:-1])
        return a, k[-1] - a @ k[:-1], k[-1]

    def predict(self, x):
        a, residual, _ = self.project(x)
        return a @ self.mean, np.sqrt(residual + a @ self.covariance @ a)

    def update(self, x, y):
        self.mean *= np.sqrt(self.forgetting)
        self.covariance = self.forgetting * self.covariance + (1 - self.forgetting) * self.K
        a, residual, prior = self.project(x)
        has_room = len(a) < self.max_size
        if residual > self.novelty * prior and (has_room or residual > 0.1 * self.noise):
            extend = np.vstack([np.eye(len(a)), a])
            self.mean, self.covariance = extend @ self.mean, extend @ self.covariance @ extend.T
            self.covariance[-1, -1] += residual
            self.points = np.vstack([self.points, x])
            self.K = oracles.gram(self.kernel, self.points)
            a, residual = np.eye(len(a) + 1)[-1], 0
        gain, error = self.covariance @ a, y - a @ self.mean
        variance = self.noise + residual + a @ gain
        self.mean += np.outer(gain, error) / variance
        self.covariance -= np.outer(gain, gain) / variance
        self.log_likelihood -= np.sum(error**2 / variance + np.log(2 * np.pi * variance)) / 2
        if len(self.points) > self.max_size:
            inverse = np.linalg.inv(self.K)
            usage = np.r_[self.usage * (1 - 1 / len(a)) + np.minimum(extend[-1] ** 2, 1), 1]
            loss = usage * np.sum((inverse @ self.mean) ** 2, axis=1) / np.diag(inverse) ** 2
            keep = np.delete(np.arange(len(loss)), loss[:-1].argmin())
            self.points, self.mean, self.usage = self.points[keep], self.mean[keep], usage[keep]
            self.K, self.covariance = self.K[keep][:, keep], self.covariance[keep][:, keep]


def stream(rng, n, dimension=2, outputs=None):
    X = rng.uniform(-2, 2, (n, dimension))
    y = np.sin(X @ rng.normal(size=(dimension, outputs or 1)))
    y += 0.1 * rng.normal(size=y.shape)
    return X, y if outputs else y[:, 0]


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 7, 8, 9, 23, 24, 25, 70])
def test_equals_the_exact_gp_when_nothing_is_sparsified(rng, n):
    X, y = stream(rng, n, 3, outputs=2)
    gp = klrl.OnlineGP(klrl.Matern([1.0, 2.0, 0.7], variance=1.5), 0.03, novelty=0).update(X, y)
    kernel = 1.5 * kernels.Matern([1.0, 2.0, 0.7], nu=2.5)
    exact = GaussianProcessRegressor(kernel, alpha=0.03, optimizer=None).fit(X, y)
    assert (gp.size, gp.n_samples) == (n, n)
    assert gp.log_likelihood == pytest.approx(exact.log_marginal_likelihood_value_, abs=1e-7)
    for count in (1, 7, 8, 13, 250):
        probes = rng.uniform(-2, 2, (count, 3))
        mean, std = gp.predict(probes, return_std=True)
        exact_mean, exact_std = exact.predict(probes, return_std=True)
        assert_allclose(mean, exact_mean, atol=1e-9)
        assert_allclose(std, exact_std[:, 0], atol=1e-9)
        assert_array_equal(gp.predict(probes), mean)
        assert_allclose(gp.kernel.matvec(probes, gp.points, gp.weights), mean, atol=1e-12)


@pytest.mark.parametrize("forgetting", [1.0, 0.98])
@pytest.mark.parametrize(
    ("novelty", "max_size"), [(0.2, 500), (0.02, 500), *((1e-3, m) for m in (1, 3, 8, 9, 16, 27))]
)
def test_follows_the_dense_filter(rng, novelty, max_size, forgetting):
    X, y = stream(rng, 300, outputs=2)
    kernel = klrl.RBF(0.8)
    dense = DenseStream(kernel, 0.05, novelty, max_size, forgetting, 2, 2)
    expected = []
    for x, target in zip(X, y, strict=True):
        expected.append(dense.predict(x))
        dense.update(x, target)
    gp = klrl.OnlineGP(kernel, 0.05, novelty=novelty, max_size=max_size, forgetting=forgetting)
    means, stds = gp.predict_update(X, y, return_std=True)
    assert_array_equal(gp.points, dense.points)
    assert_allclose(means, [mean for mean, _ in expected], atol=1e-7)
    assert_allclose(stds, [std for _, std in expected], atol=1e-7)
    assert gp.log_likelihood == pytest.approx(dense.log_likelihood, abs=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"forgetting": 0.99}, {"max_size": 30}, {"novelty": 0.05}], ids=str
)
def test_rows_chunks_and_whole_give_one_model(rng, options):
    X, y = stream(rng, 900)
    rows, chunks, whole = (klrl.OnlineGP(klrl.RBF(1.2), **options) for _ in range(3))
    before = []
    for i in range(len(X)):
        before.append(rows.predict(X[i : i + 1])[0])
        rows.update(X[i : i + 1], y[i : i + 1])
    for part in np.split(np.arange(len(X)), np.sort(rng.integers(len(X), size=30))):
        chunks.update(X[part], y[part])
    assert_allclose(whole.predict_update(X, y), before, atol=1e-7)
    for gp in (chunks, whole):
        assert_array_equal(gp.points, rows.points)
        assert_allclose(gp.predict(X, True), rows.predict(X, True), atol=1e-7)
        assert gp.log_likelihood == pytest.approx(rows.log_likelihood, abs=1e-5)


@pytest.mark.parametrize("n", [1, 9, 60])
@pytest.mark.parametrize("novelty", [0, None])
def test_covariance_and_row_noises_match_a_dense_gp(rng, n, novelty):
    kernel = klrl.Matern([1.0, 2.0]) * klrl.Periodic(2.0, dims=0) + klrl.Linear(0.3)
    (X, y), probes = stream(rng, n, outputs=2), rng.uniform(-2, 2, (21, 2))
    X, y, noises = np.tile(X, (3, 1)), np.tile(y, (3, 1)), rng.uniform(0.01, 1, 3 * n)
    gp = klrl.OnlineGP(kernel, novelty=novelty).update(X, y, noise=noises)
    cross = oracles.gram(kernel, probes, X)
    gain = np.linalg.solve(oracles.gram(kernel, X) + np.diag(noises), cross.T).T
    mean, covariance = gp.predict(probes, return_cov=True)
    assert_allclose(mean, gain @ y, atol=1e-8)
    assert_allclose(covariance, oracles.gram(kernel, probes) - gain @ cross.T, atol=1e-8)
    assert_array_equal(covariance, covariance.T)
    assert_allclose(covariance.diagonal(), gp.predict(probes, True)[1] ** 2, atol=1e-10)


def test_one_noise_for_a_batch_is_that_noise_for_each_row(rng):
    X, y = stream(rng, 200)
    own = klrl.OnlineGP(klrl.RBF(), 0.3, max_size=20).predict_update(X, y, True)
    given = klrl.OnlineGP(klrl.RBF(), max_size=20).predict_update(X, y, True, noise=0.3)
    assert_array_equal(own, given)
    gp = klrl.OnlineGP(klrl.RBF())
    for bad in (0, -1, np.nan, np.ones(199), np.ones((200, 1)), np.r_[np.ones(199), 0]):
        with pytest.raises(ValueError, match=r"^noise"):
            gp.update(X, y, noise=bad)
    assert gp.n_samples == 0


@pytest.mark.parametrize("outputs", [None, 2])
def test_samples_have_the_posteriors_moments(rng, outputs):
    gp = klrl.OnlineGP(klrl.RBF(), 0.1).update(*stream(rng, 10, outputs=outputs))
    probes = np.repeat(rng.uniform(-2, 2, (4, 2)), 2, axis=0)  # so the covariance is singular
    mean, covariance = gp.predict(probes, return_cov=True)
    draws = gp.sample(probes, n_samples=40_000, rng=0)
    assert draws.shape == (*mean.shape, 40_000)
    assert_allclose(draws.mean(axis=-1), mean, atol=0.02)
    expected = np.kron(covariance, np.eye(outputs or 1))
    assert_allclose(np.cov(draws.reshape(mean.size, -1)), expected, atol=0.02)
    assert_allclose(draws[0], draws[1], atol=1e-5)
    assert_array_equal(gp.sample(probes, 3, rng=1), gp.sample(probes, 3, rng=1))
    assert gp.sample(probes[:0], 3).shape == (0, *mean.shape[1:], 3)


@pytest.mark.parametrize("outputs", [None, 3])
@pytest.mark.parametrize("n", [0, 5, 300])
def test_gradients_match_finite_differences(rng, n, outputs):
    kernel = klrl.Matern([0.7, 1.5]) + klrl.Polynomial(variance=0.1) * klrl.RationalQuadratic()
    gp = klrl.OnlineGP(kernel, 0.05, max_size=37).update(*stream(rng, n, outputs=outputs))
    probes = rng.uniform(-3, 3, (11, 2))
    moved = [[gp.predict(probes + s * step, True) for s in (1, -1)] for step in 1e-5 * np.eye(2)]
    for which, found in enumerate(gp.gradient(probes, return_std=True)):
        slopes = [(above[which] - below[which]) / 2e-5 for above, below in moved]
        assert_allclose(found, np.stack(slopes, axis=-1), atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_points_that_matter_beside_the_noise_are_kept_however_large_the_prior(seed):
    rng = np.random.default_rng(seed)
    X, probes, kernel = *rng.uniform(-1.5, 1.5, (2, 6, 2)), klrl.RBF(600, 1e6)
    gp = klrl.OnlineGP(kernel, 1e-5).update(X, X[:, 0])
    cross, own = oracles.gram(kernel, probes, X), oracles.gram(kernel, X) + 1e-5 * np.eye(6)
    exact = np.sqrt(1e6 - np.sum(cross * np.linalg.solve(own, cross.T).T, axis=1))
    assert_allclose(
        gp.predict(probes, True)[1], exact, rtol=0.2
    )  # the jitter is a tenth of the noise


def test_predicts_the_prior_until_an_update_fixes_the_shapes():
    gp = klrl.OnlineGP(klrl.RBF(variance=4.0))
    assert_array_equal(gp.predict(np.ones((9, 3)), return_std=True), [[0] * 9, [2] * 9])
    gp.update(np.empty((0, 5)), np.empty((0, 2)))
    with pytest.raises(ValueError, match="y must be finite and at most"):
        gp.update([[0, 1, 2]], [1e200])
    assert (gp.size, gp.n_samples, gp.log_likelihood) == (0, 0, 0)
    assert gp.update([0.0, 1.0], [[1.0], [2.0]]).predict([0.5]).shape == (1, 1)
    assert gp.predict_update([0.5], 1.0).shape == (1,)
    assert gp.predict(np.empty((0, 1)), return_std=True)[1].shape == (0,)


def test_identical_points_are_one_point_with_every_target():
    gp = klrl.OnlineGP(klrl.RBF(), noise=0.5, novelty=0).update(np.ones(4), [1, 2, 3, 6])
    assert gp.size == 1
    assert (
        klrl.OnlineGP(klrl.RBF(), 1e-30).update(np.tile([0.0, 1e-3, 1], 99), np.ones(297)).size == 3
    )
    assert_allclose(gp.predict([1], True), [[12 / 4.5], [np.sqrt(0.5 / 4.5)]], atol=1e-10)


def test_points_without_variance_teach_nothing():
    gp = klrl.OnlineGP(klrl.Linear(), noise=1.0).update(np.zeros(40), np.ones(40))
    assert gp.size == 0
    assert_allclose(gp.update([1.0], [4.0]).predict([0.0, 1.0]), [0, 2])


def test_the_origin_does_not_matter(rng):
    t = rng.integers(0, 400, 300) / 16
    near, far = (
        klrl.OnlineGP(klrl.RBF(), max_size=25).update(t + origin, np.sin(t)).predict(t + origin)
        for origin in (0, 1.7e9)
    )
    assert_allclose(near, far, atol=1e-8)


def test_variances_stay_between_zero_and_the_prior(rng):
    kernel, x = 0.1 * klrl.Polynomial(2), rng.uniform(0, 5, 10)
    probes = np.linspace(0, 5, 100)
    mean, std = klrl.OnlineGP(kernel, noise=1e-10).update(x, x**2).predict(probes, True)
    assert np.all((std >= 0) & (std**2 <= kernel.diag(probes)))
    assert std.max() < 1e-3
    assert_allclose(mean, probes**2, atol=1e-5)


@pytest.mark.parametrize("noise", [1e-10, 1e-30])
@pytest.mark.parametrize("max_size", [12, 500])
def test_nearly_noiseless_streams_stay_accurate(rng, noise, max_size):
    x = rng.uniform(0, 5, 20_000)
    gp = klrl.OnlineGP(klrl.RBF(), noise, novelty=0, max_size=max_size).update(x, np.sin(x))
    assert rmse(gp.predict(x), np.sin(x)) < 1e-2


@pytest.mark.portable
def test_sorted_inputs_are_as_accurate_as_the_exact_gp(rng):
    x, probes = np.linspace(0, 20, 4000), np.linspace(0, 20, 333)
    y = np.sin(x) + 0.01 * rng.normal(size=len(x))
    exact = GaussianProcessRegressor(kernels.RBF(), alpha=1e-4, optimizer=None).fit(x[:, None], y)
    gp = klrl.OnlineGP(klrl.RBF(), noise=1e-4).update(x, y)
    exact_error = rmse(exact.predict(probes[:, None]), np.sin(probes))
    assert rmse(gp.predict(probes), np.sin(probes)) < 1.1 * exact_error


def test_forgetting_survives_a_million_identical_inputs():
    gp = klrl.OnlineGP(klrl.RBF(), forgetting=0.999).update(np.zeros(10**6), np.ones(10**6))
    mean, std = gp.predict([0.0, 50.0], return_std=True)
    assert_allclose(mean, [1, 0], atol=0.01)
    assert 0 < std[0] < 0.1
    assert std[1] == 1


def test_forgetting_tracks_a_change(rng):
    x = rng.uniform(0, 5, 2000)
    y = np.sin(x) * np.repeat([1, -1], 1000)
    errors = [
        rmse(klrl.OnlineGP(klrl.RBF(), forgetting=rate).update(x, y).predict(x), -np.sin(x))
        for rate in (0.999, 1.0)
    ]
    assert errors[0] < 0.05 < 0.5 < errors[1]


def test_a_full_dictionary_follows_drifting_inputs(rng):
    x = np.linspace(0, 300, 6000) + 0.3 * rng.normal(size=6000)
    gp = klrl.OnlineGP(klrl.RBF(), max_size=20)
    assert rmse(gp.predict_update(x, np.sin(x))[-1000:], np.sin(x[-1000:])) < 0.15
    assert gp.size == 20


@pytest.mark.skipif(not LORENZ.exists(), reason="needs the Lorenz series of the KAF Toolbox")
def test_predicts_the_lorenz_series_with_35_points():
    series = np.loadtxt(LORENZ)
    past = np.lib.stride_tricks.sliding_window_view(np.r_[np.zeros(5), series[:-1]], 6)
    gp = klrl.OnlineGP(klrl.RBF(32.0), noise=1e-6, novelty=1e-4, max_size=35)
    errors = gp.predict_update(past, series[1:]) - series[1:]
    assert 10 * np.log10(np.mean(errors[1000:] ** 2)) <= -40.17


def test_every_array_form_gives_the_same_model(rng, tmp_path):
    X, y = rng.integers(5, size=(30, 2)).astype(float), rng.integers(9, size=30).astype(float)
    expected = klrl.OnlineGP(klrl.RBF()).update(X, y).update(X, y).predict(X)
    points = array_forms(X, tmp_path) | {"float32": X.astype(np.float32)}
    (tmp_path / "y").mkdir()
    targets = array_forms(y, tmp_path / "y") | {"float32": y.astype(np.float32)}
    for name, form in points.items():
        gp = klrl.OnlineGP(klrl.RBF()).update(form, targets[name])
        gp.predict_update(form, targets[name])
        assert_array_equal(gp.predict(form), expected, name)


def test_bad_input_is_named_and_changes_nothing(rng):
    X, y = stream(rng, 40)
    gp, untouched = (klrl.OnlineGP(klrl.Polynomial()).update(X, y) for _ in range(2))
    bad_points = [*spoiled_forms(X).values(), X[:, :1].copy(), X[0], X[None], X * 1e100]
    bad_targets = [*spoiled_forms(y).values(), y[:-1], X, y * 1e200, np.empty((40, 0))]
    for learn in (gp.update, gp.predict_update):
        for bad in bad_points:
            with pytest.raises(ValueError, match=r"\bX\b"):
                learn(bad, y)
        for bad in bad_targets:
            with pytest.raises(ValueError, match=r"^y\b"):
                learn(X, bad)
    for bad in bad_points:
        with pytest.raises(ValueError, match=r"\bX\b"):
            gp.predict(bad)
    assert_same_state(gp, untouched)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", "rbf"),
        *[("noise", value) for value in (0, -1, np.nan, "1")],
        *[("novelty", value) for value in (-1, 1)],
        *[("max_size", value) for value in (0, 2.5)],
        *[("forgetting", value) for value in (0, 1.1)],
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        klrl.OnlineGP(**{"kernel": klrl.RBF()} | {name: value})


@pytest.mark.parametrize("stop", [0, 5, 203])
@pytest.mark.parametrize("options", [{"max_size": 21, "forgetting": 0.99}, {"novelty": 0.1}])
def test_copies_go_on_exactly_as_the_original(rng, tmp_path, options, stop):
    X, y = stream(rng, 500, outputs=2)
    gp = klrl.OnlineGP(klrl.RBF(0.7), **options).update(X[:stop], y[:stop])
    copies = copies_of(gp, tmp_path)
    gp.predict(X, return_std=True)
    expected = gp.predict_update(X[stop:], y[stop:])
    for restored in copies:
        assert_array_equal(restored.predict_update(X[stop:], y[stop:]), expected)
        assert_same_state(restored, gp)


def test_a_state_with_a_wrong_shape_is_refused(rng):
    native = klrl.OnlineGP(klrl.RBF(), max_size=9).update(*stream(rng, 50))._native
    for part in ("posterior", "eviction"):
        for name, value in native.state()[part].items():
            if isinstance(value, np.ndarray):
                state = native.state()
                state[part][name] = np.ones([size + 1 for size in value.shape])
                with pytest.raises(ValueError):
                    _core.OnlineGP.from_state(state)
    with pytest.raises(ValueError, match="max_size"):
        _core.OnlineGP.from_state(native.state() | {"max_size": 3})


def test_the_number_of_threads_changes_nothing(rng):
    X, y = stream(rng, 1500)
    results = []
    for count in (1, 3):
        with threads(count):
            results.append(klrl.OnlineGP(klrl.RBF(0.6), max_size=120).update(X, y).predict(X, True))
    assert_array_equal(*results)


def test_two_threads_share_one_model(rng):
    X, y = stream(rng, 4000)
    gp = klrl.OnlineGP(klrl.RBF(0.5), max_size=60)

    def feed(first):
        for start in range(first, len(X), 200):
            gp.update(X[start : start + 100], y[start : start + 100]).predict(X[:100], True)

    workers = [threading.Thread(target=feed, args=(first,)) for first in (0, 100)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert gp.n_samples == len(X)
    assert rmse(gp.predict(X), y) < 0.2


@pytest.mark.portable
def test_ctrl_c_keeps_the_rows_learned_so_far(rng):
    X, y = stream(rng, 10**6, 4)
    gp = klrl.OnlineGP(klrl.RBF(0.3), max_size=200)
    with ctrl_c():
        gp.update(X, y)
    done = gp.n_samples
    assert 0 < done < len(X)
    assert_same_state(gp, klrl.OnlineGP(gp.kernel, max_size=200).update(X[:done], y[:done]))
    with ctrl_c():
        gp.predict(np.tile(X, (4, 1)), return_std=True)
    assert gp.update(X[:5], y[:5]).n_samples == done + 5


@pytest.mark.portable
def test_a_signal_handler_may_copy_the_model_during_an_update_but_not_change_it(rng):
    X, y = stream(rng, 10**6, 4)
    gp, copies = klrl.OnlineGP(klrl.RBF(0.3), max_size=200), []

    def copy_and_stop(*_):
        copies.append(copy.deepcopy(gp))
        with pytest.raises(RuntimeError, match="inside its own call"):
            gp.update(X[:1], y[:1])
        raise KeyboardInterrupt

    with ctrl_c():
        signal.signal(signal.SIGINT, copy_and_stop)
        gp.update(X, y)
    assert gp.n_samples > 0
    assert_same_state(copies[0], gp)


def test_the_core_refuses_a_model_that_was_never_made():
    with pytest.raises(TypeError):
        _core.OnlineGP.__new__(_core.OnlineGP).update(np.ones(1), np.ones(1), None)


@pytest.mark.portable
def test_a_dictionary_that_cannot_fit_is_refused_before_it_grows():
    far_apart, gp = 10.0 * np.arange(10**6), klrl.OnlineGP(klrl.RBF(), max_size=10**9)
    with pytest.raises(MemoryError, match=r"max_size.* would need 3000\.0 GB"):
        gp.update(far_apart, far_apart)
    assert gp.n_samples == 0
    assert gp.update(far_apart / 10**7, np.ones(10**6)).size < 20
