"""Other libraries' regressors. Each yields a point for each setting, from cheap to costly.

A point is the setting's name, the CPU seconds to fit and predict, and the predictions.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Point = tuple[str, float, Any]


def timed(name: str, predict: Callable[..., Any], *arguments: Any) -> Point:
    start = time.process_time()
    predictions = predict(*arguments)
    return name, time.process_time() - start, predictions


def lightgbm(X: Any, y: Any, test: Any) -> Iterator[Point]:
    import lightgbm

    def predict(trees: int, leaves: int, rate: float) -> Any:
        options = {"num_leaves": leaves, "learning_rate": rate, "num_threads": 1, "verbose": -1}
        return lightgbm.train(options, lightgbm.Dataset(X, y), trees).predict(test, num_threads=1)

    for trees, leaves, rate in [(100, 31, 0.1), (500, 63, 0.05), (2000, 127, 0.05)]:
        yield timed(f"{trees} trees", predict, trees, leaves, rate)


def scikit_learn(X: Any, y: Any, test: Any) -> Iterator[Point]:
    """The exact GP with a length for each column. It is tuned on few rows, and solved on more."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def predict(tuned: int, solved: int) -> Any:
        lengths = np.full(X.shape[1], X.shape[1] ** 0.5)
        kernel = 1.0 * kernels.Matern(lengths, nu=2.5) + kernels.WhiteKernel(0.1)
        with warnings.catch_warnings(action="ignore"):
            kernel = GaussianProcessRegressor(kernel).fit(X[:tuned], y[:tuned]).kernel_
        model = GaussianProcessRegressor(kernel, optimizer=None)
        return model.fit(X[:solved], y[:solved]).predict(test)

    for tuned, solved in [(300, 3000), (700, 10_000)]:
        yield timed(f"{solved} rows", predict, tuned, solved)


def gpboost(X: Any, y: Any, test: Any, sizes: tuple[int, ...] = (1000, 5000)) -> Iterator[Point]:
    """Vecchia's approximation with a length for each column. It predicts from all the rows."""
    import gpboost

    def model(coordinates: Any) -> Any:
        return gpboost.GPModel(
            gp_coords=coordinates,
            cov_function="matern_ard",
            cov_fct_shape=1.5,
            gp_approx="vecchia",
            num_parallel_threads=1,
        )

    def predict(tuned: int) -> Any:
        used = np.ptp(X[:tuned], axis=0) > 0  # It refuses a constant column.
        found = model(X[:tuned, used]).fit(y[:tuned])
        parameters = np.asarray(found.get_cov_pars(std_err=False)).ravel()
        whole = found if tuned >= len(X) else model(X[:, used])
        whole.set_prediction_data(num_neighbors_pred=64)
        return whole.predict(y=y, gp_coords_pred=test[:, used], cov_pars=parameters)["mu"]

    for tuned in sizes:
        yield timed(f"tuned on {tuned} rows", predict, tuned)


def svgp(X: Any, y: Any, test: Any) -> Iterator[Point]:
    """GPyTorch's SVGP with 500 learned points, in float32, after ever more seconds of Adam."""
    import gpytorch
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    X, y, test = (torch.tensor(each, dtype=torch.float32) for each in (X, y, test))

    class Model(gpytorch.models.ApproximateGP):
        def __init__(self) -> None:
            posterior = gpytorch.variational.CholeskyVariationalDistribution(500)
            super().__init__(gpytorch.variational.VariationalStrategy(self, X[:500], posterior))
            matern = gpytorch.kernels.MaternKernel(ard_num_dims=X.shape[1])
            matern.lengthscale = X.shape[1] ** 0.5
            self.level = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(matern)

        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))

    model, likelihood = Model(), gpytorch.likelihoods.GaussianLikelihood()
    bound = gpytorch.mlls.VariationalELBO(likelihood, model, len(X))
    adam, start = torch.optim.Adam(bound.parameters(), lr=0.03), time.process_time()
    for seconds in (3, 10, 30):
        while time.process_time() - start < seconds:
            rows = torch.randint(len(X), (1024,))
            adam.zero_grad()
            (-bound(model(X[rows]), y[rows])).backward()
            adam.step()
        with torch.no_grad():
            predictions = model.eval()(test).mean.numpy()
        yield f"{seconds} s of Adam", time.process_time() - start, predictions
        model.train()


def celerite2(t: Any, y: Any, test: Any) -> Iterator[Point]:
    """The exact GP of a series under a Matérn 3/2 kernel, tuned by its likelihood."""
    import celerite2
    from scipy.optimize import minimize

    # Its Matérn term is an approximation that needs times on the scale of their spacing.
    order, spacing = t[:, 0].argsort(), np.ptp(t) / len(t)
    t, y, test = t[order, 0] / spacing, y[order], test / spacing

    def model(logs: Any) -> Any:
        sigma, rho, noise = np.exp(logs)
        term = celerite2.terms.Matern32Term(sigma=sigma, rho=rho)
        return celerite2.GaussianProcess(term, t=t, yerr=noise)

    def predict() -> Any:
        start = np.log([1, 10, 0.3])
        best = minimize(lambda logs: -model(logs).log_likelihood(y), start, bounds=[(-4, 6)] * 3)
        ranks = test[:, 0].argsort()
        return model(best.x).predict(y, t=test[ranks, 0])[ranks.argsort()]

    yield timed("exact", predict)
