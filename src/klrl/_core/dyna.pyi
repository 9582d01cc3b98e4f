from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

from .parts import KernelFunction

class WorldModel:
    def __init__(
        self,
        change: KernelFunction,
        reward: KernelFunction,
        ending: KernelFunction | None,
        ending_reward: KernelFunction,
        legal: KernelFunction | None,
        state_range: Array,
        action_range: Array,
        reward_range: Array,
        periods: Array | None = None,
    ) -> None: ...
    def predict(self, states: Array, actions: Array) -> tuple[Array, Array, Array]: ...

class Simulator:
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
    starts: Sequence[int],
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
    starts: Sequence[int],
    length: int,
    edge_cost: float = 0.0,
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
