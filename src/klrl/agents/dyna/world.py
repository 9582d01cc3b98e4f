"""The inputs that all the sweeps of one update share."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.agents.dyna.novelty import count_visits
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.starts import crossovers
from klrl.kernels import Kernel
from klrl.models.dynamics import Model
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds


class World(NamedTuple):
    replay: Replay
    model: Model
    simulator: _core.Simulator
    visits: _core.KernelFunction  # It counts the real steps near a state.
    other_starts: Array  # Some imagined paths start at these states, which are of no real step.
    bounds: ActionBounds | None  # It is None for discrete actions.
    kernel: Kernel  # The value function and the policy share it.
    bonus: _core.Bonus | None
    settings: GPDynaSettings

    @classmethod
    def of(
        cls,
        replay: Replay,
        model: Model,
        bounds: ActionBounds | None,
        kernel: Kernel,
        settings: GPDynaSettings,
        reward: Callable[[Array, Array, Array], Array] | None,
        rng: np.random.Generator,
    ) -> "World":
        """It has no bonus."""
        replay, settings = replay.disregarding(model.irrelevant), settings.after(len(replay))
        simulator = model.simulator(replay, settings, reward)
        visits = count_visits(replay, model.memory.observed, settings, rng)
        others = replay.states[:0]
        if settings.crossover_share and replay.borrowed:
            states, chances = replay.borrowed.states, replay.borrowed.chances
            others = rng.choice(states, len(states), p=chances)
            settings = replace(settings, crossover_share=len(others) / (len(others) + len(replay)))
        elif settings.crossover_share:
            others = crossovers(replay, visits, rng)
        return cls(replay, model, simulator, visits, others, bounds, kernel, None, settings)
