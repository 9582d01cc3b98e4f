"""A two-link arm that must lift its hand against gravity."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from klrl._checks import Array, as_real

_GOAL = np.array([0.8, 0.6])
_TORQUES = np.array([30.0, 12.0])  # These are in N·m, at a gear of 1.
_GRAVITY, _ROTOR_INERTIA = 9.8, 0.5
_STEP, _SUBSTEPS = 0.05, 2


class Arm(gymnasium.Env[Array, Array]):
    """Each link has its mass at its end, and hangs straight down at an angle of 0.

    The observation is the joints' angles q and their speeds, and the action is their torques, from
    −1 to 1. The reward is −log(1 + 2·|q − (0.8, 0.6)|²) − 0.02·|action|².
    """

    observation_space = Box(-np.inf, np.inf, (4,), np.float64)
    action_space = Box(-1.0, 1.0, (2,), np.float64)

    def __init__(
        self,
        *,
        elbow_mass: float = 1.0,
        hand_mass: float = 1.0,
        upper_length: float = 0.5,
        lower_length: float = 0.5,
        shoulder_gear: float = 1.0,
        elbow_gear: float = 1.0,
        friction: float = 2.0,
    ) -> None:
        self.elbow_mass = as_real(elbow_mass, "elbow_mass", minimum=0)
        self.hand_mass = as_real(hand_mass, "hand_mass", minimum=0)
        self.upper_length = as_real(upper_length, "upper_length", positive=True)
        self.lower_length = as_real(lower_length, "lower_length", positive=True)
        self.shoulder_gear = as_real(shoulder_gear, "shoulder_gear")
        self.elbow_gear = as_real(elbow_gear, "elbow_gear")
        self.friction = as_real(friction, "friction", minimum=0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.angles, self.speeds = self.np_random.uniform(-1.5, 0.5, 2), np.zeros(2)
        return np.concatenate([self.angles, self.speeds]), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        action = np.clip(action, -1, 1)
        torques = _TORQUES * [self.shoulder_gear, self.elbow_gear] * action
        for _ in range(_SUBSTEPS):
            self.speeds = self.speeds + _STEP / _SUBSTEPS * self._accelerations(torques)
            self.angles = self.angles + _STEP / _SUBSTEPS * self.speeds
        miss = self.angles - _GOAL
        reward = -math.log1p(2 * miss @ miss) - 0.02 * float(action @ action)
        return np.concatenate([self.angles, self.speeds]), reward, False, False, {}

    def _accelerations(self, torques: Array) -> Array:
        """Solves M(q)·q̈ = torques − friction·q̇ − Coriolis terms − gravity."""
        (shoulder, elbow), (v1, v2) = self.angles, self.speeds
        upper = (self.elbow_mass + self.hand_mass) * self.upper_length
        lower = self.hand_mass * self.lower_length
        coupling, inertia = lower * self.upper_length, lower * self.lower_length
        shared = inertia + coupling * math.cos(elbow)
        first = upper * self.upper_length + 2 * shared - inertia + _ROTOR_INERTIA
        coriolis = coupling * math.sin(elbow) * np.array([-v2 * (2 * v1 + v2), v1**2])
        weight = lower * math.sin(shoulder + elbow)
        gravity = _GRAVITY * np.array([upper * math.sin(shoulder) + weight, weight])
        forces = torques - self.friction * self.speeds - coriolis - gravity
        return np.linalg.solve([[first, shared], [shared, inertia + _ROTOR_INERTIA]], forces)
