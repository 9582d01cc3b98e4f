"""klrl's regressors with their defaults, and in a grid search."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import klrl
from klrl.sklearn import KompRegressor, OnlineGPRegressor

X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)

gp = OnlineGPRegressor().fit(X, y)
mean, std = gp.predict(X_test[:1], return_std=True)
print(f"GP: R² {gp.score(X_test, y_test):.3f}; first patient {mean[0]:.0f} ± {std[0]:.0f}")

search = GridSearchCV(
    make_pipeline(StandardScaler(), KompRegressor(max_size=30)),
    {"kompregressor__kernel": [klrl.RBF(length) for length in (1.0, 3.0, 10.0)]},
    cv=3,
).fit(X, y)
print(f"KOMP, 30 points: R² {search.score(X_test, y_test):.3f} with {search.best_params_}")
