from klrl._checks import Array

from .envs import Actor, Environment
from .kernels import Kernel
from .support import _NativeState

class Replay(_NativeState):
    def __init__(self, dimension: int, action_count: int, capacity: int) -> None: ...
    @property
    def size(self) -> int: ...
    @property
    def added(self) -> int: ...
    @property
    def state_count(self) -> int: ...
    def has_flat_rewards(self) -> bool: ...

class Stint:
    steps: int
    reward: float
    done: bool

class QModel(_NativeState):
    def __init__(self, kernel: Kernel, dimension: int, action_count: int) -> None: ...
    @property
    def size(self) -> int: ...
    @property
    def rewarded(self) -> bool: ...
    def values(self, observations: Array) -> Array: ...
    def refit(
        self,
        replay: Replay,
        kernel: Kernel,
        gamma: float,
        max_size: int,
        learns_relevance: bool,
        seed: int,
    ) -> QModel: ...
    def exploit(self, environment: Environment, replay: Replay, steps: int) -> Stint: ...
    def explore(
        self, environment: Environment, replay: Replay, steps: int, epsilon: float, seed: int
    ) -> Stint: ...

class QActor(Actor):
    def __init__(self, model: QModel) -> None: ...
