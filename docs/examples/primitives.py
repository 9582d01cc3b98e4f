"""Fits a kernel expansion, prunes it with KOMP, and finds a sparse model with the LASSO."""

import numpy as np

import klrl

rng = np.random.default_rng(0)

# Kernel ridge regression puts a weight on each of the 500 points.
kernel = klrl.RBF(length_scale=[1.0, 2.0])
X = rng.uniform(-3, 3, size=(500, 2))
y = np.sin(X[:, 0]) * np.cos(X[:, 1] / 2) + 0.05 * rng.normal(size=500)
weights = np.linalg.solve(kernel(X) + 0.05 * np.eye(500), y)

# As k(x, x) = 1, no prediction anywhere moves by more than the RKHS distance.
pruned = klrl.komp(kernel, X, weights, tol=0.05)
new = rng.uniform(-3, 3, size=(10_000, 2))
moved = kernel.matvec(new, X[pruned.indices], pruned.weights) - kernel.matvec(new, X, weights)
print(f"KOMP kept {len(pruned.indices)} of 500 points at a distance of {pruned.error:.3f}")
print(f"The largest change in a prediction is {np.abs(moved).max():.3f}")

# Three of 1000 columns matter, and there are 100 rows.
design = rng.normal(size=(100, 1000))
target = design[:, [3, 141, 592]] @ [2.0, -1.0, 1.5] + 0.1 * rng.normal(size=100)
fit = klrl.lasso(design, target, alpha=0.1)
print(f"The LASSO chose columns {np.flatnonzero(fit.coef)}, with a duality gap of {fit.gap:.1e}")
