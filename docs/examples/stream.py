"""Track a function that changes half-way through a stream, in bounded memory."""

import numpy as np

import klrl

rng = np.random.default_rng(0)
gp = klrl.OnlineGP(klrl.RBF(1.0), noise=0.01, max_size=100, forgetting=0.9999)

for chunk in range(10):
    X = rng.uniform(-3, 3, (1000, 2))
    y = np.sin(X[:, 0] + (chunk >= 5)) * np.cos(X[:, 1]) + 0.1 * rng.normal(size=len(X))
    predicted = gp.predict_update(X, y)  # each row is predicted before it is learned
    error = np.sqrt(np.mean((predicted - y) ** 2))
    print(f"{gp.n_samples:>6} samples, {gp.size} points, RMSE {error:.3f}")

mean, std = gp.predict([[0.0, 0.0]], return_std=True)
print(f"f(0, 0) = {mean[0]:.2f} ± {std[0]:.2f}; the truth is {np.sin(1):.2f}")
