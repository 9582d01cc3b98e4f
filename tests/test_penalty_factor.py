"""A penalty factor for each column, against slow solutions that share nothing with the solver."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import clone
from sklearn.model_selection import KFold, cross_val_score

import klrl
from klrl.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV

pytestmark = pytest.mark.filterwarnings("error")


def from_gram(X, y, alpha, **options):
    return klrl.lasso_gram(X.T @ X, X.T @ y, alpha, yty=y @ y, n_samples=len(y), **options)


def from_sparse(X, y, alpha, **options):
    return klrl.lasso(sparse.csc_array(X), y, alpha, **options)


every_form = pytest.mark.parametrize("solve", [klrl.lasso, from_sparse, from_gram])


def problem(rng, n, p, free, density=1.0):
    """Correlated columns, and factors of which `free` are zero."""
    X = rng.normal(size=(n, p + 1))
    X = (X[:, 1:] + 0.8 * X[:, :-1] + 0.5) * (rng.uniform(size=(n, p)) < density)
    factors, used = 10 ** rng.uniform(-1, 1, size=p), min(p, 20)
    factors[rng.choice(p, free, replace=False)] = 0
    return X, X[:, :used] @ rng.normal(size=used) + rng.normal(size=n), factors


def objective(X, y, coef, alpha, factors, l1_ratio=1.0):
    each = l1_ratio * np.abs(coef) + (1 - l1_ratio) * coef**2 / 2
    return np.mean((y - X @ coef) ** 2) / 2 + alpha * factors @ each


def by_trying_every_sign(X, y, alpha, factors, l1_ratio, positive):
    """The best of the stationary points of every pattern of signs."""
    l1, l2, points = len(y) * alpha * l1_ratio, len(y) * alpha * (1 - l1_ratio), []
    patterns = itertools.product([0, 1] if positive else [-1, 0, 1], repeat=len(factors))
    for signs in map(np.array, patterns):
        coef, used = np.zeros(len(signs)), signs != 0
        A, f = X[:, used], factors[used]
        coef[used] = np.linalg.solve(A.T @ A + l2 * np.diag(f), A.T @ y - l1 * f * signs[used])
        if (np.sign(coef) == signs).all():
            points.append(coef)
    return min(points, key=lambda coef: objective(X, y, coef, alpha, factors, l1_ratio))


def without_fit(A, y, positive=False):
    """What least squares on A leaves of y."""
    if A.shape[1] == 0:
        return y
    return y - A @ (optimize.nnls(A, y) if positive else np.linalg.lstsq(A, y, rcond=1e-10))[0]


def true_gap(X, y, coef, alpha, factors, l1_ratio=1.0, positive=False):
    """Primal minus dual, at a dual point that is made feasible for the free columns."""
    n, held = len(y), factors > 0
    l1, l2 = n * alpha * l1_ratio * factors[held], n * alpha * (1 - l1_ratio) * factors[held]
    w, residual = coef[held], without_fit(X[:, ~held], y - X[:, held] @ coef[held], positive)
    slopes = residual @ X[:, held] - l2 * w
    scale = 1 / np.max((slopes if positive else np.abs(slopes)) / l1, initial=1)
    dual = scale * residual @ y - scale**2 * (residual @ residual + l2 @ w**2) / 2
    return objective(X, y, coef, alpha, factors, l1_ratio) - dual / n


def assert_certified(X, y, result, alpha, factors, **options):
    allowed = 1e-8 * np.mean(y**2) / 2
    gap = true_gap(X, y, result.coef, alpha, factors, **options)
    assert result.converged
    assert gap <= allowed
    assert result.gap == pytest.approx(gap, abs=0.1 * allowed)


def largest_alpha(X, y, factors, positive=False):
    held = factors > 0
    slopes = without_fit(X[:, ~held], y, positive) @ X[:, held] / factors[held]
    return (slopes if positive else np.abs(slopes)).max() / len(y)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4, 0.0])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("free", [0, 2, 5])
def test_matches_the_best_pattern_of_signs(l1_ratio, positive, free, rng):
    X, y, factors = problem(rng, 25, 5, free, density=0.7)
    expected = by_trying_every_sign(X, y, 0.1, factors, l1_ratio, positive)
    options = {"l1_ratio": l1_ratio, "positive": positive, "penalty_factor": factors, "tol": 1e-13}
    for solve in (klrl.lasso, from_sparse, from_gram):
        for start in (None, rng.normal(size=5)):
            assert_allclose(solve(X, y, 0.1, warm_start=start, **options).coef, expected, atol=1e-7)


@every_form
@pytest.mark.parametrize("twist", ["none", "duplicates", "near-duplicates", "zeros", "scales"])
def test_the_gap_is_met_on_random_problems(solve, twist, rng):
    for trial in range(30):
        n, p = rng.integers(20, 60), rng.choice([6, 30, 150])
        X, y, factors = problem(rng, n, p, rng.integers(1, min(p, 12)), rng.choice([0.3, 1]))
        options = {"l1_ratio": rng.choice([1, 0.5]), "positive": trial % 3 == 0}
        alpha = np.abs(y @ X).max() / n * 10 ** rng.uniform(-3, 0)
        copies = X[:, rng.choice(np.r_[np.flatnonzero(factors == 0), 0], p)]
        X = {
            "none": X,
            "duplicates": np.where(rng.uniform(size=p) < 0.5, copies, X),
            "near-duplicates": np.where(factors > 0, copies + 1e-6 * X, X),
            "zeros": X * rng.integers(2, size=p),
            "scales": X * 10.0 ** rng.integers(-2, 3, size=p),
        }[twist]
        start = rng.normal(size=p) if trial % 2 else None
        result = solve(X, y, alpha, penalty_factor=factors, warm_start=start, **options)
        assert_certified(X, y, result, alpha, factors, **options)


@every_form
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    ("n", "p", "free", "density"), [(150, 1200, 3, 1), (150, 1200, 0, 1), (400, 700, 130, 0.03)]
)
def test_problems_larger_than_a_working_set(solve, positive, n, p, free, density, rng):
    X, y, factors = problem(rng, n, p, free, density)
    alpha = largest_alpha(X, y, factors, positive) / 100
    result = solve(X, y, alpha, penalty_factor=factors, positive=positive)
    assert_certified(X, y, result, alpha, factors, positive=positive)


@pytest.mark.parametrize("solve", [klrl.lasso, from_sparse])
@pytest.mark.parametrize("p", [20, 300])
def test_a_free_trend_may_be_nearly_collinear(solve, p, rng):
    X, y, factors = problem(rng, 100, p, 0)
    years = np.linspace(2000, 2030, 100)
    y, factors = y + (years - 2010) ** 2 / 50, np.r_[0, 0, 0, factors]
    raw, centred = (np.c_[np.vander(t, 3), X] for t in (years, years - 2015))
    found, expected = (solve(each, y, 0.05, penalty_factor=factors) for each in (raw, centred))
    assert_certified(centred, y, expected, 0.05, factors)
    assert_allclose(raw @ found.coef, centred @ expected.coef, atol=1e-4)


@every_form
def test_the_gap_of_an_unfinished_solve_is_still_a_bound(solve, rng):
    X, y, factors = problem(rng, 80, 200, 8)
    least = objective(X, y, solve(X, y, 0.01, penalty_factor=factors).coef, 0.01, factors)
    for max_iter in (1, 3, 6):
        with pytest.warns(klrl.sparse_coding.ConvergenceWarning):
            result = solve(X, y, 0.01, penalty_factor=factors, max_iter=max_iter)
        assert result.gap == pytest.approx(true_gap(X, y, result.coef, 0.01, factors))
        assert objective(X, y, result.coef, 0.01, factors) - least <= result.gap


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("p", [12, 1100])
def test_a_path_starts_where_the_first_penalised_column_enters(form, positive, p, rng):
    X, y, factors = problem(rng, 60, p, 4, density=0.4)
    options = {"l1_ratio": 0.8, "positive": positive}
    path = klrl.lasso_path(form(X), y, 30, eps=0.01, penalty_factor=factors, **options)
    assert path.alphas[0] == pytest.approx(largest_alpha(X, y, factors, positive) / 0.8)
    assert not path.coef[0, factors > 0].any()
    assert path.coef[1, factors > 0].any()
    for alpha, *fields in zip(*path, strict=True):
        assert_certified(X, y, klrl.sparse_coding.LassoResult(*fields), alpha, factors, **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_free_dummies_beside_an_intercept_meet_the_optimality_conditions(form, rng):
    X, y, factors = problem(rng, 200, 150, 0, density=0.2)
    X, factors = np.c_[np.eye(10)[rng.integers(10, size=200)], X], np.r_[np.zeros(10), factors]
    targets, weights = np.c_[y + X[:, :10] @ np.arange(10), -y], rng.uniform(size=200)
    model = Lasso(0.01, penalty_factor=factors, tol=1e-12).fit(form(X), targets, weights)
    residuals = weights * (targets - model.predict(X)).T / weights.sum()
    assert_allclose(residuals.sum(axis=1), 0, atol=1e-10)
    slopes, used = residuals @ X, model.coef_ != 0
    assert (np.abs(slopes) <= 0.01 * factors + 1e-8).all()
    assert_allclose(slopes[used], (0.01 * factors * np.sign(model.coef_))[used], atol=1e-8)
    assert np.abs(model.coef_).max() < 1e3  # Any shift of the dummies fits, but none may blow up.


@every_form
def test_ones_change_nothing_and_a_huge_factor_excludes_its_column(solve, rng):
    X, y, _ = problem(rng, 50, 120, 0)
    ones = np.ones(120)
    assert_allclose(solve(X, y, 0.1, penalty_factor=ones).coef, solve(X, y, 0.1).coef, atol=1e-6)
    for l1_ratio in (1, 0.5):
        found = solve(X, y, 0.1, l1_ratio=l1_ratio, penalty_factor=np.r_[1e308, ones[1:]])
        rest = solve(X[:, 1:], y, 0.1, l1_ratio=l1_ratio)
        assert_allclose(found.coef, np.r_[0, rest.coef], atol=1e-6)


@pytest.mark.parametrize(("form", "p"), [(np.asarray, 8), (sparse.csc_array, 200)])
def test_cross_validation_is_that_of_separate_fits(form, p, rng):
    X, y, factors = problem(rng, 60, p, 3, density=0.4)
    options = {"l1_ratio": 0.7, "penalty_factor": factors, "tol": 1e-12}
    model = ElasticNetCV(eps=0.01, cv=KFold(3), **options).fit(form(X), y)
    centred = X - X.mean(axis=0), y - y.mean()
    assert model.alphas_[0] == pytest.approx(largest_alpha(*centred, factors) / 0.7)
    for alpha, errors in zip(model.alphas_[::33], model.mse_path_[::33], strict=True):
        plain = ElasticNet(alpha, **options)
        scores = cross_val_score(plain, X, y, cv=KFold(3), scoring="neg_mean_squared_error")
        assert_allclose(errors, -scores, rtol=1e-5)
    assert_allclose(model.coef_, ElasticNet(model.alpha_, **options).fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("kind", [Lasso, ElasticNet, LassoCV, ElasticNetCV])
def test_it_is_a_parameter_that_older_pickles_lack(kind, rng):
    X, y, factors = problem(rng, 30, 4, 1)
    assert_array_equal(clone(kind(penalty_factor=factors)).penalty_factor, factors)
    older = kind().fit(X, y)
    del older.penalty_factor
    opened = pickle.loads(pickle.dumps(older))
    assert opened.get_params()["penalty_factor"] is None
    assert_array_equal(opened.fit(X, y).coef_, older.coef_)


@pytest.mark.parametrize(
    "bad",
    [[1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [1, 1], [], 1.0, [[1, 1, 1]], "abc"],
    ids=str,
)
def test_bad_factors_are_refused_by_name(bad, rng):
    X, y, _ = problem(rng, 20, 3, 0)
    for solve in (klrl.lasso, from_gram, klrl.lasso_path):
        with pytest.raises(ValueError, match="penalty_factor must"):
            solve(X, y, 1, penalty_factor=bad)
    for kind in (Lasso, ElasticNet, LassoCV, ElasticNetCV):
        with pytest.raises(ValueError, match="penalty_factor must"):
            kind(penalty_factor=bad).fit(X, y)
