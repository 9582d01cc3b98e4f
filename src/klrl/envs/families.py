"""Families of related tasks: one environment, with parameters that the agent does not see."""

import csv
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import gymnasium
import numpy as np

from klrl._checks import Seed, as_seed
from klrl.envs.adapter import Env


def _make(env_id: str, params: Mapping[str, Any]) -> Env:
    return gymnasium.make(env_id, **params)


@dataclass(frozen=True)
class TaskFamily:
    """`vary` gives each parameter a range `(low, high)` or a list of choices; `fixed` the rest.

    `maker` builds an environment from the id and all its parameters.
    """

    env_id: str
    vary: Mapping[str, tuple[float, float] | list[Any]]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    maker: Callable[[str, Mapping[str, Any]], Env] = _make

    def draw(self, rng: Seed = None) -> dict[str, Any]:
        """One task's varied parameters, each uniform."""
        generator = np.random.default_rng(as_seed(rng))
        return {
            name: values[generator.integers(len(values))]
            if isinstance(values, list)
            else float(generator.uniform(*values))
            for name, values in self.vary.items()
        }

    def make(self, params: Mapping[str, Any]) -> Env:
        """The environment with these parameters and the fixed ones."""
        return self.maker(self.env_id, {**self.fixed, **params})


_PHYSICS: dict[str, Any] = {"mass": (0.6, 1.4), "length": (0.7, 1.3), "g": (7.0, 13.0)}
_SIGN = _PHYSICS | {"torque_sign": [-1, 1]}
_QUARTER_TURNS = [turn * math.pi / 2 for turn in range(4)]

FAMILIES = {
    "physics": TaskFamily("klrl/Pendulum-v0", _PHYSICS),
    "sign": TaskFamily("klrl/Pendulum-v0", _SIGN),
    "four goals": TaskFamily("klrl/Pendulum-v0", _SIGN | {"angle_offset": _QUARTER_TURNS}),
    "any goal": TaskFamily("klrl/Pendulum-v0", _SIGN | {"angle_offset": (-math.pi, math.pi)}),
    "swing-up": TaskFamily(
        "klrl/CartPoleSwingUp-v0",
        {"cart_mass": (0.7, 1.3), "pole_mass": (0.05, 0.3), "length": (0.7, 1.3)},
    ),
    "wide swing-up": TaskFamily(
        "klrl/CartPoleSwingUp-v0",
        {"cart_mass": (0.4, 2.0), "pole_mass": (0.05, 0.6), "length": (0.4, 1.8)},
    ),
    "tanks": TaskFamily(
        "klrl/Tank-v0", {"area": (0.3, 1.0), "valve": (0.005, 0.011), "delay": [1, 2, 3, 4, 5]}
    ),
    "hovercraft": TaskFamily(
        "klrl/Hovercraft-v0",
        {
            "mass": (0.6, 1.4),
            "drag": (0.2, 0.8),
            "swirl": (-1.5, 1.5),
            "thrust_angle": (-math.pi / 2, math.pi / 2),
        },
    ),
    "arm": TaskFamily(
        "klrl/Arm-v0",
        {
            "elbow_mass": (0.5, 1.5),
            "hand_mass": (0.3, 1.4),
            "upper_length": (0.35, 0.6),
            "lower_length": (0.35, 0.6),
            "shoulder_gear": (0.8, 1.4),
            "elbow_gear": (0.8, 1.4),
            "friction": (1.0, 4.0),
        },
    ),
    "drone": TaskFamily(
        "klrl/Drone-v0",
        {
            "mass": (0.7, 1.3),
            "inertia": (0.03, 0.08),
            "left_gain": (0.8, 1.25),
            "right_gain": (0.8, 1.25),
            "drag": (1.0, 2.5),
            "wind": (-1.5, 1.5),
        },
    ),
}


def spring_mass_tasks() -> tuple[list[dict[str, Any]], list[float]]:
    """The 24 benchmark tasks' parameters, and each one's optimal mean reward per step."""
    text = resources.files("klrl.envs").joinpath("spring_mass_tasks.csv").read_text("utf-8")
    rows = csv.DictReader(text.splitlines())
    tasks = [{name: float(value) for name, value in row.items()} for row in rows]
    return tasks, [task.pop("optimal_mean_reward") for task in tasks]
