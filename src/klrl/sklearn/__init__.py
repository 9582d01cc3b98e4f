"""scikit-learn estimators: GP and kernel regressors, the LASSO, and compressed models."""

from klrl._migrations.v4_regression import provide_retired_classes
from klrl.sklearn.adapter import KernelAdapter
from klrl.sklearn.batch_gp import GPRegressor
from klrl.sklearn.compression import CompressedClassifier, CompressedRegressor, compress
from klrl.sklearn.gp import OnlineGPRegressor
from klrl.sklearn.komp import KompRegressor
from klrl.sklearn.lasso import ElasticNet, Lasso
from klrl.sklearn.lasso_cv import ElasticNetCV, LassoCV

provide_retired_classes()

__all__ = [
    "CompressedClassifier",
    "CompressedRegressor",
    "ElasticNet",
    "ElasticNetCV",
    "GPRegressor",
    "KernelAdapter",
    "KompRegressor",
    "Lasso",
    "LassoCV",
    "OnlineGPRegressor",
    "compress",
]
