"""Kernels and their derivatives as a careful NumPy user writes them, with no check of the input.

Distances come from one matrix product, and later passes work in place. Matérn 1/2 would lose half
of its digits that way, so it takes SciPy's distances.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import klrl
from klrl.kernels import Product, Sum


def row_dots(a: Any, b: Any) -> Any:
    return np.einsum("ij,ij->i", a, b)


def _by_output(h: Any, y: Any, w: Any) -> Any:
    """(n, outputs, d): Σⱼ hᵢⱼ·wⱼₚ·yⱼ. The weights scale the smaller of h and y."""
    if len(h) < y.shape[1]:
        return ((h[:, None] * w.T).reshape(-1, len(y)) @ y).reshape(len(h), w.shape[1], -1)
    return (h @ (w[:, :, None] * y[:, None]).reshape(len(y), -1)).reshape(len(h), w.shape[1], -1)


class Plain:
    """A kernel on two sets of points. `values` is their Gram matrix.

    `gradient(w, factor)` is d/dx of (factor·values) @ w with `factor` held fixed, and
    `by_parameters(g)` lists the derivatives of Σ g·values by the parameters' logarithms.
    """

    values: Any

    def __init__(self, kernel: Any, x: Any, y: Any) -> None:
        self.kernel, self.x, self.y = kernel, x, y

    def matvec(self, w: Any) -> Any:
        return self.values @ w


class Radial(Plain):
    """A function of s = |(x − y)/ℓ|², with a variance of 1. Its `slope` is −2·∂k/∂s."""

    def __init__(self, kernel: Any, x: Any, y: Any) -> None:
        super().__init__(kernel, x, y)
        self.length = np.asarray(kernel.length_scale, x.dtype)

    def squares(self, factor: float, *, exact: bool = False) -> Any:
        """factor·s"""
        u, v = self.x, self.y
        if self.length.ndim:
            u, v = (u / self.length,) * 2 if v is u else (u / self.length, v / self.length)
        else:
            factor /= float(self.length) ** 2
        if exact:
            return factor * cdist(u, v, "sqeuclidean")
        s = u @ v.T
        s -= 0.5 * row_dots(u, u)[:, None]
        s -= 0.5 * row_dots(v, v)
        s *= -2 * factor
        return s

    def gradient(self, w: Any, factor: Any = None) -> Any:
        h = self.slope if factor is None else self.slope * factor
        return (_by_output(h, self.y, w) - (h @ w)[:, :, None] * self.x[:, None]) / self.length**2

    def by_parameters(self, g: Any) -> list[Any]:
        h, x, y = self.slope * g, self.x, self.y
        cross = (x, h @ y) if len(x) < len(y) else (y, h.T @ x)
        squares = h.sum(1) @ x**2 + h.sum(0) @ y**2 - 2 * np.einsum("ij,ij->j", *cross)
        by_length = squares / self.length**2
        return [by_length if self.length.ndim else by_length.sum(), np.vdot(g, self.values)]


class Rbf(Radial):
    @cached_property
    def values(self) -> Any:
        s = self.squares(-0.5)
        return np.exp(s, out=s)

    slope = property(lambda self: self.values)


class Matern(Radial):
    @cached_property
    def parts(self) -> tuple[Any, Any]:
        t = self.squares(2 * self.kernel.nu, exact=self.kernel.nu == 0.5)
        np.sqrt(np.abs(t, out=t), out=t)
        return t, np.exp(-t)

    @cached_property
    def values(self) -> Any:
        (t, decay), nu = self.parts, self.kernel.nu
        return decay if nu == 0.5 else decay * (1 + t if nu == 1.5 else (t / 3 + 1) * t + 1)

    @property
    def slope(self) -> Any:
        (t, decay), nu = self.parts, self.kernel.nu
        if nu == 0.5:
            return np.divide(decay, t, out=np.zeros_like(t), where=t > 0)
        return 3 * decay if nu == 1.5 else 5 / 3 * (1 + t) * decay


class RationalQuadratic(Radial):
    base = cached_property(lambda self: 1 + self.squares(0.5 / self.kernel.alpha))
    values = cached_property(lambda self: self.base**-self.kernel.alpha)
    slope = property(lambda self: self.values / self.base)

    def by_parameters(self, g: Any) -> list[Any]:
        by_alpha = np.vdot(g * self.values, 1 - 1 / self.base - np.log(self.base))
        return [*super().by_parameters(g), self.kernel.alpha * by_alpha]


class Periodic(Plain):
    """With angles a and b, 2·sin²((a − b)/2) = 1 − cos a·cos b − sin a·sin b: an RBF on circles."""

    def __init__(self, kernel: Any, x: Any, y: Any) -> None:
        super().__init__(kernel, x, y)
        self.rate = 2 * np.pi / kernel.period
        self.scales = np.full(x.shape[1], np.asarray(kernel.length_scale) ** -2.0, x.dtype)
        self.u, self.v = (np.hstack([np.cos(self.rate * z), np.sin(self.rate * z)]) for z in (x, y))

    @cached_property
    def values(self) -> Any:
        s = (self.u * np.tile(self.scales, 2)) @ self.v.T
        s -= self.scales.sum()
        return np.exp(s, out=s)

    @staticmethod
    def _sines(u: Any, v: Any) -> Any:
        """sin(a − b) for each column."""
        (cos_a, sin_a), (cos_b, sin_b) = np.split(u, 2, -1), np.split(v, 2, -1)
        return sin_a * cos_b - cos_a * sin_b

    def gradient(self, w: Any) -> Any:
        sines = self._sines(self.u[:, None], _by_output(self.values, self.v, w))
        return -self.rate * self.scales * sines

    def by_parameters(self, g: Any) -> list[Any]:
        h = g * self.values
        total, by_x, by_y = h.sum(), h @ self.v, h.T @ self.u
        by_length = 2 * self.scales * (total - (self.u * by_x).sum(0).reshape(2, -1).sum(0))
        turns = (self.x * self._sines(self.u, by_x)).sum(0)
        turns += (self.y * self._sines(self.v, by_y)).sum(0)
        shared = np.ndim(self.kernel.length_scale) == 0
        return [by_length.sum() if shared else by_length, total, self.rate * self.scales @ turns]


class Linear(Plain):
    @cached_property
    def values(self) -> Any:
        x, y, variance = self.x, self.y, self.kernel.variance
        return (variance * x) @ y.T if len(x) < len(y) else x @ (variance * y).T

    def matvec(self, w: Any) -> Any:
        return self.kernel.variance * np.linalg.multi_dot([self.x, self.y.T, w])

    def gradient(self, w: Any, factor: Any = None) -> Any:
        if factor is None:
            return np.tile(self.kernel.variance * (w.T @ self.y), (len(self.x), 1, 1))
        return self.kernel.variance * _by_output(factor, self.y, w)

    def by_parameters(self, g: Any) -> list[Any]:
        return [np.vdot(g, self.values)]


class Cubic(Plain):
    @cached_property
    def base(self) -> Any:
        base = self.x @ self.y.T
        base += self.kernel.offset
        return base

    square = cached_property(lambda self: self.kernel.variance * self.base * self.base)
    values = cached_property(lambda self: self.square * self.base)

    def gradient(self, w: Any) -> Any:
        return 3 * _by_output(self.square, self.y, w)

    def by_parameters(self, g: Any) -> list[Any]:
        return [np.vdot(g, self.values), 3 * self.kernel.offset * np.vdot(g, self.square)]


class Pair(Plain):
    def __init__(self, kernel: Any, x: Any, y: Any) -> None:
        self.first, self.second = plain(kernel.k1, x, y), plain(kernel.k2, x, y)


class Summed(Pair):
    values = property(lambda self: self.first.values + self.second.values)

    def matvec(self, w: Any) -> Any:
        return self.first.matvec(w) + self.second.matvec(w) if w.ndim == 1 else super().matvec(w)

    def gradient(self, w: Any) -> Any:
        return self.first.gradient(w) + self.second.gradient(w)

    def by_parameters(self, g: Any) -> list[Any]:
        return self.first.by_parameters(g) + self.second.by_parameters(g)


class Multiplied(Pair):
    values = property(lambda self: self.first.values * self.second.values)

    def gradient(self, w: Any) -> Any:
        first, second = self.first, self.second
        return first.gradient(w, second.values) + second.gradient(w, first.values)

    def by_parameters(self, g: Any) -> list[Any]:
        first, second = self.first, self.second
        return first.by_parameters(g * second.values) + second.by_parameters(g * first.values)


_FORMS = {
    klrl.RBF: Rbf,
    klrl.Matern: Matern,
    klrl.RationalQuadratic: RationalQuadratic,
    klrl.Periodic: Periodic,
    klrl.Linear: Linear,
    klrl.Polynomial: Cubic,
    Sum: Summed,
    Product: Multiplied,
}


def plain(kernel: Any, x: Any, y: Any) -> Any:
    return _FORMS[type(kernel)](kernel, x, y)


def diagonal(kernel: Any, x: Any) -> Any:
    match kernel:
        case Sum():
            return diagonal(kernel.k1, x) + diagonal(kernel.k2, x)
        case Product():
            return diagonal(kernel.k1, x) * diagonal(kernel.k2, x)
        case klrl.Linear():
            return kernel.variance * row_dots(x, x)
        case klrl.Polynomial():
            base = row_dots(x, x) + kernel.offset
            return kernel.variance * base * base * base
    return np.ones(len(x), x.dtype)
