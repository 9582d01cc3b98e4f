"""The inputs that all the sweeps of one update share."""

from typing import NamedTuple

from klrl import _core
from klrl._checks import Array
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.kernels import Kernel
from klrl.models.dynamics import Model
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds


class World(NamedTuple):
    replay: Replay
    model: Model
    simulator: _core.Simulator
    visits: _core.KernelFunction  # It counts the real steps near a state.
    crossovers: Array  # Some imagined paths start at these states.
    bounds: ActionBounds | None  # It is None for discrete actions.
    kernel: Kernel  # The value function and the policy share it.
    bonus: _core.Bonus | None
    settings: GPDynaSettings
