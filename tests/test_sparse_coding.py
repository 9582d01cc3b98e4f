import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from helpers import array_forms, ctrl_c, spoiled_forms, threads
from klrl import _core
from klrl.sparse_coding import ConvergenceWarning

pytestmark = pytest.mark.filterwarnings("error")


def true_gap(X, y, alpha, coef):
    """Primal minus dual, from their definitions, in extended precision."""
    X, y, coef = (np.asarray(a, np.longdouble) for a in (X, y, coef))
    n, residual = len(y), y - X @ coef
    dual = residual * min(1, n * alpha / max(np.abs(X.T @ residual).max(), 1e-300))
    primal = residual @ residual / (2 * n) + alpha * np.abs(coef).sum()
    return float(primal - (y @ y - (y - dual) @ (y - dual)) / (2 * n))


def by_trying_every_sign(X, y, alpha):
    """The one pattern of signs whose solution meets the optimality conditions."""
    for signs in map(np.array, itertools.product([-1, 0, 1], repeat=X.shape[1])):
        coef, used = np.zeros(len(signs)), signs != 0
        A = X[:, used]
        coef[used] = np.linalg.solve(A.T @ A, A.T @ y - len(y) * alpha * signs[used])
        unused_correlations = np.abs(X.T @ (y - X @ coef))[~used] / len(y)
        if (np.sign(coef) == signs).all() and (unused_correlations <= alpha).all():
            return coef
    raise AssertionError("no pattern is optimal")


def from_gram(X, y, alpha, **options):
    return klrl.lasso_gram(X.T @ X, X.T @ y, alpha, yty=y @ y, n_samples=len(y), **options)


both_forms = pytest.mark.parametrize("solve", [klrl.lasso, from_gram])


def alpha_max(X, y):
    return np.abs(X.T @ y).max() / len(y)


def problem(rng, n=40, p=12):
    X = rng.normal(size=(n, p))
    return X, X[:, :3] @ [2.0, -1.0, 0.5] + 0.3 * rng.normal(size=n)


def hard_design(kind, rng):
    n, p = rng.integers(5, 60), rng.integers(2, 30)
    X = rng.normal(size=(n, p))
    match kind:
        case "ill-conditioned":
            return X * np.logspace(0, -4, p) @ np.linalg.qr(rng.normal(size=(p, p)))[0]
        case "near-duplicates":
            return X[:, rng.integers(3, size=p) % p] + 10.0 ** rng.integers(-10, -2) * X
        case "duplicates":
            return X[:, rng.integers(p, size=p)]
        case "low rank":
            return X[:, :2] @ rng.normal(size=(2, p))
    return X * 10.0 ** rng.integers(-2, 3, size=p)


def assert_certified(result, X, y, alpha, tol=1e-8):
    allowed, gap = tol * (y @ y) / (2 * len(y)), true_gap(X, y, alpha, result.coef)
    assert result.converged
    assert gap <= allowed
    assert result.gap == pytest.approx(gap, abs=0.1 * allowed)


@both_forms
@pytest.mark.parametrize("share", [0.5, 0.05, 0.001])
def test_matches_the_optimality_conditions(solve, share, rng):
    X, y = problem(rng, 20, 5)
    alpha = share * alpha_max(X, y)
    assert_allclose(
        solve(X, y, alpha, tol=1e-13).coef, by_trying_every_sign(X, y, alpha), atol=1e-9
    )


@both_forms
@pytest.mark.parametrize(
    "kind", ["ill-conditioned", "near-duplicates", "duplicates", "low rank", "uneven scales"]
)
def test_gap_is_met_on_hard_designs_from_any_start(solve, kind, rng):
    for trial in range(60):
        X = hard_design(kind, rng)
        y = X @ rng.normal(size=X.shape[1]) + 0.1 * rng.normal(size=len(X))
        alpha = alpha_max(X, y) * 10 ** rng.uniform(-5, 0)
        start = rng.normal(size=X.shape[1]) if trial % 2 else None
        result = solve(X, y, alpha, warm_start=start)
        assert_certified(result, X, y, alpha)
        assert result.n_iter < 300


@both_forms
@pytest.mark.parametrize(
    ("n", "p", "share"), [(60, 700, 1e-4), (200, 450, 0.003), (500, 170, 1e-3)]
)
def test_problems_larger_than_a_working_set(solve, n, p, share, rng):
    X = rng.normal(size=(n, p + 1))
    X = X[:, 1:] + 0.8 * X[:, :-1]
    y = X @ rng.normal(size=p)
    alpha = share * alpha_max(X, y)
    assert_certified(solve(X, y, alpha), X, y, alpha)


def test_objective_is_scikit_learns(rng):
    from sklearn.linear_model import Lasso

    X, y = problem(rng)
    expected = Lasso(0.1, fit_intercept=False, tol=1e-12).fit(X, y).coef_
    assert_allclose(klrl.lasso(X, y, 0.1).coef, expected, atol=1e-6)


