from klrl._checks import Array

from .dictionary import Dictionary
from .envs import Actor, Environment
from .kernels import Kernel
from .support import _NativeState

class ActionValues(Actor): ...

class GpSarsaSettings:
    def __init__(
        self,
        gamma: float,
        epsilon: float,
        noise: float,
        novelty: float,
        max_size: int,
        samples_posterior: bool,
        fits_scale: bool,
    ) -> None: ...

class GpSarsa(_NativeState):
    def __init__(
        self, dictionary: Dictionary, action_features: Array, settings: GpSarsaSettings
    ) -> None: ...
    def child(self, kernel: Kernel, settings: GpSarsaSettings) -> GpSarsa: ...
    def learn(
        self, environment: Environment, seed: int, first: int, steps: int, segments: int
    ) -> None: ...
    def greedy(self) -> ActionValues: ...
    def predict(
        self, states: Array, rules: Environment | None, with_std: bool
    ) -> tuple[Array, Array]: ...
    @property
    def size(self) -> int: ...
    @property
    def bounds(self) -> Array: ...
    @property
    def log_likelihood(self) -> float: ...
    @property
    def standardised_error(self) -> float: ...
