import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVR

import klrl
from klrl.sklearn import KernelAdapter, KompRegressor, OnlineGPRegressor

pytestmark = pytest.mark.portable

RBF = KernelAdapter(klrl.RBF(1.0))


@pytest.fixture
def data(rng):
    X = rng.normal(size=(40, 2))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=40)


def test_kernel_methods_give_what_their_own_rbf_does(data):
    X, y = data
    assert_allclose(
        pairwise_kernels(X, X[:3], metric=RBF), pairwise_kernels(X, X[:3], "rbf", gamma=0.5)
    )
    for kind in (KernelRidge, SVR):
        ours, own = kind(kernel=RBF).fit(X, y), kind(kernel="rbf", gamma=0.5).fit(X, y)
        assert_allclose(ours.predict(X), own.predict(X), atol=1e-6)
    for kind in (Nystroem, KernelPCA):
        options = {"n_components": 5, "random_state": 0}
        ours, own = kind(kernel=RBF, **options), kind(kernel="rbf", gamma=0.5, **options)
        assert_allclose(ours.fit_transform(X), own.fit_transform(X), atol=1e-8)


def test_scikit_learns_gp_tunes_one_as_its_own(data):
    ours, own = (
        GaussianProcessRegressor(kernel + kernels.WhiteKernel()).fit(*data)
        for kernel in (
            KernelAdapter(klrl.Matern([1.0, 1.0])),
            kernels.Matern([1.0, 1.0], nu=2.5) * 1.0,
        )
    )
    assert_allclose(ours.kernel_.theta, own.kernel_.theta, atol=1e-3)
    assert_allclose(ours.predict(data[0], True), own.predict(data[0], True), atol=1e-4)
    held = KernelAdapter(klrl.Polynomial(offset=0) + klrl.RBF(), bounds="fixed")
    assert GaussianProcessRegressor(held, alpha=0.1).fit(*data).kernel_ == held
    assert pickle.loads(pickle.dumps(held)) == clone(held) == held != RBF


@pytest.mark.parametrize(
    "estimator",
    [
        KernelRidge(0.01, kernel=RBF),
        GaussianProcessRegressor(RBF, alpha=0.01, optimizer=None),
        OnlineGPRegressor(klrl.RBF()),
        OnlineGPRegressor(RBF),
        KompRegressor(klrl.RBF()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_grid_over_the_length_scale(data, estimator):
    search = GridSearchCV(estimator, {"kernel__length_scale": [0.01, 1.2, 100.0]}, cv=3).fit(*data)
    assert search.best_estimator_.get_params()["kernel__length_scale"] == 1.2
    assert estimator.get_params()["kernel__length_scale"] == 1
