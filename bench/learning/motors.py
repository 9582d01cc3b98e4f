"""Current control of two of gym-electric-motor's machines, in episodes of 200 steps of 0.1 ms.

The observation is the currents and their references, as shares of the limits. The reward is minus
half their mean distance. Passing a current's limit trips the motor, which ends the episode at −10.
The PMSM takes its voltages in the rotor's d and q axes, as its usual controllers do.
"""

from functools import partial

import gym_electric_motor
import numpy as np
from gym_electric_motor.physical_system_wrappers import DqToAbcActionProcessor
from gymnasium.spaces import Box
from gymnasium.wrappers import FlattenObservation, TimeLimit

from plants import PI


def motor(env_id, currents, *wrappers):
    env = gym_electric_motor.make(
        env_id,
        state_filter=currents,
        physical_system_wrappers=[wrapper() for wrapper in wrappers],
        visualization=(),
        disable_env_checker=True,
    )
    return TimeLimit(FlattenObservation(env), 200)


def voltages(count):
    return Box(-1.0, 1.0, (count,), np.float64)


# Each bias meets the back EMF. The gains are the best of a grid.
PLANTS = {
    "dc-motor": (
        partial(motor, "Cont-CC-PermExDc-v0", ["i"]),
        partial(PI, 0.65, 0.05, 0.275, voltages(1)),
    ),
    "pmsm": (
        partial(
            motor, "Cont-CC-PMSM-v0", ["i_sd", "i_sq"], partial(DqToAbcActionProcessor.make, "PMSM")
        ),
        partial(PI, np.array([9, 30]), 2.0, np.array([0, 0.13]), voltages(2), [0, 1], [2, 3]),
    ),
}
