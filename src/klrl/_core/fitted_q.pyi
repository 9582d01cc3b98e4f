from klrl._checks import Array

from .dictionary import Dictionary
from .parts import Buffer, KernelFunction

class ActionRegression:
    def __init__(
        self,
        buffer: Buffer,
        dictionary: Dictionary,
        inputs: Array,
        noise: float,
        action_variance: float,
    ) -> None: ...
    def fit(self, targets: Array) -> Array: ...
    def values(self, weights: Array) -> tuple[Array, Array]: ...
    def values_of(self, function: KernelFunction) -> tuple[Array, Array]: ...
    def degrees_of_freedom(self) -> tuple[float, float]: ...

def bellman_targets(
    buffer: Buffer,
    rewards: Array,
    values: Array,
    taken: Array,
    gamma: float,
    trace_decay: float,
    gap_widening: float,
    low: float,
    high: float,
) -> Array: ...
