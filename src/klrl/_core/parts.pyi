from typing import overload

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

from .dictionary import Dictionary
from .envs import Actor, Environment
from .kernels import Kernel
from .support import _NativeState

class ColumnScales:
    """Each column's centre, deviation and range without its outliers."""

    centre: Array
    deviation: Array
    low: Array
    high: Array
    two_valued: NDArray[np.bool_]
    drifting: NDArray[np.bool_]
    def __init__(self, x: Array) -> None: ...

class Scaler(_NativeState):
    """z = (x − centre)·metric."""

    centre: Array
    metric: Array
    @overload
    def __init__(self, dimension: int) -> None: ...
    @overload
    def __init__(self, centre: Array, metric: Array) -> None: ...
    def __call__(self, x: Array) -> Array: ...

class KernelFunction(_NativeState):
    """offset + kernel(scaler(x), points)·coefficients, with an optional linear term."""

    size: int
    kernel: Kernel
    scaler: Scaler
    points: Array
    coefficients: Array
    offset: Array
    slopes: Array
    def __init__(
        self,
        kernel: Kernel,
        scaler: Scaler,
        points: Array,
        coefficients: Array,
        offset: Array,
        slopes: Array = ...,
    ) -> None: ...
    def __call__(self, x: Array) -> Array: ...
    def at(self, x: Array) -> Array: ...
    def gradients(self, x: Array) -> Array: ...
    def pull_back(self, x: Array, cotangents: Array) -> Array: ...

class Regression(_NativeState):
    """Ridge regression on features Ψ with row weights W: (ΨᵀWΨ + ridge·I)⁻¹ΨᵀWy."""

    size: int
    weight: float
    trace: float
    def __init__(self) -> None: ...
    def add(self, features: Array, weights: Array | None = None, kept: float = 1.0) -> None:
        """Adds rows, after multiplying the weights of the earlier ones by `kept`."""
    def add_instrumented(self, instruments: Array, features: Array, kept: float = 1.0) -> None: ...
    def factorize(self, ridge: float, penalty: Array | None = None) -> None:
        """Makes the one factorisation that all later fits use, until more rows are added."""
    def solve(self, b: Array) -> Array: ...
    def fit(self, features: Array, targets: Array, weights: Array | None = None) -> Array:
        """The weights for `targets` on these rows, and 0 on any others that were added."""
    def leave_one_out_errors(
        self, features: Array, targets: Array, weights: Array | None = None
    ) -> Array:
        """Each row's error under the fit to all the other rows."""

def grow_and_featurize(
    dictionary: Dictionary, x: Array, novelty: float, max_size: int
) -> Array: ...
def values_at_points(dictionary: Dictionary, weights: Array) -> Array: ...
def lower_factor(a: Array) -> Array: ...
def matmul(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array: ...

class Buffer(_NativeState):
    """The latest transitions. `states` and `next_states` are row numbers in `observations`."""

    size: int
    added: int
    state_count: int
    observations: Array
    actions: Array
    legal: NDArray[np.bool_]
    states: NDArray[np.int64]
    next_states: NDArray[np.int64]
    rewards: Array
    episode_returns: Array
    terminated: NDArray[np.bool_]
    continues: NDArray[np.bool_]
    def __init__(
        self, observation_size: int, action_count: int, action_size: int, capacity: int
    ) -> None: ...
    def append(
        self,
        observation: Array,
        legal: NDArray[np.bool_],
        action: Array,
        reward: float,
        next: Array,
        next_legal: NDArray[np.bool_],
        terminated: bool,
        truncated: bool,
    ) -> None: ...
    def redirect_last(self, next: Array, legal: NDArray[np.bool_]) -> None: ...
    def latest(self, count: int) -> Buffer: ...
    def extend(self, other: Buffer, first: int, count: int) -> None: ...

def discounted_sums(terms: Array, decays: Array) -> Array:
    """sums[t] = terms[t] + decays[t]·sums[t + 1]."""

class GaussianActor(Actor):
    """Acts by mean(x) + σε, where ε has this `correlation` from step to step."""

    def __init__(self, mean: KernelFunction, sigma: Array, correlation: float = 0.0) -> None: ...

class GreedyActor(Actor):
    """Takes the best legal action, or with the chance `epsilon` starts a run of a random one."""

    def __init__(self, values: KernelFunction, epsilon: float | None = None) -> None: ...

def collect(
    actor: Actor,
    environment: Environment,
    buffer: Buffer,
    seed: int,
    segment: int,
    least: int,
    most: int,
) -> list[float]:
    """Records `least` steps and on to the segment's end, up to `most`. Gives segments' returns."""
