import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import kernels as sklearn_kernels

import klrl
import oracles
from helpers import array_forms, ctrl_c, spoiled_forms, threads

KERNELS = [
    klrl.RBF(0.7),
    klrl.RBF([0.5, 1.0, 2.0], variance=3.0),
    klrl.RBF([0.5, 2.0], dims=[2, 0]),
    *(klrl.Matern(length, nu) for nu in (0.5, 1.5, 2.5) for length in (0.8, [1.0, 2.0, 0.3])),
    klrl.RationalQuadratic(0.8, alpha=0.3),
    klrl.RationalQuadratic([0.5, 2.0], alpha=40.0, variance=2.0, dims=[2, 1]),
    klrl.Periodic(0.9, period=0.7, dims=1),
    klrl.Periodic([1.0, 2.0, 0.8], period=2.3, variance=0.5),
    klrl.Polynomial(degree=5, offset=0.5, variance=0.1),
    klrl.Linear(dims=[1]),
    1 + klrl.Linear(),
    klrl.Delta(),
    klrl.Delta(dims=0) * klrl.RBF(1.0, dims=[1, 2]),
    0.1 * (klrl.RBF(1.0) + klrl.Matern(2.0) * klrl.Polynomial()),
    klrl.RBF(2.0) * klrl.Periodic(dims=0) * (klrl.RationalQuadratic(dims=[1, 1]) + 1),
]


def grid_points(rng, n, d=3, dtype=np.float64):
    """Coarse enough that some coordinates and points coincide."""
    return (rng.integers(-3, 4, (n, d)) * 0.37).astype(dtype)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 2e-5)])
def test_gram_diagonal_and_product_match_the_definition(kernel, dtype, tolerance, rng):
    X, Y = grid_points(rng, 70, dtype=dtype), grid_points(rng, 301, dtype=dtype)
    W = rng.normal(size=(301, 3)).astype(dtype)
    expected = oracles.gram(kernel, X, Y)
    close = {"rtol": tolerance, "atol": tolerance}
    assert {kernel(X, Y).dtype, kernel.diag(X).dtype, kernel.matvec(X, Y, W).dtype} == {X.dtype}
    assert_allclose(kernel(X, Y), expected, **close)
    assert_allclose(kernel.diag(X), np.diag(oracles.gram(kernel, X)), **close)
    scale = np.abs(expected).sum(axis=1).max()
    assert_allclose(kernel.matvec(X, Y, W), expected @ W, atol=tolerance * scale)
    assert_allclose(kernel.matvec(X, Y, W[:, 0]), expected @ W[:, 0], atol=tolerance * scale)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_input_gradients_match_finite_differences(kernel, rng):
    X, Y, W = rng.normal(size=(5, 3)), grid_points(rng, 301), rng.normal(size=(301, 4))
    X[0] = Y[0]
    expected = np.stack(
        [
            (oracles.gram(kernel, X + step, Y) - oracles.gram(kernel, X - step, Y)) @ W / 2e-6
            for step in 1e-6 * np.eye(3)
        ],
        axis=-1,
    )
    close = {"rtol": 1e-6, "atol": 1e-6}
    assert_allclose(kernel.gradient(X, Y, W), expected, **close)
    assert_allclose(kernel.gradient(X, Y, W[:, 1]), expected[:, 1], **close)
    assert_array_equal(kernel.gradient(X, Y[:0], W[:0]), 0 * expected)
    assert kernel.gradient(X[:0], Y, W).shape == (0, 4, 3)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_parameter_gradients_match_finite_differences(kernel, rng):
    X, Y, W = grid_points(rng, 9), grid_points(rng, 270), rng.normal(size=(9, 270))
    found = kernel.parameter_gradient(X, Y, W)
    discrete = ("dims", "nu", "degree")
    assert found.keys() == {name for name in kernel.params if not name.endswith(discrete)}
    for name, slopes in found.items():
        direction = rng.normal(size=np.shape(slopes))
        above, below = (
            oracles.gram(kernel.with_params(**{name: kernel.params[name] * np.exp(step)}), X, Y)
            for step in (1e-6 * direction, -1e-6 * direction)
        )
        expected = np.sum((above - below) * W) / 2e-6
        assert np.sum(slopes * direction) == pytest.approx(expected, rel=1e-6, abs=1e-6), name


