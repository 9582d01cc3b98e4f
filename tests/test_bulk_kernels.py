"""The paths that a kernel takes for thin, wide and strided arrays, against the definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
import oracles
from helpers import threads

D = 19
LENGTHS = np.linspace(3, 6, D)
WIDE = [
    klrl.RBF(4.0, variance=2.0),
    klrl.RBF(LENGTHS),
    klrl.RBF(LENGTHS / 4),  # too narrow to expand in float32
    klrl.RBF(LENGTHS[:17], dims=[18, 18, *range(15)]),
    *(klrl.Matern(LENGTHS, nu) for nu in (0.5, 1.5, 2.5)),
    klrl.RationalQuadratic(LENGTHS, alpha=0.7),
    klrl.Periodic(4.0, period=2.3),
    klrl.Periodic(LENGTHS[:4], period=1.7, variance=0.5, dims=[5, 0, 3, 1]),
    klrl.Linear(0.1),
    klrl.Linear(0.3, dims=[7, 2]),
    klrl.Polynomial(3, offset=2.0, variance=1e-3),
    klrl.RBF(LENGTHS) + klrl.Linear(0.1),
    (klrl.Matern(LENGTHS) + 1) * klrl.Periodic(2.0, dims=[0, 1, 2]) * klrl.Linear(0.1),
    klrl.RBF(LENGTHS) * klrl.Delta(dims=0) + klrl.RBF(5.0),
]
SHAPES = [(1, 2100), (2100, 1), (5, 333), (333, 7), (70, 131), (150, 129)]
TOLERANCES = {np.float64: 3e-14, np.float32: 1e-5}


def name(kernel):
    return "-".join(part.kind_name for part in kernel.basic_kernels())


def layouts(array):
    """The same values in each layout. The gaps between them hold NaN, which must not matter."""
    n, d = array.shape
    yield np.asfortranarray(array)
    for order, steps in [("C", (1, 1)), ("F", (1, 1)), ("C", (2, 3))]:
        room = np.full((n * steps[0] + 1, d * steps[1] + 1), np.nan, array.dtype, order)
        view = room[1 :: steps[0], 1 :: steps[1]]
        view[...] = array
        yield view


def assert_close(found, expected, tolerance):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("kernel", WIDE, ids=name)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_values_and_products_in_every_shape_and_layout(kernel, dtype, rng):
    for n, m in SHAPES:
        X, Y, W = (rng.normal(size=shape).astype(dtype) for shape in [(n, D), (m, D), (m, 53)])
        X[0] = Y[0]
        expected, tolerance = oracles.gram(kernel, X, Y), TOLERANCES[dtype]

        def answers(X, Y, W):
            products = [kernel.matvec(X, Y, W[:, :outputs]) for outputs in (1, 3, 53)]
            return kernel(X, Y), kernel.diag(X), *products

        found = gram, diagonal, *products = answers(X, Y, W)
        assert_close(gram, expected, tolerance)
        assert_close(diagonal[-40:], oracles.gram(kernel, X[-40:]).diagonal(), tolerance)
        scale = tolerance * (np.abs(expected) @ np.abs(W)).max()
        for product in products:
            assert_allclose(product, expected @ W[:, : product.shape[1]], rtol=0, atol=scale)
        for forms in zip(layouts(X), layouts(Y), layouts(W), strict=True):
            for other, own in zip(answers(*forms), found, strict=True):
                assert_array_equal(other, own, strict=True)


def row_by_row(kernel, X, Y, W, G):
    """Both gradients, from calls so small that they subtract each pair's points first."""
    by_x, by_parameters = np.zeros((len(X), W.shape[1], X.shape[1])), 0
    for rows in np.array_split(np.arange(len(X)), -(-len(X) // 4)):
        for columns in np.array_split(np.arange(len(Y)), -(-len(Y) // 16)):
            by_x[rows] += kernel.gradient(X[rows], Y[columns], W[columns])
            part = kernel.parameter_gradient(X[rows], Y[columns], G[np.ix_(rows, columns)])
            by_parameters += np.hstack([*part.values()])
    return by_x, by_parameters


def gradients(kernel, X, Y, W, G):
    return kernel.gradient(X, Y, W), np.hstack([*kernel.parameter_gradient(X, Y, G).values()])


@pytest.mark.parametrize("kernel", WIDE, ids=name)
def test_gradients_by_products_match_differences_of_the_definition(kernel, rng):
    X, Y, W, G = (rng.normal(size=shape) for shape in [(21, D), (37, D), (37, 2), (21, 37)])
    expected = np.einsum("ijk,jp->ipk", oracles.gram_slopes(kernel, X, Y), W)
    assert_close(kernel.gradient(X, Y, W), expected, 1e-8)
    for parameter, slopes in kernel.parameter_gradient(X, Y, G).items():
        direction, value = rng.normal(size=np.shape(slopes)), kernel.params[parameter]
        above, below = (
            oracles.gram(kernel.with_params(**{parameter: value * np.exp(step)}), X, Y)
            for step in (1e-6 * direction, -1e-6 * direction)
        )
        expected = np.sum((above - below) * G) / 2e-6
        assert np.sum(slopes * direction) == pytest.approx(expected, rel=1e-6, abs=1e-7), parameter


@pytest.mark.parametrize("kernel", WIDE, ids=name)
def test_gradients_in_every_shape_and_layout(kernel, rng):
    for n, m in [*SHAPES[:4], (210, 200)]:
        arrays = X, Y, *_ = [rng.normal(size=s) for s in [(n, D), (m, D), (m, 3), (n, m)]]
        X[0] = Y[0]
        found = gradients(kernel, *arrays)
        for own, expected in zip(found, row_by_row(kernel, *arrays), strict=True):
            assert_close(own, expected, 1e-12)
        for forms in zip(*map(layouts, arrays), strict=True):
            np.testing.assert_equal(gradients(kernel, *forms), found)


@pytest.mark.parametrize("kernel", [k for k in WIDE if "linear" not in name(k)][:10], ids=name)
@pytest.mark.parametrize("spread", [0, 1e9], ids=["together", "two clusters"])
def test_points_far_from_the_origin_keep_their_digits(kernel, spread, rng):
    X, Y, W, G = (rng.normal(size=shape) for shape in [(140, D), (130, D), (130, 1), (140, 130)])
    X[1] = Y[1] + 1e-6
    X, Y = X + 1.7e9, Y + 1.7e9
    X[70:] += spread
    Y[70:] += spread
    near = slice(70 if spread else None)  # a periodic kernel's far pairs have few digits left
    assert_close(kernel(X, Y)[near, near], oracles.gram(kernel, X[near], Y[near]), 3e-14)
    found = gradients(kernel, X, Y, W, G)
    for own, expected in zip(found, row_by_row(kernel, X, Y, W, G), strict=True):
        assert_close(own, expected, 1e-12)


@pytest.mark.parametrize("kernel", WIDE, ids=name)
def test_a_symmetric_matrix_is_exactly_so(kernel, rng):
    for n in (60, 140):
        X = rng.normal(size=(n, D))
        assert_array_equal(kernel(X), kernel(X).T)
        if "linear" not in name(kernel) and "polynomial" not in name(kernel):
            assert_array_equal(kernel(X).diagonal(), kernel.diag(X))


def test_a_narrow_kernels_tiny_gradients_are_not_swamped_by_its_diagonal(rng):
    X, kernel = rng.normal(size=(60, D)), klrl.RBF(LENGTHS / 12)
    arrays = X, X, np.ones((60, 1)), np.ones((60, 60))
    (by_x, by_parameters), expected = gradients(kernel, *arrays), row_by_row(kernel, *arrays)
    assert np.abs(expected[1][:D]).max() < 1e-6
    assert_close(by_x, expected[0], 1e-11)
    assert_close(by_parameters[:D], expected[1][:D], 1e-11)


@pytest.mark.parametrize("kernel", [WIDE[1], WIDE[10], WIDE[11], WIDE[13]], ids=name)
@pytest.mark.parametrize(("n", "m"), [(0, 9), (9, 0), (1, 2100), (2100, 2), (300, 200)])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_value_is_refused_wherever_it_lies(kernel, n, m, bad):
    X, Y = np.zeros((n, D)), np.zeros((m, D), order="F")  # 0·∞ must not hide it
    calls = [
        (kernel, {"X": X, "Y": Y}),
        (kernel.diag, {"X": X}),
        *((kernel.matvec, {"X": X, "Y": Y, "W": np.zeros((m, p))}) for p in (1, 30)),
        (kernel.gradient, {"X": X, "Y": Y, "w": np.zeros((m, 2))}),
        (kernel.parameter_gradient, {"X": X, "Y": Y, "W": np.zeros((n, m))}),
    ]
    for call, arrays in calls:
        call(**arrays)
        for argument, array in arrays.items():
            for corner in [(0, 0), (-1, -1)] if array.size else []:
                array[corner] = bad
                with pytest.raises(ValueError, match=f"^{argument} must be finite"):
                    call(**arrays)
                array[corner] = 0


def test_a_refused_call_leaves_out_as_it_was():
    X, out = np.zeros((20_000, D)), np.full((20_000, 20), 7.0)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match=r"^X must be finite"):
        klrl.RBF()(X, X[:20], out=out)
    assert (out == 7).all()


def test_overlapping_and_reversed_rows(rng):
    windows = np.lib.stride_tricks.sliding_window_view(rng.normal(size=300), D)
    for X in (windows, windows[::-1], np.broadcast_to(windows[0], (50, D))):
        for kernel in (WIDE[1], WIDE[10]):
            assert_array_equal(kernel(X[:2], X), kernel(X[:2].copy(), X.copy()))
            assert_array_equal(kernel(X), kernel(X.copy()))


def test_more_points_than_are_packed_at_once(rng):
    X, Y, W = rng.normal(size=(4300, 2)), rng.normal(size=(4200, 2)), rng.normal(size=(4200, 13))
    rows, kernel = np.r_[:9, -9:0], klrl.RBF()
    expected = oracles.gram(kernel, X[rows], Y) @ W
    assert_close(kernel.matvec(X, Y, W)[rows], expected, 1e-13)
    assert_close(kernel.matvec(X, Y, W[:, 0])[rows], expected[:, 0], 1e-13)


@pytest.mark.parametrize("kernel", [WIDE[1], WIDE[10], WIDE[14]], ids=name)
@pytest.mark.parametrize(("n", "m"), [(2, 30_000), (700, 1100)])
def test_results_do_not_depend_on_threads(kernel, n, m, rng):
    X, Y, W, G = (rng.normal(size=shape) for shape in [(n, D), (m, D), (m, 40), (n, m)])
    answers = []
    for count in (1, 3):
        with threads(count):
            slopes = gradients(kernel, X, Y, W[:, :2], G)
            answers.append([kernel(X, Y), kernel.matvec(X, Y, W), *slopes])
    np.testing.assert_equal(*answers)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("alpha", [0.1, 1e12])
def test_the_logarithm_is_accurate_for_small_and_large_arguments(dtype, alpha):
    x = np.geomspace(1e-6, 1e15 if alpha < 1 else 3, 3000).astype(dtype)
    exponent = alpha * np.log1p(x.astype(np.longdouble) ** 2 / (2 * alpha))
    found = klrl.RationalQuadratic(1.0, alpha)(0 * x[:1], x)[0]
    assert (np.abs(found * np.exp(exponent) - 1) <= 3 * np.finfo(dtype).eps * (1 + exponent)).all()


@pytest.mark.parametrize("n", [1, 3, 9, 50, 300])
@pytest.mark.parametrize("model", ["online", "batch"])
def test_gps_on_wide_points_match_the_dense_formulas(model, n, rng):
    kernel, X = klrl.Matern(np.linspace(4, 8, 40)), 1e6 + rng.normal(size=(133, 40))
    y, probes = rng.normal(size=133), 1e6 + rng.normal(size=(n, 40))
    if model == "online":
        gp = klrl.OnlineGP(kernel, 0.1).update(X[:130], y[:130])
        for i in range(130, 133):  # whose updates are still delayed
            gp.update(X[i : i + 1], y[i : i + 1])
    else:
        gp = klrl.GP(kernel, 0.1, neighbours=0).fit(X, y)
    cross, inverse = oracles.gram(kernel, probes, X), oracles.gram(kernel, X) + 0.1 * np.eye(133)
    inverse = np.linalg.inv(inverse)
    covariance = oracles.gram(kernel, probes) - cross @ inverse @ cross.T
    mean, std = gp.predict(np.asfortranarray(probes), return_std=True)
    assert_allclose(mean, cross @ inverse @ y, atol=1e-10)
    assert_allclose(std**2, covariance.diagonal(), atol=1e-10)
    assert_allclose(gp.predict(probes, return_cov=True)[1], covariance, atol=1e-10)
    slopes = np.einsum("ijk,j->ik", oracles.gram_slopes(kernel, probes[:2], X), inverse @ y)
    assert_allclose(gp.gradient(probes)[:2], slopes, atol=1e-8)
