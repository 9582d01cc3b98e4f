"""What the tests of the scikit-learn estimators share."""

import numpy as np
import pytest

from klrl.sklearn import KompRegressor, OnlineGPRegressor

both = pytest.mark.parametrize("regressor", [OnlineGPRegressor, KompRegressor])


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def coverage(model, X, y):
    """The share of y inside a GP regressor's 95% interval, noise included."""
    mean, std = model.predict(X, return_std=True)
    return np.mean(np.abs(y - mean) <= 1.96 * np.hypot(std, model.noise_std_))