@pytest.mark.parametrize("kind", [klrl.RBF, klrl.Matern, klrl.RationalQuadratic, klrl.Periodic])
@pytest.mark.parametrize("length", [1e-310, 1.0, 1e300])
def test_derivatives_stay_finite_at_extreme_scales(kind, length):
    X, kernel = np.array([0, 0.3, 1e30]), kind(length)
    assert np.isfinite(kernel.gradient(X, X, np.ones(3))).all()
    assert np.isfinite([*kernel.parameter_gradient(X, X, np.ones((3, 3))).values()]).all()


def test_a_period_repeats_far_from_the_origin():
    days = 1.7e9 + 86400 * np.array([0, 0.25, 1, 10_000, 10_000.25])
    row = klrl.Periodic(period=86400)(days[:1], days)[0]
    assert_allclose(row, np.exp([0, -1, 0, 0, -1]), rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_value_does_not_depend_on_its_place_in_a_tile(dtype, rng):
    kernel = klrl.RBF(1.3) + klrl.Matern([1.0, 2.0]) + klrl.Periodic() * klrl.RationalQuadratic()
    X, Y = rng.normal(size=(66, 2)).astype(dtype), rng.normal(size=(514, 2)).astype(dtype)
    whole = kernel(X, Y)
    for n in (0, 1, 3, 4, 5, 63, 64, 65):
        for m in (0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 513):
            assert_array_equal(kernel(X[1 : n + 1], Y[1 : m + 1]), whole[1 : n + 1, 1 : m + 1])
            assert_allclose(
                kernel.matvec(X[:n], Y[:m], np.ones(m, dtype)), whole[:n, :m].sum(1), rtol=1e-5
            )


@pytest.mark.parametrize("d", [1, 8, 65, 700])
def test_wide_points_across_blocks(d, rng):
    X, Y = rng.normal(size=(9, d)), rng.normal(size=(420, d))
    kernel = klrl.RBF(np.sqrt(d))
    assert_allclose(kernel(X, Y), oracles.gram(kernel, X, Y), rtol=1e-13)
    assert_allclose(kernel.matvec(X, Y, np.ones(420)), oracles.gram(kernel, X, Y).sum(1))


def test_conventions_are_scikit_learns(rng):
    X, lengths = rng.normal(size=(20, 2)), [0.5, 2.0]
    assert_allclose(klrl.RBF(lengths)(X), sklearn_kernels.RBF(lengths)(X), rtol=1e-12)
    for nu in (0.5, 1.5, 2.5):
        expected = sklearn_kernels.Matern(lengths, nu=nu)(X)
        assert_allclose(klrl.Matern(lengths, nu)(X), expected, rtol=1e-12)
    expected = sklearn_kernels.RationalQuadratic(0.7, 1.9)(X)
    assert_allclose(klrl.RationalQuadratic(0.7, 1.9)(X), expected, rtol=1e-12)
    expected = sklearn_kernels.ExpSineSquared(0.7, 1.9)(X[:, :1])
    assert_allclose(klrl.Periodic(0.7, 1.9)(X[:, 0]), expected, rtol=1e-12)


def test_exponential_is_accurate_down_to_underflow():
    x = np.linspace(0, 40, 4001)
    values, expected = klrl.RBF(1.0)([0.0], x)[0], np.exp(-(x.astype(np.longdouble) ** 2) / 2)
    assert np.all(np.abs(values - expected) <= 4e-16 * (1 + x**2) * expected + 1e-306)
    assert values[0] == 1
    assert values[-1] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exponential_is_accurate_over_a_whole_octave(dtype):
    x = (np.arange(1300) / 1024).astype(dtype)  # so that x² is exact
    values = klrl.RBF(1.0)(x[:1], x)[0]
    expected = np.exp(-(x.astype(np.longdouble) ** 2) / 2)
    assert values.dtype == dtype
    assert np.abs(values / expected - 1).max() <= 2 * np.finfo(dtype).eps
    assert np.all(np.diff(values) < 0)


@pytest.mark.parametrize("kind", [klrl.RBF, klrl.Matern, klrl.RationalQuadratic])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_extreme_scales_give_zeros_and_ones(kind, dtype):
    X = np.array([0, 1, 1e30], dtype)
    assert_array_equal(kind(1e-310)(X), np.eye(3))
    assert_array_equal(kind(1e300)(X), np.ones((3, 3)))
    assert float(kind(1.0)(X)[0, 2]) <= (3e-60 if kind is klrl.RationalQuadratic else 0)


def test_timestamps_keep_their_digits():
    assert klrl.RBF(1.0)([1.7e9], [1.7e9 + 1]) == pytest.approx(0.60653066, abs=1e-8)
    near, far = np.array([[0.0, 0.0], [1.0, 2.0]]), np.array([1.7e9, -1.7e9])
    for kernel in (klrl.RBF([0.7, 3.0]), klrl.Matern(0.7)):
        assert_array_equal(kernel(np.vstack([near, near + far]))[2:, 2:], kernel(near))


@pytest.mark.parametrize("n", [7, 64, 599, 600])
def test_float32_gram_far_from_the_origin_is_symmetric_and_semidefinite(n):
    G = klrl.RBF(1.0)(np.linspace(500, 501, n, dtype=np.float32))
    assert_array_equal(G, G.T)
    assert np.linalg.eigvalsh(G.astype(float)).min() > -2e-7 * n


def test_mixed_precision_gives_float64(rng):
    single = rng.normal(size=(4, 2)).astype(np.float32)
    assert_array_equal(klrl.RBF()(single, single.astype(float)), klrl.RBF()(single.astype(float)))
    assert klrl.RBF().matvec(single, single, np.ones(4)).dtype == np.float64


def test_results_do_not_depend_on_threads(rng):
    X, W, kernel = rng.normal(size=(900, 4)), rng.normal(size=(900, 2)), klrl.Matern()
    with threads(1):
        serial = kernel(X), kernel.matvec(X, X, W), kernel.gradient(X, X, W)
    with threads(3):
        np.testing.assert_equal(
            (kernel(X), kernel.matvec(X, X, W), kernel.gradient(X, X, W)), serial
        )


def test_any_form_of_array_gives_the_same_result(rng, tmp_path):
    X, kernel = rng.integers(-3, 4, (9, 3)).astype(float), klrl.RBF([1.0, 2.0, 3.0])
    for form in array_forms(X, tmp_path).values():
        assert_array_equal(kernel(form), kernel(X))
        assert_array_equal(kernel.diag(form), kernel.diag(X))
        assert_array_equal(kernel.matvec(form, form, form), kernel.matvec(X, X, X))
        assert_array_equal(form, X)
    assert_array_equal(kernel(X[:1], X), kernel(X)[:1])


def test_bad_arrays_are_refused_by_name(rng):
    X, kernel = rng.normal(size=(5, 2)), klrl.RBF()
    for bad in [*spoiled_forms(X).values(), [[1, 2], [3]], np.ma.masked_greater(X, 0), {}]:
        with pytest.raises(ValueError, match=r"^X "):
            kernel(bad)
        with pytest.raises(ValueError, match=r"^Y "):
            kernel(X, bad)
        with pytest.raises(ValueError, match=r"^W "):
            kernel.matvec(X, X, bad)
    with pytest.raises(ValueError, match="Y has 1 columns, expected 2"):
        kernel(X, X[0])
    with pytest.raises(ValueError, match="length_scale has 3 values"):
        klrl.RBF([1, 2, 3])(X)
    with pytest.raises(ValueError, match="dims name column 2"):
        klrl.RBF(dims=[2])(X)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: klrl.RBF(0.0), "length_scale"),
        (lambda: klrl.RBF([1.0, np.nan]), "length_scale"),
        (lambda: klrl.RBF([1.0, 2.0], dims=[0, 1, 2]), "length_scale"),
        (lambda: klrl.RBF(variance=-1), "variance"),
        (lambda: klrl.RBF(dims=[-1]), "dims"),
        (lambda: klrl.Matern(nu=2.0), "nu"),
        (lambda: klrl.Periodic(period=0), "period"),
        (lambda: klrl.RationalQuadratic(alpha=-1), "alpha"),
        (lambda: klrl.RBF().gradient([1.0], [1.0], [1.0, 2.0]), "w must have shape"),
        (lambda: klrl.RBF().parameter_gradient([1.0], [1.0], [1.0]), "W must have shape"),
        (lambda: klrl.Polynomial(degree=1.5), "degree"),
        (lambda: -1 * klrl.RBF(), "scale"),
        (lambda: klrl.RBF().with_params(width=1), "width"),
        (lambda: sum([klrl.RBF()] * 70), "at most 64"),
    ],
)
def test_bad_parameters_are_refused_by_name(make, name):
    with pytest.raises(ValueError, match=name):
        make()


