"""Slow, plain versions of the mathematics, sharing no code with the package."""

import numpy as np

import klrl
from klrl.kernels import Product, Sum


def gram(kernel, X, Y=None, dtype=float):
    """k(X, Y) from the definitions, in extended precision."""
    X = np.asarray(X, dtype=np.longdouble).reshape(len(X), -1)
    Y = X if Y is None else np.asarray(Y, dtype=np.longdouble).reshape(len(Y), -1)
    if isinstance(kernel, Sum):
        return gram(kernel.k1, X, Y, dtype) + gram(kernel.k2, X, Y, dtype)
    if isinstance(kernel, Product):
        return gram(kernel.k1, X, Y, dtype) * gram(kernel.k2, X, Y, dtype)
    if dims := kernel.params.get("dims"):
        X, Y = X[:, dims], Y[:, dims]
    return (kernel.variance * _profile(kernel, X[:, None], Y[None])).astype(dtype)


def _profile(kernel, x, y):
    match kernel:
        case klrl.Constant():
            return np.ones((x - y).shape[:2])
        case klrl.Linear():
            return (x * y).sum(-1)
        case klrl.Polynomial():
            return ((x * y).sum(-1) + kernel.offset) ** kernel.degree
        case klrl.Delta():
            return (x == y).all(-1)
        case klrl.Periodic():
            sines = np.sin(4 * np.arctan(np.longdouble(1)) * (x - y) / kernel.period)
            return np.exp(-2 * ((sines / np.asarray(kernel.length_scale)) ** 2).sum(-1))
    r = np.sqrt((((x - y) / np.asarray(kernel.length_scale)) ** 2).sum(-1))
    if isinstance(kernel, klrl.RBF):
        return np.exp(-(r**2) / 2)
    if isinstance(kernel, klrl.RationalQuadratic):
        return (1 + r**2 / (2 * kernel.alpha)) ** -kernel.alpha
    s = np.sqrt(np.longdouble(2 * kernel.nu)) * r
    return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[kernel.nu] * np.exp(-s)


def gram_slopes(kernel, X, Y):
    """∂k(X, Y)/∂x for each column, (n, m, d), by central differences in extended precision."""
    X, Y = (np.asarray(Z, np.longdouble) for Z in (X, Y))
    steps = np.eye(X.shape[1], dtype=np.longdouble) * 2**-22
    changes = [gram(kernel, X + h, Y, X.dtype) - gram(kernel, X - h, Y, X.dtype) for h in steps]
    return (np.stack(changes, axis=-1) * 2**21).astype(float)


def features(kernel, points, X):
    """Whitened features L⁻¹k(points, x), with the dictionary's jitter."""
    K = gram(kernel, points)
    factor = np.linalg.cholesky(K + 1e-12 * np.diag(np.diag(K)))
    return np.linalg.solve(factor, gram(kernel, points, X)).T


def spring_mass_optimum(env, steps=50):
    """The best mean reward of a deterministic linear system whose reward is −|state − goal|."""

    def states(forces):
        env.reset()
        return np.array([env.step(np.array([force]))[0] for force in forces])

    goal = [env.unwrapped.params["target"], 0]
    drift = states(np.zeros(steps))
    response = np.stack([states(impulse) - drift for impulse in np.eye(steps)], axis=-1)
    weights = np.ones((steps, 1))
    for _ in range(200):  # reweighted least squares for a sum of norms, with no bound on the force
        design = (response * weights[..., None]).reshape(-1, steps)
        forces = np.linalg.lstsq(design, ((goal - drift) * weights).ravel())[0]
        distances = np.linalg.norm(drift + response @ forces - goal, axis=1, keepdims=True)
        weights = (distances + 1e-9) ** -0.5
    return -distances.mean()
