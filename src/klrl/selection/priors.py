"""Priors for `smc`. A particle is a vector of positive parameters, and stands for a candidate."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from klrl._checks import Array, as_array, as_count
from klrl._state import Stateful, entries
from klrl.kernels import (
    Constant,
    CustomKernel,
    Kernel,
    Linear,
    Polynomial,
    Product,
    Sum,
    as_any_kernel,
)


@runtime_checkable
class Prior(Protocol):
    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """`count` particles, as rows of positive numbers."""

    def build(self, parameters: Array) -> Any:
        """The candidate that one particle stands for."""


class LogUniform:
    """Named parameters, each log-uniform in its (low, high). Candidates are dicts.

    Bounds that are arrays give an array of parameters.
    """

    def __init__(self, ranges: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> None:
        if not ranges:
            raise ValueError("prior must give the range of at least one parameter")
        self._ranges = {name: _as_range(pair, f"prior[{name!r}]") for name, pair in ranges.items()}

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        low, high = np.hstack([bounds.reshape(2, -1) for bounds in self._ranges.values()])
        return sample_log_uniform(low, high, count, rng)

    def build(self, parameters: Array) -> dict[str, Any]:
        values = iter(parameters)
        named = {
            name: np.fromiter(values, float, low.size).reshape(low.shape)
            for name, (low, _) in self._ranges.items()
        }
        return {name: value if value.ndim else float(value) for name, value in named.items()}


class NoisyKernel(NamedTuple):
    """A candidate of a `KernelFamily` that searches the noise too."""

    kernel: Kernel
    noise: float


class KernelFamily(Stateful, saved_as="KernelFamily"):
    """The kernels k(x/s, y/s), for factors s that are log-uniform in `factors`.

    Each part of a sum or product has its own. The basic family has one factor for a part. With
    `expanded=d`, for points of d columns, it has one for each column that the part reads. A factor
    multiplies a length scale. A kernel without one gets its variance divided by s².

    `variances` is a range for one more factor on each part's variance. `noise` is a range for a
    noise variance, and makes each candidate a pair (kernel, noise).
    """

    _saved = entries("kernel", "expanded", "factors", "variances", "noise")

    def __init__(
        self,
        kernel: Kernel,
        *,
        expanded: int | None = None,
        factors: tuple[float, float] = (0.1, 10.0),
        variances: tuple[float, float] | None = None,
        noise: tuple[float, float] | None = None,
    ) -> None:
        self.kernel = as_any_kernel(kernel)
        self.expanded = None if expanded is None else as_count(expanded, "expanded")
        self.factors = _as_one_range(factors, "factors")
        self.variances = None if variances is None else _as_one_range(variances, "variances")
        self.noise = None if noise is None else _as_one_range(noise, "noise")
        if self.expanded:
            self.kernel.diag(np.zeros((1, self.expanded)))  # This raises if the widths differ.

    @property
    def size(self) -> int:
        """The number of parameters: the factors, then those of the variances, then the noise."""
        return len(self._ranges())

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """`count` particles from the prior, with a row of factors for each."""
        low, high = np.reshape(self._ranges(), (-1, 2)).T
        return sample_log_uniform(low, high, count, rng)

    def build(self, parameters: ArrayLike) -> Any:
        """A kernel, or a `NoisyKernel` if the family has a range for the noise."""
        factors = as_array(parameters, "parameters")
        if factors.shape != (self.size,) or (factors <= 0).any():
            raise ValueError(f"parameters must be {self.size} positive factors, got {parameters!r}")
        remaining, kernel = iter(factors), self.kernel
        length_factors = [
            next(remaining)
            for part in kernel.basic_kernels()
            for _ in range(self._factor_count(part))
        ]
        if self.variances is not None:
            variances = {
                name: value
                for name, value in kernel.params.items()
                if name.split("__")[-1] == "variance"
            }
            kernel = kernel.with_params(
                **{name: value * next(remaining) for name, value in variances.items()}
            )
        kernel = self._rescaled(kernel, iter(length_factors))
        return kernel if self.noise is None else NoisyKernel(kernel, float(next(remaining)))

    def _ranges(self) -> list[Array]:
        parts = self.kernel.basic_kernels()
        ranges = [self.factors] * sum(map(self._factor_count, parts))
        return [r for r in (*ranges, *[self.variances] * len(parts), self.noise) if r is not None]

    def _factor_count(self, part: Kernel) -> int:
        if isinstance(part, Constant):
            return 0
        if self.expanded and (_has_lengths(part) or isinstance(part, Linear | Polynomial)):
            return len(part.params["dims"] or range(self.expanded))
        return 1

    def _rescaled(self, kernel: Kernel, remaining: Iterator[float]) -> Kernel:
        if isinstance(kernel, Sum | Product):
            first, second = (self._rescaled(part, remaining) for part in (kernel.k1, kernel.k2))
            return type(kernel)(first, second)
        factors = np.fromiter(remaining, float, self._factor_count(kernel))
        if _has_lengths(kernel):
            return kernel.with_params(length_scale=factors * kernel.params["length_scale"])
        if isinstance(kernel, Constant):
            return kernel
        weights: list[float] = (factors**-2).tolist()
        if len(weights) > 1:
            return _weighted_dot_product(kernel, weights)
        if isinstance(kernel, Polynomial):
            rescaled = kernel.with_params(offset=kernel.offset / weights[0])
            return rescaled * weights[0] ** kernel.degree
        return kernel * weights[0]


def as_prior(prior: object) -> Prior:
    if isinstance(prior, Kernel):
        return KernelFamily(prior)
    if isinstance(prior, Mapping):
        return LogUniform(prior)
    if not isinstance(prior, Prior):
        raise TypeError(
            "prior must be a KernelFamily, a kernel, a dict of (low, high) ranges, or have the "
            f"methods sample(count, rng) and build(parameters); got {prior!r}"
        )
    return prior


def sample_log_uniform(low: Array, high: Array, count: int, rng: np.random.Generator) -> Array:
    """A Latin hypercube, so that even a small population covers each parameter's range."""
    strata = rng.permuted(np.tile(np.arange(count), (len(low), 1)), axis=1).T
    samples: Array = low * (high / low) ** ((strata + rng.random(strata.shape)) / count)
    return samples


def _has_lengths(part: Kernel) -> bool:
    return "length_scale" in part.params and not isinstance(part, CustomKernel)


def _weighted_dot_product(kernel: Kernel, weights: list[float]) -> Kernel:
    """A linear or polynomial kernel with Σ wᵢxᵢyᵢ in place of x·y."""
    params = kernel.params
    columns = params["dims"] or range(len(weights))
    terms: list[Kernel] = [Linear(w, dims=i) for w, i in zip(weights, columns, strict=True)]
    base: Kernel = _balanced(Sum, terms) + params.get("offset", 0)
    return _balanced(Product, [base] * params.get("degree", 1)) * float(params["variance"])


def _balanced(pair: type[Sum | Product], parts: list[Kernel]) -> Kernel:
    half = len(parts) // 2
    return pair(_balanced(pair, parts[:half]), _balanced(pair, parts[half:])) if half else parts[0]


def _as_one_range(pair: Any, name: str) -> Array:
    bounds = _as_range(pair, name)
    if bounds.ndim != 1:
        raise ValueError(f"{name} must be two numbers, got {pair!r}")
    return bounds


def _as_range(pair: Any, name: str) -> Array:
    bounds = as_array(pair, name)
    if bounds.shape[:1] != (2,) or not ((bounds[0] > 0) & (bounds[0] <= bounds[1])).all():
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high, got {pair!r}")
    return bounds.copy()