@both_forms
def test_a_zero_column_gets_zero_and_the_rest_is_solved(solve, rng):
    X, y = problem(rng)
    padded = np.insert(X, 1, 0.0, axis=1)
    expected = np.insert(solve(X, y, 0.01).coef, 1, 0.0)
    for start in (None, expected + 0.01):
        coef = solve(padded, y, 0.01, warm_start=start).coef
        assert coef[1] == 0
        assert_allclose(coef, expected, atol=1e-6)


@both_forms
@pytest.mark.parametrize("start", [None, np.ones(12)])
def test_zero_targets_or_a_large_alpha_give_zeros(solve, start, rng):
    X, y = problem(rng)
    for targets, alpha in [(0 * y, 0.1), (0 * y, 0), (y, 1.0001 * alpha_max(X, y)), (y, 1e308)]:
        result = solve(X, targets, alpha, warm_start=start)
        assert_array_equal(result.coef, 0)
        assert (result.gap, result.converged) == (0, True)


@both_forms
@pytest.mark.parametrize("alpha", [0.0, 1e-20])
def test_a_gap_that_rounding_hides_warns_soon_with_the_best_answer(solve, alpha, rng):
    X, y = problem(rng)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        result = solve(X, y, alpha)
    assert not result.converged
    assert result.n_iter < 300
    assert_allclose(result.coef, np.linalg.lstsq(X, y)[0], atol=1e-10)


@both_forms
def test_running_out_of_iterations_warns_and_reports_the_gap(solve, rng):
    X, y = problem(rng)
    with pytest.warns(ConvergenceWarning):
        result = solve(X, y, 0.01, max_iter=2)
    assert (result.n_iter, result.converged) == (2, False)
    assert result.gap == pytest.approx(true_gap(X, y, 0.01, result.coef))


@both_forms
def test_a_solution_as_warm_start_needs_no_work(solve, rng):
    X, y = problem(rng)
    assert solve(X, y, 0.05, warm_start=solve(X, y, 0.05).coef).n_iter == 0


@both_forms
@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_units_do_not_matter(solve, scale, rng):
    X, y = problem(rng)
    coef = solve(X, y, 0.05).coef
    assert_allclose(solve(X, scale * y, 0.05 * scale).coef / scale, coef, atol=1e-7)
    assert_allclose(solve(scale * X, y, 0.05 * scale).coef * scale, coef, atol=1e-7)


def test_gram_form_needs_no_yty(rng):
    X, y = problem(rng)
    result = klrl.lasso_gram(X.T @ X, X.T @ y, 0.05, n_samples=len(y))
    assert_allclose(result.coef, klrl.lasso(X, y, 0.05).coef, atol=1e-6)


def test_path_follows_the_order_of_alphas(rng):
    X, y = problem(rng, 50, 300)
    alphas = alpha_max(X, y) * np.array([0.01, 2.0, 0.3, 0.001, 0.3])
    path = klrl.lasso_path(X, y, alphas)
    assert_array_equal(path.alphas, alphas)
    for alpha, *fields in zip(*path, strict=True):
        assert_certified(klrl.sparse_coding.LassoResult(*fields), X, y, alpha)


def test_several_targets_are_solved_side_by_side(rng):
    X, y = problem(rng)
    Y = np.column_stack([y, X[:, 5]])
    result = klrl.lasso(X, Y, 0.05)
    assert_array_equal(result.coef.T, [klrl.lasso(X, target, 0.05).coef for target in Y.T])
    assert klrl.lasso(X, Y, 0.05, warm_start=result.coef).n_iter == 0
    assert klrl.lasso_path(X, Y, [0.1, 0.2, 0.3]).coef.shape == (3, 12, 2)


def test_results_do_not_depend_on_threads(rng):
    X, y = problem(rng, 300, 900)
    with threads(1):
        serial = klrl.lasso(X, y, 0.005)
    with threads(3):
        assert_array_equal(klrl.lasso(X, y, 0.005).coef, serial.coef)


def test_any_form_of_array_gives_the_same_result(rng, tmp_path):
    X, y = (np.round(4 * a) for a in problem(rng, 30, 150))
    expected, kept = klrl.lasso(X, y, 0.5).coef, X.copy()
    for form in [*array_forms(X, tmp_path).values(), X.astype(np.float32)]:
        assert_array_equal(klrl.lasso(form, y, 0.5).coef, expected)
    for form in array_forms(y, tmp_path).values():
        assert_array_equal(klrl.lasso(X, form, 0.5).coef, expected)
    expected = from_gram(X, y, 0.5).coef
    for form in array_forms(X.T @ X, tmp_path).values():
        assert_array_equal(
            klrl.lasso_gram(form, X.T @ y, 0.5, yty=y @ y, n_samples=30).coef, expected
        )
    assert_array_equal(X, kept)
    assert_allclose(klrl.lasso([[2, 1]], [3], 2).coef, [1, 0])
    assert_allclose(klrl.lasso([1, 1], [3, 3], 1).coef, [2])