def test_out_is_filled_in_any_layout_and_checked(rng):
    X, kernel = rng.normal(size=(6, 6)), klrl.RBF()
    for out in (np.empty((6, 6)), np.empty((6, 6), order="F")):
        assert kernel(X, out=out) is out
        assert_array_equal(out, kernel(X))
    for bad in (np.empty((6, 5)), np.empty((6, 6), np.float32), X, np.broadcast_to(0.0, (6, 6))):
        with pytest.raises(ValueError, match=r"^out "):
            kernel(X, out=bad)


def test_kernels_are_immutable_values():
    kernel = np.float64(2) * klrl.RBF([1.0, 2.0]) + klrl.Linear(dims=[0])
    changed = kernel.with_params(k1__length_scale=3.0)
    assert changed == klrl.RBF(3.0, variance=2.0) + klrl.Linear(dims=[0])
    assert kernel.params["k1__length_scale"] == (1.0, 2.0)
    for same in (pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel)):
        assert (same, hash(same), repr(same)) == (kernel, hash(kernel), repr(kernel))
    with pytest.raises(AttributeError, match="with_params"):
        kernel.k1.length_scale = 5.0


def test_a_gram_matrix_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"would need 8000\.0 GB"):
        klrl.RBF()(np.zeros(1_000_000))


