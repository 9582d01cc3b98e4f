from typing import overload

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

from .dictionary import Dictionary
from .envs import Actor, Environment
from .kernels import Kernel
from .support import _NativeState

class ColumnScales:
    centre: Array
    deviation: Array
    low: Array
    high: Array
    two_valued: NDArray[np.bool_]
    drifting: NDArray[np.bool_]
    def __init__(self, x: Array) -> None: ...

class Scaler(_NativeState):
    centre: Array
    metric: Array
    @overload
    def __init__(self, dimension: int) -> None: ...
    @overload
    def __init__(self, centre: Array, metric: Array) -> None: ...
    def __call__(self, x: Array) -> Array: ...

class KernelFunction(_NativeState):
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
    size: int
    weight: float
    trace: float
    def __init__(self) -> None: ...
    def add(self, features: Array, weights: Array | None = None, kept: float = 1.0) -> None: ...
    def add_instrumented(self, instruments: Array, features: Array, kept: float = 1.0) -> None: ...
    def factorize(self, ridge: float, penalty: Array | None = None) -> None: ...
    def solve(self, b: Array) -> Array: ...
    def fit(self, features: Array, targets: Array, weights: Array | None = None) -> Array: ...
    def leave_one_out_errors(
        self, features: Array, targets: Array, weights: Array | None = None
    ) -> Array: ...

def grow_and_featurize(
    dictionary: Dictionary, x: Array, novelty: float, max_size: int
) -> Array: ...
def values_at_points(dictionary: Dictionary, weights: Array) -> Array: ...
def lower_factor(a: Array) -> Array: ...
def matmul(a: Array, b: Array, transpose_a: bool = False) -> Array: ...

class Buffer(_NativeState):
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

def discounted_sums(terms: Array, decays: Array) -> Array: ...

class GaussianActor(Actor):
    def __init__(self, mean: KernelFunction, sigma: Array, correlation: float = 0.0) -> None: ...

class GreedyActor(Actor):
    def __init__(self, values: KernelFunction, epsilon: float | None = None) -> None: ...

def collect(
    actor: Actor,
    environment: Environment,
    buffer: Buffer,
    seed: int,
    segment: int,
    least: int,
    most: int,
) -> list[float]: ...
