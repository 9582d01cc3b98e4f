import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import make_blobs, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.utils.estimator_checks import parametrize_with_checks

import klrl
from helpers import threads
from klrl.sklearn import (
    CompressedClassifier,
    CompressedRegressor,
    KernelAdapter,
    compress,
    compression,
)

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("error::UserWarning")]


def waves(rng, n, d=2):
    X = rng.uniform(-2, 2, (n, d))
    return X, 5 + np.sin(2 * X[:, 0]) + 0.3 * X[:, -1] ** 2 + 0.1 * rng.normal(size=n)


def rms(difference):
    return np.sqrt((difference**2).sum() / len(difference))


def gp(kernel, **options):
    return GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None, **options)


@parametrize_with_checks(
    [CompressedRegressor(KernelRidge(), max_size=20), CompressedClassifier(SVC(), max_size=20)]
)
@pytest.mark.filterwarnings("default")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model",
    [
        SVR(),
        SVR(kernel="linear"),
        SVR(kernel="poly", degree=2, gamma=0.3, coef0=2),
        SVR(kernel=KernelAdapter(klrl.Matern())),
        NuSVR(gamma="auto"),
        KernelRidge(kernel="rbf"),
        KernelRidge(kernel="laplacian", gamma=0.4),
        KernelRidge(kernel="polynomial"),
        KernelRidge(kernel=kernels.ExpSineSquared(1.2, 3.0)),
        gp(None),
        gp(2 * kernels.Matern(0.7, nu=1.5) + kernels.WhiteKernel(0.1), normalize_y=True),
        gp(kernels.DotProduct(0.5) ** 2 + kernels.RationalQuadratic(0.8, 2.0)),
        gp(kernels.Matern(nu=np.inf) * (kernels.WhiteKernel() + 3)),
    ],
    ids=repr,
)
def test_each_model_is_read_exactly_and_shrunk_within_the_stated_error(model, rng):
    (X, y), (new, _) = waves(rng, 80, 1), waves(rng, 50, 1)
    expected = clone(model).fit(X, y).predict(1.5 * new)
    model = clone(model).fit(X, y)
    assert_allclose(compress(model, max_size=80).predict(1.5 * new), expected, atol=1e-8)
    for rows in (None, waves(rng, 200, 1)[0]):
        small = compress(model, max_size=5, X=rows)
        bound = small.rkhs_error_ * np.sqrt(small.kernel_.diag(1.5 * new))
        assert len(small.points_) <= 5
        assert (np.abs(small.predict(1.5 * new) - expected) <= bound + 1e-12).all()
    # A quarter of the rows holds at most all of the squared error.
    assert small.error_ <= 2 * rms(small.predict(rows) - model.predict(rows)) + 1e-9


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("model", [KernelRidge(kernel="rbf"), gp(None, normalize_y=True)], ids=repr)
def test_outputs_keep_their_shape_and_units(model, outputs, rng):
    X, y = waves(rng, 120)
    model = clone(model).fit(X, np.c_[y, 100 * X[:, 0], -y][:, :outputs])
    small = compress(model, tol=0.05, X=X)
    assert small.predict(X).shape == model.predict(X).shape
    assert rms(small.predict(X) - model.predict(X)) <= 0.05


@pytest.mark.parametrize("with_rows", [False, True])
def test_the_rkhs_error_is_the_distance_by_definition(with_rows, rng):
    X, y = waves(rng, 150)
    model = KernelRidge(kernel="rbf", gamma=2, alpha=0.1).fit(X, y)
    small = compress(model, max_size=20, X=X if with_rows else None)
    signed = np.r_[model.dual_coef_, -small.weights_]
    distance = np.sqrt(signed @ rbf_kernel(np.r_[X, small.points_], gamma=2) @ signed)
    assert distance <= small.rkhs_error_ <= 1.01 * distance


@pytest.mark.parametrize("with_rows", [False, True])
def test_tol_is_met_with_few_points_and_max_size_wins(with_rows, rng):
    X, y = waves(rng, 200)
    model, rows = SVR(C=10, epsilon=0.02).fit(X, y), X if with_rows else None
    for tol in (1e3, 0.1, 0.003):
        small = compress(model, tol=tol, X=rows)
        size = len(small.points_)
        assert small.error_ <= tol
        assert rms(small.predict(X) - model.predict(X)) <= tol
        assert size == 0 if tol > 1 else compress(model, max_size=size - 1, X=rows).error_ > tol
    capped = compress(model, tol=0.003, max_size=4, X=rows)
    assert len(capped.points_) == 4
    assert capped.error_ > 0.003
    assert compress(model, tol=1e-14, X=rows).error_ <= 1e-14


