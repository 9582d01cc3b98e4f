import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
import oracles
from helpers import array_forms, ctrl_c, run_python, spoiled_forms, threads

RBF = klrl.RBF(1.0)


def literal_komp(kernel, X, W, tol, max_size):
    """Tries every removal with a fresh least-squares fit, as the algorithm is written."""
    K = oracles.gram(kernel, X)

    def fit(kept):
        weights = np.linalg.solve(K[np.ix_(kept, kept)], K[kept] @ W)
        change = W.copy()
        change[kept] -= weights
        return np.sqrt((change * (K @ change)).sum()), kept, weights

    best = fit(list(range(len(X))))
    while kept := best[1]:
        trial = min((fit([i for i in kept if i != j]) for j in kept), key=lambda found: found[0])
        if trial[0] > tol and len(kept) <= max_size:
            break
        best = trial
    return best


def true_error(K, W, result):
    """The RKHS distance, for a Gram matrix K in extended precision."""
    change = W.astype(np.longdouble)
    change[result.indices] -= result.weights
    return float(np.sqrt(max((change * (K @ change)).sum(), 0)))


def trajectories(rng, n, length=50):
    """States of damped springs: smooth curves whose Gram matrix is numerically singular."""
    t = 0.1 * np.arange(length)
    start = rng.normal(size=(-(-n // length), 2)) @ [1, 1j]
    states = (start[:, None] * np.exp((-0.3 + 1j) * t)).ravel()[:n]
    return np.column_stack([states.real, states.imag])


def hard_points(kind, rng):
    n = rng.integers(2, 160)
    X = rng.normal(size=(n, 2))
    match kind:
        case "trajectories":
            return trajectories(rng, n)
        case "near-duplicates":
            return X[rng.integers(n // 8 + 1, size=n)] + 10.0 ** rng.integers(-12, -2) * X
        case "duplicates":
            return X[rng.integers(n // 2, size=n)]
    return np.sort(X[:, :1], axis=0)


@pytest.mark.parametrize("kernel", [RBF, klrl.Matern(2.0, nu=1.5, variance=3.0) + klrl.Linear()])
@pytest.mark.parametrize(
    ("tol", "max_size"), [(1e-3, 99), (1.0, 99), (4.0, 99), (1e3, 99), (0, 7), (0.5, 3), (6.0, 25)]
)
def test_matches_the_literal_algorithm(kernel, tol, max_size, rng):
    X, W = rng.normal(size=(30, 3)), rng.normal(size=(30, 2))
    error, indices, weights = literal_komp(kernel, X, W, tol, max_size)
    result = klrl.komp(kernel, X, W, tol=tol, max_size=max_size)
    assert_array_equal(result.indices, indices)
    assert_allclose(result.weights, weights, atol=1e-7)
    assert result.error == pytest.approx(error, rel=1e-8, abs=1e-9)


@pytest.mark.parametrize(("n", "outputs"), [(130, 1), (203, 10), (150, 200)])
def test_delayed_updates_choose_as_fresh_inverses_do(n, outputs, rng):
    X, W = rng.normal(size=(n, 6)), rng.normal(size=(n, outputs))
    K, kept = oracles.gram(RBF, X), np.arange(n)
    while len(kept) > 20:
        inverse = np.linalg.inv(K[np.ix_(kept, kept)])
        costs = ((inverse @ (K[kept] @ W)) ** 2).sum(1) / inverse.diagonal()
        kept = np.delete(kept, costs.argmin())
    assert_array_equal(klrl.komp(RBF, X, W, max_size=20).indices, kept)


@pytest.mark.parametrize("kind", ["trajectories", "near-duplicates", "duplicates", "sorted line"])
@pytest.mark.parametrize(
    "kernel", [RBF, klrl.RBF(5.0, 1e4), klrl.Matern(1.0), klrl.Polynomial(3), klrl.Linear()]
)
def test_true_error_is_within_tol_and_reported_on_singular_input(kind, kernel, rng):
    for trial in range(6):
        X = hard_points(kind, rng)
        W = rng.normal(size=(len(X), 3))
        W = [W, np.abs(W), W * 10 ** rng.uniform(-6, 0, size=(len(X), 1))][trial % 3]
        K = oracles.gram(kernel, X, dtype=np.longdouble)
        extent = np.linalg.norm(np.sqrt(K.diagonal().astype(float)) @ np.abs(W))
        for share in [1e-12, 1e-8, 1e-7, 1e-6, 1e-4, 1e-2]:
            result = klrl.komp(kernel, X, W, tol=share * extent)
            error = true_error(K, W, result)
            assert error <= result.error + 1e-9 * extent  # the oracle's own rounding
            assert result.error <= share * extent
            assert result.error <= 1.001 * error + 1e-6 * extent
            assert (np.diff(result.indices) > 0).all()
        by_size = klrl.komp(kernel, X, W, max_size=2)
        assert len(by_size.indices) <= 2
        assert by_size.error == pytest.approx(true_error(K, W, by_size), abs=1e-6 * extent)


@pytest.mark.parametrize("tol", [0.01, 5.0])  # what the pivots leave out is measured, or bounded
@pytest.mark.parametrize(("mean", "outputs"), [(0, 2), (1, 5), (0, 70)])
def test_many_states_prune_to_few_and_use_the_budget(tol, mean, outputs, rng):
    X, W = trajectories(rng, 900), rng.normal(mean, size=(900, outputs))
    result = klrl.komp(RBF, X, W, tol=tol)
    assert len(result.indices) < 150
    error = true_error(oracles.gram(RBF, X, dtype=np.longdouble), W, result)
    assert 0.5 * tol < error <= result.error <= min(tol, 1.005 * error)


@pytest.mark.parametrize("tol", [0.0, 1e-12])
def test_a_tol_that_rounding_cannot_certify_keeps_the_points(tol, rng):
    X, W = trajectories(rng, 300), rng.normal(size=300)
    result = klrl.komp(RBF, X, W, tol=tol)
    assert_array_equal(result.indices, np.arange(300))
    assert_array_equal(result.weights, W)
    assert result.error == 0


@pytest.mark.parametrize("tol", [0.0, 1e-12, 0.1])
def test_identical_points_merge_at_no_cost(tol):
    result = klrl.komp(RBF, [[1.0, 2.0]] * 4, [1, 2, 3, 4], tol=tol)
    assert (result.indices.tolist(), result.weights.tolist(), result.error) == ([0], [10], 0)


def test_terms_that_are_zero_go_at_no_cost():
    result = klrl.komp(klrl.Linear(), [0, 1, 2, 3, 3], [5, 0, 1, 2, -2])
    assert (result.indices.tolist(), result.weights.tolist(), result.error) == ([2], [1], 0)
    for W in (np.zeros((3, 2)), np.zeros((0, 2))):
        result = klrl.komp(RBF, np.arange(len(W)), W, tol=0.1)
        assert (result.weights.shape, result.error) == ((0, 2), 0)


@pytest.mark.parametrize("scale", [1e-200, 1e-6, 1e6, 1e200])
def test_the_scale_of_the_weights_does_not_matter(scale, rng):
    X, W = trajectories(rng, 200), rng.normal(size=(200, 3))
    plain, scaled = klrl.komp(RBF, X, W, tol=0.1), klrl.komp(RBF, X, scale * W, tol=0.1 * scale)
    assert_array_equal(scaled.indices, plain.indices)
    assert scaled.error == pytest.approx(scale * plain.error, rel=1e-6, abs=0)


def test_the_origin_does_not_matter(rng):
    X, W = np.round(1024 * trajectories(rng, 200)) / 1024, rng.normal(size=200)
    np.testing.assert_equal(*(tuple(klrl.komp(RBF, X + at, W, tol=0.1)) for at in (0, 1.7e9)))


def test_results_do_not_depend_on_threads(rng):
    X, W = rng.normal(size=(600, 5)), rng.normal(size=(600, 4))
    with threads(1):
        serial = klrl.komp(RBF, X, W, tol=3.0)
    with threads(3):
        np.testing.assert_equal(tuple(klrl.komp(RBF, X, W, tol=3.0)), tuple(serial))


def test_any_form_of_array_gives_the_same_result(rng, tmp_path):
    X, W = np.round(2 * rng.normal(size=(2, 40, 2)))
    expected, kept = tuple(klrl.komp(RBF, X, W, tol=2.0)), (X.copy(), W.copy())
    for form in [*array_forms(X, tmp_path).values(), X.astype(np.float32)]:
        np.testing.assert_equal(tuple(klrl.komp(RBF, form, W, tol=2.0)), expected)
    for form in array_forms(W, tmp_path).values():
        np.testing.assert_equal(tuple(klrl.komp(RBF, X, form, tol=2.0)), expected)
    assert_array_equal((X, W), kept)
    assert klrl.komp(RBF, [[1, 2]], [3], tol=1.0).weights.tolist() == [3]


def test_bad_input_is_refused_by_name(rng):
    X, W = rng.normal(size=(2, 5, 2))
    for name, values in {
        "kernel": ["rbf", klrl.RBF([1, 2, 3]), klrl.Polynomial(5000, offset=2.0)],
        "points": [X[None], *spoiled_forms(X).values()],
        "weights": [W[1:], W[..., None], *spoiled_forms(W).values()],
        "tol": [-1, np.nan],
        "max_size": [-1, 1.5],
    }.items():
        for value in values:
            with pytest.raises((ValueError, TypeError), match=name):
                klrl.komp(**{"kernel": RBF, "points": X, "weights": W, "tol": 0.1, name: value})


def test_ctrl_c_stops_a_long_pruning(rng):
    with ctrl_c(0.05):
        klrl.komp(RBF, rng.normal(size=(8000, 10)), rng.normal(size=8000), max_size=10)


@pytest.mark.portable
@pytest.mark.memory
def test_memory_follows_the_rank_and_too_high_a_rank_is_refused(rng, tmp_path):
    np.save(tmp_path / "states.npy", trajectories(rng, 20_000))
    peak, refusal = run_python(f"""
        import resource, numpy as np, klrl
        rng, k = np.random.default_rng(0), klrl.RBF(1.0)
        klrl.komp(k, np.load({str(tmp_path / "states.npy")!r}), rng.normal(size=(20_000, 10)), 5.0)
        status = dict(line.split(":") for line in open("/proc/self/status"))
        print(status["VmHWM"].split()[0])
        cap = 1024 * int(status["VmSize"].split()[0]) + 2**29
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        try:
            klrl.komp(k, np.arange(2e5), np.ones(200_000), max_size=10)
        except MemoryError as error:
            print(error)
    """).splitlines()
    assert int(peak) < 200_000  # kB, for the whole process
    assert "GB" in refusal


@pytest.mark.portable
def test_points_too_far_apart_to_fit_are_refused_at_once():
    with pytest.raises(MemoryError, match=r"so far apart would need 8000\.0 GB"):
        klrl.komp(RBF, 10.0 * np.arange(10**6), np.ones(10**6), max_size=10)