def test_ctrl_c_stops_a_long_product():
    X = np.zeros(3_000_000)
    with ctrl_c():
        klrl.RBF().matvec(X, X, X)
    assert klrl.RBF().matvec(X[:2000], X[:2000], X[:2000] + 1)[0] == 2000


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 3e-14), (np.float32, 3e-6)])
@pytest.mark.parametrize(
    "kernel",
    [
        klrl.RBF(4.0, variance=0.3),
        klrl.RBF(0.9),
        klrl.RBF(0.05),
        klrl.RBF([2.0, 3.0, 4.0, 5.0, 3.0], dims=[16, 0, 3, 2, 9]),
        *(klrl.Matern(4.0, nu=nu, variance=2.0) for nu in (0.5, 1.5, 2.5)),
    ],
)
def test_large_matrices_stay_accurate_and_symmetric_far_from_the_origin(
    kernel, dtype, tolerance, rng
):
    X = (1000 + rng.normal(size=(133, 17))).astype(dtype)
    X[1], X[3] = X[0], X[2] + 1e-4
    expected, W = oracles.gram(kernel, X), rng.normal(size=(133, 5)).astype(dtype)
    for found in (kernel(X), kernel(X, X.copy())):
        assert_allclose(found, expected, rtol=0, atol=tolerance)
        assert_array_equal(found, found.T)
        assert_array_equal([found[0, 1], found.max(), *found.diagonal()], dtype(kernel.variance))
    assert_allclose(kernel.matvec(X, X[1:], W[1:]), expected[:, 1:] @ W[1:], atol=100 * tolerance)


def test_a_far_row_in_a_late_batch_spoils_nothing(rng):
    X, kernel = rng.normal(size=(2200, 512)), klrl.RBF(20.0)
    X[-1] += 1e9
    Y, W = X[:128].copy(), rng.normal(size=128)
    expected = np.vstack([kernel(rows, Y) for rows in np.split(X, 22)])  # too few rows to expand
    assert_allclose(kernel(X, Y), expected, rtol=1e-13)
    assert_allclose(kernel.matvec(X, Y, W), expected @ W, atol=1e-12)
    assert_allclose(kernel(X[:300]), kernel(X[:300], X[:300].copy()), rtol=0)
