"""The GPs that an agent's model is made of."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import expit

from klrl import storage
from klrl.models.regression import OutputGPs
from klrl.models.settings import ModelSettings

SETTINGS = ModelSettings()


def fit(x, y, earlier=None, size=64, **options):
    return OutputGPs.fit(earlier, x, y, size, SETTINGS, np.random.default_rng(0), **options)


def ridges(x):
    """Each output varies along a direction of its own, and the last not at all."""
    return np.c_[np.sin(2 * x[:, 0] + 2 * x[:, 1]), np.cos(3 * x[:, 2]), np.full(len(x), 7.0)]


@pytest.mark.parametrize("seed", range(3))
def test_each_output_finds_its_own_metric(seed):
    x, new = np.random.default_rng(seed).uniform(-1, 1, (2, 300, 5))
    model = fit(x, ridges(x))
    assert (np.abs(model(new) - ridges(new)).mean(axis=0) <= [0.02, 0.02, 0]).all()
    assert np.linalg.norm(model.gps[1].function.scaler.metric, axis=1).argmax() == 2
    assert np.abs(model.merged(x, 200, np.random.default_rng(0))(new) - ridges(new)).mean() < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_many_outputs_are_predicted_together_and_keep_their_relations(seed, tmp_path):
    rng = np.random.default_rng(seed)
    x, new = rng.uniform(-1, 1, (2, 400, 6))
    directions, mixing = rng.normal(size=(4, 3)), rng.normal(size=(3, 14))

    def plant(x):  # Three hidden values make 14 outputs, beside an idle and a constant one.
        related = np.sin(2 * x[:, 1:5] @ directions) @ mixing
        return np.c_[np.sin(2 * x[:, 0]), related, np.full(len(x), 7.0)]

    model = fit(x, plant(x), size=32, idle=[0], unread=[5])
    predicted = model(new)
    assert np.abs(predicted - plant(new))[:, [0, -1]].max() < 0.05
    assert (predicted - plant(new))[:, 1:-1].std() < 0.9 * plant(new)[:, 1:-1].std()
    assert_allclose(model(new * [0, 1, 1, 1, 1, 0])[:, 1:], predicted[:, 1:], atol=1e-9)

    def departure(related):
        return (related - related @ np.linalg.pinv(mixing) @ mixing).std()

    separate = np.hstack([function(new) for function in model.functions[1:-1]])
    assert departure(predicted[:, 1:-1]) < departure(separate) / 2
    storage.write(tmp_path / "model.klrl", model)
    assert_allclose(storage.read(tmp_path / "model.klrl")(new), predicted)


def test_the_mean_is_that_of_the_exact_gp_with_the_same_metric(rng):
    x, new = rng.uniform(-1, 1, (2, 40, 2))
    y = np.sin(3 * x[:, :1]) * np.cos(2 * x[:, 1:]) + 0.1 * rng.normal(size=(40, 1))
    gp = fit(x, y).gps[0]

    def covariance(a, b):
        scaler = gp.function.scaler
        t = 5**0.5 * cdist(scaler(a), scaler(b))
        linear = ((a - scaler.centre) * gp.factors) @ ((b - scaler.centre) * gp.factors).T
        return (1 + t + t * t / 3) * np.exp(-t) + linear + 1

    weights = np.linalg.solve(covariance(x, x) + gp.ridge * np.eye(40), y - y.mean())
    assert_allclose(gp.function(new), y.mean() + covariance(new, x) @ weights, atol=2e-3)


def test_a_refit_keeps_its_metric_unless_it_is_retuned(rng):
    x = rng.uniform(-1, 1, (200, 3))
    first = fit(x, ridges(x))
    for retune in (False, True):
        again = fit(x, ridges(x), first, retune=retune)
        assert np.array_equal(again.gps[0].metric.mixing, first.gps[0].metric.mixing) != retune


def test_a_robust_fit_leaves_out_impacts(rng):
    x = rng.uniform(-1, 1, (400, 3))
    hit = ridges(x) + 5.0 * (rng.random((400, 1)) < 0.03) * [1, 1, 0]
    robust, normal = (fit(x, hit, likelihood=each)(x) - ridges(x) for each in ("robust", "normal"))
    assert np.abs(robust).mean() < 0.3 * np.abs(normal).mean()


@pytest.mark.parametrize("rows", [600, 5000])
def test_log_odds_follow_a_curved_boundary(rows, rng):
    x, new = rng.uniform(-1, 1, (2, rows, 3))
    labels, right = (1.0 * (np.hypot(each[:, :1], each[:, 1:2]) > 0.9) for each in (x, new))
    assert np.abs(expit(fit(x, labels, likelihood="logistic")(new)) - right).mean() < 0.06


def test_an_idle_column_is_read_only_by_its_own_output(rng):
    x = rng.uniform(-1, 1, (100, 3))
    model = fit(x, x + x[:, [1]] ** 2, idle=[1])
    moved = model(x + np.array([0, 0.3, 0])) != model(x)
    assert moved.any(axis=0).tolist() == [False, True, False]


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 5])
@pytest.mark.parametrize("likelihood", ["normal", "robust", "logistic"])
def test_very_few_rows_will_do(rows, likelihood, rng):
    x = rng.normal(size=(rows, 2))
    model = fit(x, np.arange(rows)[:, None] % 2.0, likelihood=likelihood)
    assert np.isfinite(model(rng.normal(size=(4, 2)))).all() and np.isfinite(model.errors).all()


@pytest.mark.parametrize(("before", "after"), [(1e-100, 1e-60), (1e-200, 1.0), (1.0, 1e-40)])
def test_an_output_may_change_by_any_number_of_magnitudes_between_fits(before, after):
    """A reward that falls off as a normal density does so while the agent nears its goal."""
    x, new = np.random.default_rng(0).uniform(-1, 1, (2, 300, 5))
    model = fit(x, after * ridges(x), earlier=fit(x, before * ridges(x)))
    assert np.abs(model(new) / after - ridges(new)).mean() < 0.02
