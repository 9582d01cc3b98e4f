"""scikit-learn regressors of bounded size, which find their scales in the data."""

from klrl.sklearn.adapter import KernelAdapter
from klrl.sklearn.gp import OnlineGPRegressor
from klrl.sklearn.komp import KompRegressor

__all__ = ["KernelAdapter", "KompRegressor", "OnlineGPRegressor"]
