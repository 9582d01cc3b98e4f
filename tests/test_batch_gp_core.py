"""The compiled loops of the batch GP, each against dense NumPy or finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import klrl
from helpers import threads
from klrl import _core
from klrl.gp.descent import descend
from klrl.gp.global_part import GlobalPart
from klrl.gp.metric import Metric, MetricLoss
from klrl.gp.rows import Rows


def matern(a, b, nu=2.5):
    if nu == np.inf:
        return np.exp(-cdist(a, b, "sqeuclidean") / 2)
    s = np.sqrt(2 * nu) * cdist(a, b)
    return (1 + s * (nu > 1) + s * s / 3 * (nu > 2)) * np.exp(-s)


def table(rng, n, d=3):
    x = rng.normal(size=(n, d))
    return Rows(x, np.sin(x[:, :1]) + 0.3 * rng.normal(size=(n, 1)), rng.uniform(0.5, 2, n))


def random_metric(rng, size, d=3):
    points = rng.normal(size=(size, d)) if size else None
    mixing = 0.2 * rng.normal(size=(d, d))
    return Metric(0.8, 0.1, rng.uniform(0.1, 1, d + 1), rng.uniform(1, 2, d), mixing, points)


def prior(metric, a, b):
    """The covariance that the model gives f, with the sparse GP's low rank."""
    u, v = a @ metric.matrix, b @ metric.matrix
    kernel = matern(u, v)
    if metric.points is not None:
        z = metric.points @ metric.matrix
        kernel = matern(u, z) @ np.linalg.solve(matern(z, z) + 1e-8 * np.eye(len(z)), matern(z, v))
    return metric.variance * kernel + a * metric.linear[:-1] @ b.T + metric.linear[-1]


def central_differences(f, position):
    steps = 1e-5 * np.eye(position.size).reshape(-1, *position.shape)
    return np.reshape([f(position + h) - f(position - h) for h in steps], position.shape) / 2e-5


@pytest.mark.parametrize(
    ("n", "size", "trace"), [(1, 0, 0), (61, 0, 0), (5, 1, 1), (250, 13, 0), (490, 26, 1)]
)
def test_the_evidence_is_the_dense_gaussians_and_its_gradient_is_right(rng, n, size, trace):
    (x, y, weights), metric = (rows := table(rng, n)), random_metric(rng, size)
    signal = prior(metric, x, x)
    covariance = signal + np.diag(metric.noise / weights)
    left = metric.variance + x**2 @ metric.linear[:-1] + metric.linear[-1] - signal.diagonal()
    expected = np.linalg.slogdet(covariance)[1] + y[:, 0] @ np.linalg.solve(covariance, y[:, 0])
    expected += trace * left @ weights / metric.noise
    linear = np.c_[x, np.ones(n)] * np.sqrt(metric.linear)
    points = metric.points @ metric.matrix if size else None
    found = _core.metric_loss(x @ metric.matrix, linear, y[:, 0], weights, 0.8, 0.1, points, trace)
    assert found.value == pytest.approx(expected / 2)

    loss = MetricLoss(metric, rows, trace=trace, fixed_noise=False)
    position = 0.1 * rng.normal(size=2 + 4 + 3 + 9 + 3 * size)
    differences = central_differences(lambda at: loss(at)[0], position)
    assert_allclose(loss(position)[1], differences, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("n", "size"), [(70, 0), (2100, 14)])
def test_the_posterior_and_its_left_out_errors_are_the_dense_ones(rng, n, size):
    rows, metric, queries = table(rng, n), random_metric(rng, size), rng.normal(size=(9, 3))
    part, y = GlobalPart.from_metric(rows, metric), rows.y[:, 0]
    inverse = np.linalg.inv(prior(metric, rows.x, rows.x) + np.diag(metric.noise / rows.weights))
    cross = prior(metric, queries, rows.x)
    whole = metric.variance + queries**2 @ metric.linear[:-1] + metric.linear[-1]
    assert_allclose(part.means(queries), cross @ inverse @ y, atol=1e-7)
    for count in (1, 9):
        variances = part.posterior.variances(*part.inputs(queries[:count])).sum(axis=1)
        assert_allclose(variances, (whole - (cross @ inverse * cross).sum(1))[:count], atol=1e-7)
    errors, variances, _ = part.left_out(rows, n)
    assert_allclose(variances, 1 / inverse.diagonal(), atol=1e-7)
    assert_allclose(errors, inverse @ y / inverse.diagonal(), atol=1e-7)


def test_errors_with_two_rows_left_out_are_those_of_a_fit_without_one(rng):
    rows, metric = table(rng, 30), random_metric(rng, 0)
    squares = (
        GlobalPart.from_metric(rows, metric)
        .left_out(rows, 30)
        .pair_squares((np.arange(30)[:, None] + [1, 2]) % 30)
    )
    rest = rows.take(slice(1, None))
    errors, variances, _ = GlobalPart.from_metric(rest, metric).left_out(rest, 29)
    assert_allclose(squares[0], (errors**2 / variances)[:2])


