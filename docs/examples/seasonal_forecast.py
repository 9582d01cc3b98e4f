"""Forecast four years of a made-up monthly series that has a trend and seasons."""

import matplotlib.pyplot as plt
import numpy as np

import klrl

rng = np.random.default_rng(0)
years = 2006 + np.arange(20 * 12) / 12
age = years - years[0]
seasons = (3 + 0.1 * age) * (np.sin(2 * np.pi * years) + 0.4 * np.cos(4 * np.pi * years))
sales = 100 + 1.5 * age + 2 * np.sin(age / 3) + seasons + 0.7 * rng.normal(size=len(years))
past = years < 2022

# A smooth trend, and seasons whose shape may change slowly. The search finds the period too.
kernel = klrl.Matern() + klrl.RBF() * klrl.Periodic()
level = sales[past].mean()
fit = klrl.fit_kernel(kernel, years[past], sales[past] - level)
gp = klrl.OnlineGP(fit.kernel, fit.noise).update(years[past], sales[past] - level)

mean, std = gp.predict(years[~past], return_std=True)
mean, reach = mean + level, 1.96 * np.sqrt(std**2 + fit.noise)
print(f"period {fit.kernel.params['k2__k2__period']:.3f} years, noise {fit.noise**0.5:.2f}")
print(f"forecast RMSE {np.sqrt(np.mean((mean - sales[~past]) ** 2)):.2f}")

_, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(years[past], sales[past], "k.-", linewidth=0.5, markersize=3, label="past")
axes.plot(years[~past], sales[~past], ".", color="C1", label="held out")
axes.plot(years[~past], mean, label="forecast")
axes.fill_between(years[~past], mean - reach, mean + reach, alpha=0.2, label="95% interval")
axes.set(xlabel="year", ylabel="sales", xticks=range(2006, 2027, 4))
axes.legend()
plt.savefig("seasonal_forecast.png", dpi=90)