@pytest.mark.parametrize(("gamma", "size"), [(0.2, 30), (1.0, 100), (3.0, 10), (3.0, 200)])
def test_given_rows_it_beats_random_centres_and_plain_komp(gamma, size, rng):
    X, y = make_friedman1(1000, 6, noise=1, random_state=0)
    X, new = X[:600], X[600:]
    model = KernelRidge(kernel="rbf", gamma=gamma, alpha=0.05).fit(X, y[:600])
    small, plain = compress(model, max_size=size, X=X), compress(model, max_size=size)
    error = rms(small.predict(new) - model.predict(new))
    assert error < rms(plain.predict(new) - model.predict(new))
    for _ in range(3):
        centres = rng.choice(X, size, replace=False)
        seen, unseen = (rbf_kernel(rows, centres, gamma=gamma) for rows in (X, new))
        weights = np.linalg.lstsq(seen, model.predict(X))[0]
        assert small.error_ < rms(seen @ weights - model.predict(X))
        assert error < rms(unseen @ weights - model.predict(new))


def test_a_few_rows_do_not_spoil_the_rest_of_the_space(rng):
    X, y = waves(rng, 300)
    model = SVR(C=10).fit(X, y)
    errors = [
        rms(compress(model, max_size=25, X=rows).predict(X) - model.predict(X))
        for rows in (None, X[:1], X[:25], X[:100])
    ]
    assert max(errors) < 3 * errors[0]


def test_the_error_is_that_of_rows_which_the_fit_never_saw(rng, monkeypatch):
    calls, prune = [], compression.prune_on_rows
    monkeypatch.setattr(compression, "prune_on_rows", lambda *a: calls.append(a) or prune(*a))
    X, y = waves(rng, 240)
    model = SVR(C=10).fit(X, y)
    small = compress(model, max_size=10, X=np.r_[X, X])
    ((*_, fitted, _, _, held_out),) = calls
    assert (len(fitted), len(held_out)) == (360, 120)
    assert not np.isin(held_out, fitted).any()
    expected = rms(small.predict(held_out) - model.predict(held_out))
    assert small.error_ == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("count", "copies"), [(1, 1), (20, 1), (20, 10), (40, 1), (100, 1), (300, 1)]
)
def test_the_error_on_few_rows_holds_on_new_ones(count, copies, rng):
    (X, y), (new, _) = waves(rng, 300, 3), waves(rng, 1000, 3)
    model = SVR(C=10).fit(X, y)
    small = compress(model, tol=0.01, X=np.tile(X[:count], (copies, 1)))
    assert len(small.points_) < len(model.support_)
    assert rms(small.predict(new) - model.predict(new)) < 2 * small.error_ <= 0.02


def test_too_few_rows_get_a_bound_in_the_units_of_the_targets(rng):
    X, y = waves(rng, 100)
    model = gp(400 * kernels.RBF()).fit(X, y)
    small = compress(model, tol=0.5, X=X[:10])
    assert small.error_ == pytest.approx(20 * small.rkhs_error_, rel=0.01)
    assert 0 < np.abs(small.predict(X) - model.predict(X)).max() <= small.error_ <= 0.5


def test_a_tight_tol_takes_more_candidates(rng, monkeypatch):
    monkeypatch.setattr(klrl.parts.data_pruning, "_MIN_CANDIDATES", 8)
    X, y = waves(rng, 150)
    model = KernelRidge(kernel="rbf", gamma=2).fit(X, y)
    small = compress(model, tol=0.01, X=X)
    assert 8 < len(small.points_) < 75
    assert rms(small.predict(X) - model.predict(X)) <= 0.01


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "model", [SVC(), SVC(break_ties=True), NuSVC(nu=0.85, decision_function_shape="ovo")], ids=repr
)
def test_classifiers_decide_as_they_did(model, classes, rng):
    X, y = make_blobs(200, centers=classes, cluster_std=5, random_state=1)
    labels = np.array(list("dbca"))[y]
    model, new = clone(model).fit(X, labels), rng.uniform(-15, 10, (3000, 2))
    whole, small = compress(model, max_size=200), compress(model, max_size=20, X=X)
    assert_allclose(whole.decision_function(new), model.decision_function(new), atol=1e-9)
    assert_array_equal(whole.predict(new), model.predict(new))
    assert len(small.points_) <= 20 < len(model.support_)
    assert small.score(X, model.predict(X)) >= 0.97


