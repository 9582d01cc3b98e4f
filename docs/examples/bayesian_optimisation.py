"""Minimise a costly function in twenty evaluations, by Thompson sampling."""

import matplotlib.pyplot as plt
import numpy as np

import klrl

rng = np.random.default_rng(0)
grid = np.linspace(0, 1, 400)


def cost(x):  # Forrester's test function, whose least value is −6.02 at 0.757
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


x = np.linspace(0.05, 0.95, 5)
y = cost(x) + 0.2 * rng.normal(size=len(x))
while True:
    fit = klrl.fit_kernel(klrl.Matern(), x, y, noise=0.04)
    gp = klrl.OnlineGP(fit.kernel, fit.noise).update(x, y)
    if len(x) == 20:
        break
    # One draw from the posterior is a guess at the whole function. Try where it is lowest.
    trial = grid[gp.sample(grid, rng=rng)[:, 0].argmin()]
    x, y = np.append(x, trial), np.append(y, cost(trial) + 0.2 * rng.normal())

mean, std = gp.predict(grid, return_std=True)
best = grid[mean.argmin()]
for _ in range(20):  # the mean's gradient refines the answer between the grid's points
    best -= 5e-4 * gp.gradient([best]).item()
print(f"least at {best:.3f}, where the cost is {cost(best):.2f}")

_, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.fill_between(grid, mean - 1.96 * std, mean + 1.96 * std, alpha=0.2, label="95% interval")
axes.plot(grid, gp.sample(grid, n_samples=5, rng=rng), color="C0", linewidth=0.5)
axes.plot(grid, cost(grid), "k--", label="true cost")
axes.plot(x[:5], y[:5], "ks", label="first five")
axes.plot(x[5:], y[5:], "o", color="C1", label="chosen by sampling")
axes.set(xlabel="x", ylabel="cost", title="The posterior, with five draws, after 20 evaluations")
axes.legend()
plt.savefig("bayesian_optimisation.png", dpi=90)
