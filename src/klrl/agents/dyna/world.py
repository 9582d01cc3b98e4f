"""What all the sweeps of one update plan in."""

from typing import NamedTuple

from klrl import _core
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.kernels import Kernel
from klrl.models.dynamics import Model
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds


class World(NamedTuple):
    replay: Replay
    model: Model
    simulator: _core.Simulator
    bounds: ActionBounds | None  # None for discrete actions
    kernel: Kernel  # of the value function and the policy
    bonus: _core.Bonus | None
    settings: GPDynaSettings
