"""Five of PC-Gym's models (`pip install pcgym`), under the protocol of `process_plants`.

The equations and their parameters are PC-Gym's. The operating points, the loads, the sensors and
the cost are ours, so that costs compare with those of the other plants and not with its paper's.
Setpoints span what a quarter of each input's half range can reach alone.
"""

import casadi
import numpy as np
from pcgym import model_classes

from process_plants import TrackingPlant

# By class: the step's length, a state near rest, the states that are read, and each input's
# bounds. An input with one value is held there.
MODELS = {
    "first_order_system": (0.05, [0.5], [0], [(0, 1)]),
    "cstr": (0.2, [0.85, 325], [0], [(295, 302)]),
    "four_tank": (16, [0.1, 0.1, 0.2, 0.2], [2, 3], [(0.1, 10), (0.1, 10)]),
    "multistage_extraction": (0.02, [0.3] * 10, [8], [(5, 100), (100,)]),
    "distillation_column": (5, np.linspace(0.9, 0.05, 9), [0, 8], [(1, 3), (300, 700)]),
}


class PCGymPlant(TrackingPlant):
    def __init__(self, name):
        dt, guess, self.read, inputs = MODELS[name]
        model = getattr(model_classes, name)()
        model.int_method = "casadi"
        self.is_set = np.array([len(ends) == 2 for ends in inputs])
        low, high = np.array([(ends[0], ends[-1]) for ends in inputs], float).T
        self.inputs = (low + high) / 2
        x, u = casadi.SX.sym("x", len(guess)), casadi.SX.sym("u", len(inputs))
        unpacks = name == "distillation_column"  # It takes sequences, and the others take vectors.
        rates = model(*(casadi.vertsplit(each) if unpacks else each for each in (x, u)))
        equations = {"x": x, "p": u, "ode": casadi.vertcat(*rates)}
        self.integrator = casadi.integrator("step", "cvodes", equations, 0, dt)

        u0, half = self.inputs[self.is_set], (high - low)[self.is_set] / 2
        self.rest = self._settled(guess, u0)
        moved = [self._settled(self.rest, u0 + step)[self.read] for step in np.diag(half) / 4]
        reach = np.abs(moved - self.rest[self.read]).max(axis=0)
        centre = self.rest[self.read]
        super().__init__(
            low=u0 - half, high=u0 + half, u0=u0, sp_low=centre - reach, sp_high=centre + reach
        )

    def _settled(self, state, inputs):
        self.state = state
        for _ in range(1000):
            self.advance(inputs)
        return self.state

    def start(self):
        self.state = self.rest
        return self.state[self.read]

    def advance(self, inputs):
        every = self.inputs.copy()
        every[self.is_set] = np.maximum(inputs, 1e-3)  # A load cannot reverse a flow.
        self.state = self.integrator(x0=self.state, p=every)["xf"].full().ravel()
        return self.state[self.read]
