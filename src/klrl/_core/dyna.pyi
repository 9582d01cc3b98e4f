from collections.abc import Callable, Sequence
from typing import overload

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

from .parts import KernelFunction

class KernelStack:
    def __init__(self, parts: Sequence[KernelFunction], mixing: Array = ...) -> None: ...
    def pull_back(self, x: Array, cotangents: Array) -> Array: ...
    def __call__(self, x: Array) -> Array: ...

class WorldModel:
    def __init__(
        self,
        change: KernelStack,
        reward: KernelStack,
        ending: KernelStack | None,
        ending_reward: KernelStack,
        legal: KernelStack | None,
        state_range: Array,
        action_range: Array,
        reward_range: Array,
        periods: Array | None = None,
    ) -> None: ...
    def predict(self, states: Array, actions: Array) -> tuple[Array, Array, Array]: ...

class Simulator:
    @overload
    def __init__(
        self,
        model: WorldModel,
        discrete: bool,
        reward: Callable[[Array, Array, Array], Array] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        model: WorldModel,
        states: Array,
        actions: Array,
        next_states: Array,
        rewards: Array,
        terminated: NDArray[np.bool_],
        continues: NDArray[np.bool_],
        legal: NDArray[np.bool_],
        units: Array,
        reach: float,
        discrete: bool,
        reward: Callable[[Array, Array, Array], Array] | None = None,
    ) -> None: ...

class Bonus:
    weight: float
    def __init__(self, visits: KernelFunction, weight: float) -> None: ...

class RollOut:
    states: Array
    outputs: Array
    actions: Array
    legal: Array
    nearness: Array
    continues: Array
    rejoins: Array
    anchors: NDArray[np.int64]
    next_states: Array
    rewards: Array
    endings: Array

def roll_out(
    simulator: Simulator,
    policy: KernelFunction,
    starts: Array,
    anchors: Sequence[int],
    paths: int,
    length: int,
    noise: Array,
    tolerance: float,
    restart_chance: float,
    seed: int,
    bonus: Bonus | None = None,
    earlier: RollOut | None = None,
) -> RollOut: ...
def imagined_returns(
    simulator: Simulator,
    policy: KernelFunction,
    starts: Array,
    length: int,
    edge_cost: float = 0.0,
) -> Array: ...
def shoot(
    simulator: Simulator,
    policy: KernelFunction,
    value: KernelFunction,
    states: Array,
    guess: Array,
    legal: Array,
    *,
    sequences: int,
    horizon: int,
    knots: int,
    noise: Array,
    span: float,
    gamma: float,
    seed: int,
    bonus: Bonus | None = None,
) -> Array: ...
def action_values(
    simulator: Simulator,
    roll_out: RollOut,
    actions: Array,
    value: KernelFunction,
    corrections: Array,
    gamma: float,
    bonus: Bonus | None = None,
) -> Array: ...
def value_gradients(
    simulator: Simulator,
    roll_out: RollOut,
    policy: KernelFunction,
    value: KernelFunction,
    decays: Array,
    gamma: float,
    limit: float,
) -> tuple[Array, Array]: ...
