"""The estimators' interface. tests/test_elastic_net.py has their numerics."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from skl2onnx import to_onnx
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import klrl.sklearn
from klrl.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV

pytestmark = pytest.mark.portable


def problem(rng, n=60, p=8):
    X = rng.normal(size=(n, p)) + 3
    return X, X[:, :3] @ [2.0, -1.0, 0.5] + 7 + rng.normal(size=n)


def assert_same_attributes(name, options, *data, rtol=1e-5):
    ours, theirs = (
        getattr(package, name)(tol=1e-12, max_iter=100_000, **options).fit(*data)
        for package in (klrl.sklearn, linear_model)
    )
    assert ours.get_params().keys() == theirs.get_params().keys() | {"penalty_factor"}
    for attribute in (key for key in vars(theirs) if key.endswith("_")):
        found, expected = getattr(ours, attribute), getattr(theirs, attribute)
        assert np.shape(found) == np.shape(expected), attribute
        if attribute == "feature_names_in_":
            assert_array_equal(found, expected)
        elif attribute not in ("n_iter_", "dual_gap_"):
            assert_allclose(found, expected, rtol=rtol, atol=1e-8, err_msg=attribute)
    assert_allclose(ours.predict(data[0]), theirs.predict(data[0]), rtol=rtol)


@parametrize_with_checks([Lasso(), ElasticNet(), LassoCV(), ElasticNetCV()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}], ids=str)
def test_attributes_are_scikit_learns(name, options, rng):
    X, y = problem(rng)
    options, weights = options | {"alpha": 0.1}, rng.uniform(size=len(y))
    for targets in (y, y[:, None], np.c_[y, -y]):
        assert_same_attributes(name, options, pd.DataFrame(X).add_prefix("x"), targets)
    assert_same_attributes(name, options, sparse.csr_matrix(X * (X > 3)), y, weights)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {}),
        ("LassoCV", {"alphas": [0.01, 1, 0.1], "fit_intercept": False, "cv": 3}),
        ("LassoCV", {"positive": True, "eps": 0.1}),
        ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "cv": 2}),
        ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "alphas": [0.1, 0.3]}),
    ],
    ids=str,
)
def test_cross_validated_attributes_are_scikit_learns(name, options, rng):
    X, y = problem(rng)
    assert_same_attributes(name, options, X, y)
    assert_same_attributes(name, options, sparse.csc_matrix(X * (X > 3)), y, rng.uniform(size=60))


@pytest.mark.parametrize("ratios", [None, [0.3, 0.9, 0.1]])
def test_the_one_standard_error_alpha_is_that_of_separate_fits(ratios, rng):
    X, y = problem(rng)
    options = {"alphas": rng.permutation(np.geomspace(0.01, 1, 25)), "cv": KFold(4), "tol": 1e-10}
    model = (ElasticNetCV(l1_ratio=ratios, **options) if ratios else LassoCV(**options)).fit(X, y)
    plain = linear_model.ElasticNet(l1_ratio=getattr(model, "l1_ratio_", 1), tol=1e-10)
    errors = {
        alpha: -cross_val_score(
            plain.set_params(alpha=alpha), X, y, cv=KFold(4), scoring="neg_mean_squared_error"
        )
        for alpha in options["alphas"]
    }
    best = min(errors.values(), key=np.mean)
    within = [alpha for alpha in errors if errors[alpha].mean() <= best.mean() + stats.sem(best)]
    assert model.alpha_ < model.alpha_1se_ == max(within) < 1


def test_a_single_fold_has_no_standard_error(rng):
    model = LassoCV(cv=[(np.arange(40), np.arange(40, 60))]).fit(*problem(rng))
    assert model.alpha_1se_ == model.alpha_


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [Lasso(0.1), ElasticNet(0.1), LassoCV(), ElasticNetCV()], ids=str)
def test_skl2onnx_converts_them(model, dtype, rng):
    X, y = (array.astype(dtype) for array in problem(rng))
    targets = np.c_[y, -y] if hasattr(model, "alpha") else y
    for each in (sklearn.clone(model), make_pipeline(StandardScaler(), sklearn.clone(model))):
        graph = to_onnx(each.fit(X, targets), X[:1]).SerializeToString()
        (found,) = onnxruntime.InferenceSession(graph).run(None, {"X": X})
        assert_allclose(found, each.predict(X).reshape(len(X), -1), rtol=100 * np.finfo(dtype).eps)


def test_a_subclass_that_predicts_otherwise_is_not_converted(rng):
    class Exponential(Lasso):
        def predict(self, X):
            return np.exp(super().predict(X))

    X, y = problem(rng)
    with pytest.raises(TypeError, match="Exponential overrides predict"):
        to_onnx(Exponential().fit(X, y), X[:1])


def test_float32_stays_float32_and_x_is_never_written(rng):
    X, y = (array.astype(np.float32) for array in problem(rng))
    X.flags.writeable = False
    for model in (Lasso(0.1, copy_X=False), ElasticNetCV(copy_X=False)):
        model.fit(X, y)
        assert model.coef_.dtype == model.intercept_.dtype == model.predict(X).dtype == np.float32
        assert_allclose(model.coef_, sklearn.clone(model).fit(X.astype(float), y).coef_, rtol=1e-6)


def test_a_warm_start_resumes(rng):
    X, y = problem(rng)
    for targets in (y, np.c_[y, -y]):
        model = Lasso(0.1, warm_start=True).fit(X, targets)
        assert np.min(model.n_iter_) > 0
        assert np.max(model.fit(X, targets).n_iter_) == 0
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(X[:, :4], y)


@pytest.mark.parametrize("model", [Lasso(1e-3, max_iter=1), LassoCV(alphas=[1e-3], max_iter=1)])
def test_an_unmet_gap_is_scikit_learns_warning(model, rng):
    X, y = problem(rng)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model.fit(X, y)
    assert model.dual_gap_ > 1e-4 * y.var()


def test_groups_are_routed_to_the_splitter(rng):
    X, y = problem(rng)
    groups, weights = rng.integers(6, size=len(y)), rng.uniform(size=len(y))
    expected = LassoCV(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y, weights)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = LassoCV(cv=GroupKFold(3)).fit(X, y, weights, groups=groups)
    assert_array_equal(routed.mse_path_, expected.mse_path_)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        routed.fit(X, y, groups=groups)


def test_bad_input_is_refused_by_name(rng):
    X, y = problem(rng)
    rows = np.arange(len(y))
    for model, weights, message in [
        (Lasso(-1), None, "alpha"),
        (ElasticNet(l1_ratio=2), None, "l1_ratio"),
        (Lasso(), -np.ones(60), "sample_weight"),
        (LassoCV(), rows > 20, "sample_weight"),
        (LassoCV(alphas=[-1.0]), None, "alphas"),
        (LassoCV(alphas=[]), None, "alphas"),
        (LassoCV(cv=[]), None, "cv"),
        (LassoCV(cv=[(rows, rows + 1)]), None, "cv"),
        (LassoCV(cv=[(rows, rows[:0])]), None, "cv"),
        (ElasticNetCV(l1_ratio=0), None, "l1_ratio=0"),
        (ElasticNetCV(l1_ratio=[0.5, 2]), None, "l1_ratio"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, weights)