@pytest.mark.parametrize("n", [1, 63, 64, 65, 129, 3000])
@pytest.mark.parametrize("d", [1, 3, 9, 17])
def test_the_tree_finds_what_a_full_scan_finds(rng, n, d):
    for points in (rng.lognormal(size=(n, d)), 1.0 * rng.integers(0, 2, (n, d))):  # with many ties
        queries = np.vstack([points[:5], 3 * rng.normal(size=(20, d))])
        distances = cdist(queries, points)
        for count in {1, min(n, 70), min(n, 200)}:
            near = _core.nearest_rows(points, queries, count)
            assert all(len(set(rows)) == count for rows in near)
            assert_allclose(np.take_along_axis(distances, near, 1), np.sort(distances)[:, :count])
    assert _core.nearest_rows(points, np.full((1, d), 1e300), 1)[0, 0] in range(n)


@pytest.mark.parametrize("count", [1, 7, 40])
def test_a_local_prediction_is_the_exact_gp_of_its_neighbours(rng, count):
    (x, y, weights), queries = table(rng, 200), rng.normal(size=(6, 3))
    gp = _core.LocalGP(klrl.Matern().native, x, y[:, 0], 0.1 / weights, np.ones(3))
    near = gp.neighbours(queries, count)
    for query, rows, *found in zip(queries, near, *gp.predict(queries, near, True), strict=True):
        inverse = np.linalg.inv(matern(x[rows], x[rows]) + np.diag(0.1 / weights[rows]))
        cross, coefficients = matern(query[None], x[rows])[0], inverse @ y[rows, 0]
        mean, variance, innovations, *both = found
        assert_allclose([mean, variance], [cross @ coefficients, 1 - cross @ inverse @ cross])
        assert_allclose(both, [inverse @ cross, coefficients], atol=1e-7)
        assert innovations[0] == pytest.approx(coefficients[0] ** 2 / inverse[0, 0])
        assert innovations.sum() == pytest.approx(y[rows, 0] @ coefficients)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, np.inf])
@pytest.mark.parametrize(("count", "size"), [(1, 2), (67, 12)])
def test_the_local_loss_and_its_gradient_are_those_of_plain_solves(rng, nu, count, size):
    (x, y, weights), matrix = table(rng, 100), rng.normal(size=(3, 2))
    groups = np.array([rng.permutation(100)[:size] for _ in range(count)])

    def plain(matrix, variance, noise):
        total, z = 0.0, x @ matrix
        for rows in groups:
            joint = variance * matern(z[rows], z[rows], nu) + np.diag(noise / weights[rows])
            inverse = np.linalg.inv(joint)
            error, spread = inverse[0] @ y[rows, 0] / inverse[0, 0], 1 / inverse[0, 0] + 0.05
            total += (np.log(spread) + error**2 / spread) / 2
        return total

    found = _core.local_loss(x, y[:, 0], weights, groups, matrix, nu, 0.7, 0.2, 0.05)
    assert found.value == pytest.approx(plain(matrix, 0.7, 0.2))
    by_logs = central_differences(lambda at: plain(matrix, *np.exp(at)), np.log([0.7, 0.2]))
    assert_allclose([found.by_log_variance, found.by_log_noise], by_logs, atol=1e-5)
    by_metric = central_differences(lambda at: plain(at, 0.7, 0.2), matrix)
    assert_allclose(found.by_metric, by_metric, atol=1e-5)


def test_rows_that_do_not_exist_are_refused(rng):
    x, y, weights = table(rng, 10)
    gp = _core.LocalGP(None, x, y[:, 0], weights, np.ones(3))
    with pytest.raises(ValueError, match="11 neighbours"):
        gp.neighbours(x, 11)
    with pytest.raises(ValueError, match="as neighbours"):
        gp.predict(x[:1], np.array([[10]]), False)
    with pytest.raises(ValueError, match="rows of x"):
        _core.local_loss(x, y[:, 0], weights, np.array([[0, -1]]), np.eye(3), 0.5, 1, 1, 0)


def test_descent_finds_the_bottom_of_a_curved_valley_and_avoids_holes():
    def valley(at):
        gap = at[1] - at[0] ** 2
        gradient = np.array([2 * (at[0] - 1) - 40 * gap * at[0], 20 * gap])
        return None if at[0] > 1.01 else ((at[0] - 1) ** 2 + 10 * gap**2, gradient)

    positions, values = zip(*descend(valley, np.array([-1.0, 1.0]), 100), strict=True)
    assert_allclose(positions[-1], 1, atol=0.01)
    assert np.all(np.diff(values) < 0)


def test_a_whole_fit_does_not_depend_on_the_number_of_threads(rng):
    X, results = rng.uniform(-1, 1, (2000, 3)), []
    y = np.sin(9 * X[:, 0] * X[:, 1]) + 0.02 * rng.normal(size=2000)
    for count in (1, 3):
        with threads(count):
            results.append(klrl.GP(max_size=30).fit(X, y).predict(X[:300] + 0.01, True))
    assert_array_equal(*results)
    assert np.std(results[0][0] - y[:300]) < 0.15
