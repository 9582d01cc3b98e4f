"""Made-up stand-ins for the real series that are too large to ship."""

import numpy as np


def carbon_dioxide(rng, years=30):
    """Weekly, like Mauna Loa's: a rising trend, seasons of ±3, and noise 0.3. X is in years."""
    t = np.arange(0, years, 7 / 365.25)
    seasons = 2.8 * np.sin(2 * np.pi * t) - 0.8 * np.sin(4 * np.pi * t + 0.5)
    trend = 315 + 0.8 * t + 0.012 * t**2 + 0.4 * np.sin(t / 0.6)
    return t[:, None], trend + seasons + 0.3 * rng.normal(size=len(t))


def temperatures(rng, hours):
    """Hourly from midwinter, with a daily swing that grows as it gets warmer. X is in hours."""
    t = np.arange(float(hours))
    summer = np.sin(np.pi * t / (1.6 * hours)) ** 2
    day = np.sin(2 * np.pi * t / 24) + 0.3 * np.sin(4 * np.pi * t / 24)
    return t[:, None], 40 + 25 * summer + (1 + 7 * summer) * day + 0.1 * rng.normal(size=hours)


def prices(rng, n):
    """Sorted by price, as the diamonds table is, with noise in proportion."""
    X = rng.normal(size=(n, 3))
    y = np.exp(X[:, 0] + 0.2 * np.sin(2 * X[:, 1]) + 0.1 * rng.normal(size=n))
    return X[y.argsort()], np.sort(y)