@pytest.mark.parametrize(("classes", "unweighted"), [(4, 3), (4, 1), (3, 2), (3, 0), (5, 4)])
def test_a_class_of_no_weight(classes, unweighted, rng):
    X, y = make_blobs(100, centers=classes, random_state=1)
    model = SVC(decision_function_shape="ovo").fit(X, y, 1.0 * (y != unweighted))
    small, new = compress(model, max_size=100), rng.uniform(-15, 10, (300, 2))
    assert_array_equal(small.predict(new), model.predict(new))
    assert_allclose(small.decision_function(new), model.decision_function(new), atol=1e-9)


class Tanh(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return np.tanh(X)


def test_a_pipeline_may_have_stateless_and_skipped_steps(rng):
    X, y = waves(rng, 200)
    model = make_pipeline(StandardScaler(), None, Tanh(), "passthrough", SVR()).fit(X, y)
    rows = np.tanh(model[0].transform(X))
    small, alone = compress(model, max_size=9, X=X), compress(model[-1], max_size=9, X=rows)
    assert_array_equal(small.predict(X), alone.predict(rows))


def test_subclasses_are_refused(rng):
    class Exponential(SVR):
        def predict(self, X):
            return np.exp(super().predict(X))

    class Doubled(kernels.RBF):
        def __call__(self, X, Y=None, eval_gradient=False):
            return 2 * super().__call__(X, Y)

    class Adapter(KernelAdapter):
        pass

    X, y = waves(rng, 30)
    with pytest.raises(TypeError, match="subclass Exponential"):
        compress(make_pipeline(Exponential()).fit(X, y), max_size=3)
    with pytest.raises(TypeError, match="subclass Exponential"):
        CompressedRegressor(Exponential(), max_size=3).fit(X, y)
    for model in (gp(1 + Doubled() ** 2), KernelRidge(kernel=Doubled()), gp(Adapter(klrl.RBF()))):
        with pytest.raises(ValueError, match=r"kernel holds a (Doubled|Adapter)"):
            compress(model.fit(X, y), max_size=3)


def test_a_pipeline_of_named_columns_is_compressed_and_left_alone(rng):
    X, y = waves(rng, 300)
    frame = pd.DataFrame(X * [1, 1000], columns=["a", "b"])
    model = make_pipeline(StandardScaler().set_output(transform="pandas"), SVR()).fit(frame, y)
    small = compress(model, tol=0.02, X=frame)
    assert isinstance(model[-1], SVR)
    assert rms(small.predict(frame) - model.predict(frame)) <= 0.02
    assert_array_equal(clone(small).fit(frame, y).predict(frame), small.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        small[-1].predict(frame[["b", "a"]])


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_the_result_pickles_small_and_does_not_depend_on_threads(kernel, rng):
    X, y = waves(rng, 400)
    model = KernelRidge(kernel=kernel).fit(X, y)
    with threads(1):
        serial = compress(model, max_size=10, X=X)
    with threads(3):
        saved = pickle.dumps(compress(model, max_size=10, X=X))
    assert len(saved) < len(pickle.dumps(model)) / 4
    assert_array_equal(pickle.loads(saved).predict(X), serial.predict(X))


def test_models_with_nothing_to_keep(rng):
    X, y = waves(rng, 120)
    for model in (SVR(epsilon=100).fit(X, y), KernelRidge().fit(0 * X, y)):
        for rows in (None, X, X[:30]):
            assert_allclose(compress(model, max_size=3, X=rows).predict(X), model.predict(X))


def test_bad_input_is_refused_by_name(rng):
    X, y = waves(rng, 30)
    model = SVR().fit(X, y)
    for options, message in [
        ({}, "max_size"),
        ({"max_size": 0}, "max_size"),
        ({"tol": -1}, "tol"),
        ({"max_size": 3, "X": X[:, :1]}, "X has 1 features"),
        ({"max_size": 3, "X": X * np.nan}, "X contains NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            compress(model, **options)
    for other, error, message in [
        (Ridge().fit(X, y), TypeError, "estimator must be"),
        (SVR(), NotFittedError, "not fitted"),
        (gp(None), ValueError, "not fitted"),
        (SVR(kernel="sigmoid").fit(X, y), ValueError, "sigmoid"),
        (SVR(kernel="precomputed").fit(X @ X.T, y), ValueError, "precomputed"),
        (SVR(kernel="poly", coef0=-1).fit(X, y), ValueError, "coef0"),
        (SVR().fit(sparse.csr_matrix(X), y), ValueError, "sparse"),
        (gp(kernels.Matern(nu=0.7)).fit(X, y), ValueError, "Matern"),
        (gp(kernels.WhiteKernel()).fit(X, y), ValueError, "only noise"),
    ]:
        with pytest.raises(error, match=message):
            compress(other, max_size=3)
