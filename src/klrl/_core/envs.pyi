import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array

class EnvError(RuntimeError):
    """The environment returned NaN, infinity, a wrong size or a value outside its space."""

class Spaces:
    action_count: int
    action_low: Array
    action_high: Array
    def __init__(
        self,
        observation_size: int,
        action_count: int,
        action_low: Array,
        action_high: Array,
        has_afterstates: bool,
    ) -> None: ...

class EpisodeLog:
    steps: int
    resets: int
    segments: int
    segment_ends: list[int]
    segment_returns: list[float]
    ends: list[int]
    returns: list[float]

class Environment:
    time_limit: int
    @property
    def spaces(self) -> Spaces: ...
    @property
    def runs_in_parallel(self) -> bool: ...
    def observation(self) -> Array: ...
    def legal_actions(self) -> NDArray[np.bool_]: ...
    @property
    def running(self) -> bool: ...
    @property
    def paused(self) -> bool: ...
    @property
    def logged_steps(self) -> int: ...
    def set_segment_limit(self, steps: int) -> None: ...
    def abandon(self) -> None: ...
    def reset(self, seed: int) -> None: ...
    def begin_segment(self, seed: int) -> None: ...
    def step_continuous(self, action: Array) -> tuple[float, bool, bool]: ...
    def step_discrete(self, action: int, /) -> tuple[float, bool, bool]: ...
    def afterstates(self, observation: Array) -> tuple[Array, NDArray[np.bool_]]: ...
    def clone(self) -> Environment: ...
    def take_log(self) -> EpisodeLog: ...

class PythonEnvironment(Environment):
    def __init__(self, flat: object, spaces: Spaces) -> None: ...

class Actor: ...

def run_episodes(
    actor: Actor, environment: Environment, seed: int, first: int, count: int
) -> Array: ...

class SpringMass(Environment):
    def __init__(
        self,
        mass: float,
        stiffness: float,
        damping: float,
        start: float,
        target: float,
        dt: float,
        max_force: float,
    ) -> None: ...

class Pendulum(Environment):
    def __init__(
        self, mass: float, length: float, g: float, torque_sign: float, angle_offset: float
    ) -> None: ...
    def place(self, angle: float, speed: float) -> None: ...

class CartPoleSwingUp(Environment):
    def __init__(self, cart_mass: float, pole_mass: float, length: float, g: float) -> None: ...

class Hovercraft(Environment):
    def __init__(self, mass: float, drag: float, swirl: float, thrust_angle: float) -> None: ...