def test_bad_input_is_refused_by_name(rng):
    X, y = problem(rng)
    gram, xty = X.T @ X, X.T @ y
    design = {"X": X, "y": y, "alpha": 0.1, "warm_start": np.ones(12)}
    products = {"gram": gram, "xty": xty, "alpha": 0.1, "yty": y @ y}
    options = {"alpha": [-1, np.nan], "tol": [-1], "max_iter": [0], "warm_start": [np.ones(3)]}
    for solve, good, bad in [
        (klrl.lasso, design, {"X": [X[:0], X[None]], "y": [y[1:], 1e200 * y]} | options),
        (klrl.lasso_gram, products, {"gram": [X, -gram, np.triu(gram)], "xty": [X]} | options),
        (klrl.lasso_gram, products, {"yty": [-1, 0], "n_samples": [0]}),
        (klrl.lasso_path, {"X": X, "y": y, "alphas": y**2}, {"alphas": [[], [-1], 0.1]}),
    ]:
        for name, values in bad.items():
            spoiled = spoiled_forms(good[name]).values() if np.ndim(good.get(name)) else []
            for value in [*values, *spoiled]:
                with pytest.raises(ValueError, match=name):
                    solve(**good | {name: value})


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_spoiled_entry_is_found_where_y_is_zero(order, value):
    X = np.ones((3, 2), order=order)
    X[1, 1] = value
    with pytest.raises(ValueError, match="X must be finite"):
        klrl.lasso(X, [1, 0, 1], 0.1)


def test_a_path_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match="GB"):
        klrl.lasso_path(np.ones((1, 10**6)), [1.0], np.ones(10**6))


def test_ctrl_c_stops_a_long_path(rng):
    X, y = problem(rng, 300, 600)
    with ctrl_c(0.05):
        klrl.lasso_path(X, y, np.geomspace(1e-2, 1e-6, 20_000), tol=1e-13)


@pytest.mark.parametrize(("n", "p"), [(40, 1), (40, 9), (12, 40), (70, 150)])
def test_the_missing_yty_is_that_of_the_projection(n, p, rng):
    X, y = rng.normal(size=(n, p)) * 10.0 ** rng.integers(-3, 4, p), rng.normal(size=n)
    X = np.column_stack([X, X[:, 0], np.zeros(n)])
    projected = X @ np.linalg.lstsq(X, y)[0]
    found = _core.spanned_squared_norm(X.T @ X, X.T @ y)
    assert found == pytest.approx(projected @ projected, rel=1e-8)


@pytest.mark.parametrize(("xty", "yty"), [([1, -1], None), ([1, 0.9], None), ([2, 0], 9)])
def test_products_that_no_y_has_are_refused(xty, yty):
    with pytest.raises(ValueError, match="of one X and y"):
        klrl.lasso_gram(np.ones((2, 2)), xty, 0.01, yty=yty)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("divisor", [0.5, 3, 100])
def test_a_singular_gram_matrix_needs_no_yty(dtype, divisor, rng):
    X, y = (array.astype(dtype) for array in problem(rng, 30, 80))
    alpha = float(alpha_max(X, y)) / divisor
    result = klrl.lasso_gram(X.T @ X, X.T @ y, alpha, n_samples=30)
    assert_allclose(X @ result.coef, X @ klrl.lasso(X, y, alpha).coef, atol=1e-3)


@pytest.mark.parametrize("scale", [1e3, 1e4, 1e5])
@pytest.mark.parametrize("seed", range(4))
def test_one_large_column_does_not_hide_the_others(seed, scale):
    X = np.random.default_rng(seed).normal(size=(200, 6)) * [scale, 1, 1, 1, 1, 1]
    y = X[:, :3] @ [1, 2, -1]
    used = X[:, :3]  # with the signs known, the solution is one linear solve
    exact = np.r_[[1, 2, -1] - np.linalg.solve(used.T @ used, [2, 2, -2]), 0, 0, 0]
    path = klrl.lasso_path(X, y, [1.0, 0.01])
    for coef in (
        klrl.lasso(X, y, 0.01).coef,
        klrl.lasso_gram(X.T @ X, X.T @ y, 0.01, yty=y @ y, n_samples=200).coef,
        path.coef[1],
    ):
        assert_allclose(coef, exact, atol=5e-4)


def crowded_problem(rng):
    """So many columns pull at the start that even the first pass reads a 16-bit copy of X."""
    X = rng.normal(size=(150, 1500))
    y = X[:, ::150].sum(axis=1) + rng.normal(size=150)
    return X, y, alpha_max(X, y) / 10


@pytest.mark.parametrize("order", "CF")
def test_a_crowded_start_is_certified(order, rng):
    X, y, alpha = crowded_problem(rng)
    assert_certified(klrl.lasso(np.asarray(X, order=order), y, alpha), X, y, alpha)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_crowded_start_finds_a_spoiled_entry(value, rng):
    X, y, alpha = crowded_problem(rng)
    X[70, 1234] = value
    with pytest.raises(ValueError, match="X must be finite"):
        klrl.lasso(X, y, alpha)
