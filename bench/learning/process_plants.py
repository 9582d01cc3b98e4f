"""Twelve process plants as Gymnasium environments: `make("wood-berry")`.

All but the room must follow setpoints. Their observation is the outputs' readings and then the
setpoints. An episode starts at rest and has 200 steps. Unless a plant says otherwise, the setpoints
move at steps 0 and 100, an unmeasured load moves at steps 50 and 150, and a step costs

    Σ|error/scale|^norm + move·Σ|change of input/half|^norm

where `scale` is half the setpoints' range and `half` is half the inputs'. The reward is minus the
cost of the noisy readings. `info` has the "cost" and "error" of the true outputs, and the input
that was "applied".

The dynamics are textbook ones, and have not been checked against the papers that are named. The
ranges, loads, noise and costs are invented, as are the surge tank and the room.
"""

import math
from collections import deque
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box


def _vector(value):
    return np.array(value, float, ndmin=1)


class TrackingPlant(gymnasium.Env):
    """Setpoints, loads, sensors and costs around a subclass's dynamics.

    A keyword argument overrides the class attribute of the same name.
    """

    low = high = u0 = None  # The inputs' bounds, and their value at rest.
    sp_low = sp_high = None  # The range that setpoints are drawn from.
    steps = 200
    hold = 100  # Steps between two setpoints, and between two loads.
    norm = 2
    move = 1.0
    noise = 0.01  # The sensors' deviation, as a share of `scale`.
    load = 0.1  # The largest load, as a share of `half`.
    rate = None  # The largest change of an input in one step, as a share of `half`.
    setpoint = None  # Replaces the random setpoints.
    fixed_load = None  # Replaces the random loads.
    show_input = False  # Whether the observation ends with the last applied input.

    def __init__(self, **changes):
        for name, value in changes.items():
            if not hasattr(self, name):
                raise TypeError(f"{type(self).__name__} has no setting {name!r}")
            setattr(self, name, value)
        self.low, self.high, self.u0 = map(_vector, (self.low, self.high, self.u0))
        self.sp_low, self.sp_high = _vector(self.sp_low), _vector(self.sp_high)
        self.half = (self.high - self.low) / 2
        self.scale = (self.sp_high - self.sp_low) / 2
        size = 2 * len(self.scale) + self.show_input * len(self.u0)
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = Box(self.low, self.high, dtype=np.float64)
        self.reset(seed=0)

    def start(self):
        """Puts the plant at rest, and returns its outputs."""
        raise NotImplementedError

    def advance(self, inputs):
        """Holds the inputs for one step, and returns the outputs."""
        raise NotImplementedError

    def cost(self, outputs, moves):
        errors = np.abs(outputs - self.target) / self.scale
        return float(np.sum(errors**self.norm) + self.move * np.sum(np.abs(moves) ** self.norm))

    def measure(self, outputs):
        return outputs + self.noise * self.scale * self.np_random.standard_normal(len(outputs))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.applied = 0, self.u0.copy()
        self.disturbance = np.zeros_like(self.u0)
        outputs = _vector(self.start())
        self._follow_schedule()
        return self._observe(self.measure(outputs)), {}

    def step(self, action):
        last, inputs = self.applied, np.clip(action, self.low, self.high)
        if self.rate is not None:
            inputs = np.clip(inputs, last - self.rate * self.half, last + self.rate * self.half)
        self.applied, moves = inputs, (inputs - last) / self.half
        outputs = _vector(self.advance(inputs + self.disturbance))
        readings = self.measure(outputs)
        reward = -self.cost(readings, moves)
        info = {"cost": self.cost(outputs, moves), "error": outputs - self.target}
        self.time += 1
        self._follow_schedule()
        truncated = self.time >= self.steps
        return self._observe(readings), reward, False, truncated, {**info, "applied": inputs}

    def _follow_schedule(self):
        phase = self.time % self.hold
        if phase == 0:
            # The draw is made even for a fixed setpoint, so that a seed keeps its loads and noise.
            drawn = self.np_random.uniform(self.sp_low, self.sp_high)
            self.target = drawn if self.setpoint is None else _vector(self.setpoint)
        if self.fixed_load is not None:
            self.disturbance = self.fixed_load * self.half
        elif phase == self.hold // 2:
            self.disturbance = self.load * self.half * self.np_random.uniform(-1, 1, len(self.u0))

    def _observe(self, readings):
        return np.concatenate([readings, self.target, self.applied if self.show_input else ()])


class QuadTank(TrackingPlant):
    """Johansson's four tanks (2000), at the minimum-phase operating point, in steps of 5 s.

    Two pumps (V) set the levels of the two lower tanks (cm). Each pump feeds one lower tank, and
    the upper tank that drains into the other.
    """

    low, high, u0 = (0, 0), (6, 6), (3.0, 3.0)
    sp_low, sp_high = (10.5, 11.0), (14.0, 14.5)
    dt = 5.0
    k = (3.33, 3.35)  # The pumps' gains.
    gamma = (0.70, 0.60)  # The share of each pump's flow that goes to its lower tank.
    areas = (28, 32, 28, 32)
    holes = (0.071, 0.057, 0.071, 0.057)
    TWICE_GRAVITY = 1962  # cm/s²

    def start(self):
        pumped = self._pumped(self.u0)
        self.levels = ((pumped + self._from_above(pumped)) / self.holes) ** 2 / self.TWICE_GRAVITY
        return self.levels[:2]

    def advance(self, inputs):
        pumped = self._pumped(inputs)
        for _ in range(4):
            drained = self.holes * np.sqrt(self.TWICE_GRAVITY * self.levels)
            net = pumped + self._from_above(drained) - drained
            self.levels = np.maximum(self.levels + self.dt / 4 * net / self.areas, 0)
        return self.levels[:2]

    def _pumped(self, volts):
        flows, shares = self.k * np.maximum(volts, 0), np.array(self.gamma)
        return np.concatenate([shares * flows, ((1 - shares) * flows)[::-1]])

    @staticmethod
    def _from_above(outflows):
        return np.array([outflows[2], outflows[3], 0, 0])


class NonMinimumPhaseQuadTank(QuadTank):
    """The same tanks with most of the flow going to the upper ones, in steps of 20 s."""

    u0 = (3.15, 3.15)
    sp_low, sp_high = (11.2, 11.9), (13.7, 14.4)
    dt = 20.0
    k = (3.14, 3.29)
    gamma = (0.43, 0.34)


class WoodBerry(TrackingPlant):
    """Wood and Berry's distillation column (1973), in steps of 1 min.

    Reflux and steam set the top and bottom compositions, all as deviations from rest. Each of the
    four paths is a delayed first-order lag. The tables have a row for each output.
    """

    low, high, u0 = (-0.5, -0.5), (0.5, 0.5), (0, 0)
    sp_low, sp_high = (-1, -1), (1, 1)
    load = 0.05
    gains = np.array([[12.8, -18.9], [6.6, -19.4]])
    poles = np.exp(-1 / np.array([[16.7, 21.0], [10.9, 14.4]]))
    delays = np.array([[1, 3], [7, 3]])

    def start(self):
        self.paths = np.zeros((2, 2))
        self.past_inputs = np.zeros((self.delays.max() + 1, 2))  # The newest is first.
        return self.paths.sum(axis=1)

    def advance(self, inputs):
        self.past_inputs = np.vstack([inputs, self.past_inputs[:-1]])
        delayed = self.past_inputs[self.delays, [0, 1]]
        self.paths = self.poles * self.paths + (1 - self.poles) * self.gains * delayed
        return self.paths.sum(axis=1)


class Neutralisation(TrackingPlant):
    """Henson and Seborg's pH process (1994) at a constant level, in steps of 15 s.

    The flow of base (ml/s) sets the pH. The state is the two reaction invariants: the excess of
    acid, and the total carbonate.
    """

    low, high, u0 = 10, 22, 15.6
    sp_low, sp_high = 6, 9
    load = 0.05
    buffer = 0.55  # The buffer's flow in ml/s. With less, the titration curve is steeper.
    ACID_FLOW, VOLUME = 16.6, 207 * 14
    # The charge balance is tabulated over the pH, and solved by interpolation.
    PH = np.linspace(1, 13, 601)
    WATER_CHARGE = 10 ** (PH - 14) - 10**-PH
    CARBONATE_CHARGE = (1 + 2 * 10 ** (PH - 10.25)) / (1 + 10 ** (6.35 - PH) + 10 ** (PH - 10.25))

    def start(self):
        self.invariants, _ = self._feed(self.u0[0])
        return self._ph()

    def advance(self, inputs):
        fed, flow = self._feed(inputs[0])
        self.invariants = fed + (self.invariants - fed) * math.exp(-15 * flow / self.VOLUME)
        return self._ph()

    def _feed(self, base):
        """The invariants of the three streams once mixed, and their total flow."""
        flow = self.ACID_FLOW + self.buffer + base
        acid = self.ACID_FLOW * 3e-3 - self.buffer * 3e-2 - base * 3.05e-3
        carbonate = self.buffer * 3e-2 + base * 5e-5
        return np.array([acid, carbonate]) / flow, flow

    def _ph(self):
        acid, carbonate = self.invariants
        return np.interp(-acid, self.WATER_CHARGE + carbonate * self.CARBONATE_CHARGE, self.PH)


class VanDeVusse(TrackingPlant):
    """The isothermal reactor A → B → C, 2A → D of Bequette (2003), in steps of 0.1 min.

    The dilution rate (1/min) sets the concentration of B (mol/l), with an inverse response. The
    steady gain changes sign near 1.29/min.
    """

    low, high, u0 = 0.1, 2.0, 4 / 7
    sp_low, sp_high = 0.95, 1.22
    load = 0.05

    def start(self):
        self.a, self.b = 3.0, 1.117
        return self.b

    def advance(self, inputs):
        dilution = float(inputs[0])
        for _ in range(10):
            a_rate = dilution * (10 - self.a) - 5 / 6 * self.a - self.a * self.a / 6
            b_rate = 5 / 6 * self.a - (dilution + 5 / 3) * self.b
            self.a += 0.01 * a_rate
            self.b += 0.01 * b_rate
        return self.b


class TCLab(TrackingPlant):
    """The model of the Temperature Control Lab, in steps of 10 s.

    Two heaters (%) warm each other and their own sensors (°C), whose readings are quantised.
    """

    low, high, u0 = (0, 0), (100, 100), (40, 40)
    sp_low, sp_high = (42, 34), (54, 42)
    AMBIENT, RESOLUTION = 21.0, 0.3223
    POWERS = np.array([200, 100])

    def start(self):
        self.heaters, self.sensors = np.full((2, 2), self.AMBIENT)
        for _ in range(150):
            self.advance(self.u0)
        return self.sensors

    def advance(self, inputs):
        heating = self.POWERS * inputs / 5720
        for _ in range(4):
            from_room = (self.AMBIENT - self.heaters) / 20
            from_other = (self.heaters[::-1] - self.heaters) / 100
            self.sensors = self.sensors + 2.5 * (self.heaters - self.sensors) / 140
            self.heaters = self.heaters + 2.5 * (heating + from_room + from_other)
        return self.sensors

    def measure(self, outputs):
        return np.round(super().measure(outputs) / self.RESOLUTION) * self.RESOLUTION


class Lag(TrackingPlant):
    """A first-order lag with dead time. `tau` and `delay` are in steps."""

    low, high, u0 = 0, 100, 50
    sp_low, sp_high = 40, 60
    gain = 1.0
    tau = 15.0
    delay = 2
    stiction = 0.0  # The valve stays put until it is this far from the input, and then jumps to it.

    def start(self):
        self.output = self.valve = 50.0
        self.pipe = deque([self.valve] * self.delay)
        return self.output

    def advance(self, inputs):
        if abs(inputs[0] - self.valve) > self.stiction:
            self.valve = float(inputs[0])
        self.pipe.append(self.valve)
        steady = 50 + self.gain * (self.pipe.popleft() - 50)
        self.output += (1 - math.exp(-1 / self.tau)) * (steady - self.output)
        return self.output


class SurgeTank(TrackingPlant):
    """Averaging level control of an integrator: keep the outflow smooth, and the level in 10–90%.

    A step outside that range is a "violation" in `info`. It costs `penalty`, and with `trips` it
    ends the episode.
    """

    low, high, u0 = 0, 100, 50
    sp_low, sp_high, setpoint = 10, 90, 50
    hold = 40
    move = 100.0
    noise = 0.002
    load = 0.4
    show_input = True
    penalty = 100.0
    trips = True

    def start(self):
        self.level = 50.0
        return self.level

    def advance(self, inputs):
        self.level = min(max(self.level + 0.2 * (50 - inputs[0]), 0), 100)
        return self.level

    def cost(self, outputs, moves):
        running = 0.02 * ((outputs[0] - 50) / 40) ** 2 + self.move * moves[0] ** 2
        return float(running + self.penalty * self._is_outside())

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        info["violation"] = self._is_outside()
        return observation, reward, self.trips and info["violation"], truncated, info

    def _is_outside(self):
        return not 10 < self.level < 90


class Room(gymnasium.Env):
    """A room with a heat pump of up to 8 kW, for four days in steps of 30 min.

    A step costs the electricity, plus `discomfort` for each degree outside 20–24 °C. The agent
    sees the inside and outside temperatures, the price, and the sine and cosine of the time of day.
    Forecasts follow, of the outside temperature and then of the price, `preview` steps ahead.
    """

    steps = 192
    leak = 0.5 * 0.2 / 6  # The room loses 0.2 kW/K, and stores 6 kWh/K.
    gain = 0.5 / 6
    discomfort = 1.0
    COMFORT = (20, 24)
    HEAT_PER_KWH = 6  # The kW of heat, held for one step, that a kWh of electricity buys.
    low, high, half, u0 = map(_vector, (0, 8, 4, 3.2))

    def __init__(self, preview=(4, 8, 16)):
        self.preview = np.array(preview, int)
        self.observation_space = Box(-np.inf, np.inf, (5 + 2 * len(preview),), np.float64)
        self.action_space = Box(self.low, self.high, dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        hours = np.arange(self.steps + 50) / 2  # Forecasts look past the episode's end.
        self.outside = self._drift(hours, 24, 0, 10) + 4 * np.sin((hours - 9) * np.pi / 12)
        peaks = sum(np.exp(-(((hours % 24 - peak) / 2) ** 2)) for peak in (8, 18))
        self.price = self._drift(hours, 6, 0.05, 0.35) + 0.3 * peaks
        self.time, self.inside = 0, 21.0
        return self._observe(), {}

    def step(self, action):
        heat = min(max(float(action[0]), 0), 8)
        self.inside += self.leak * (self.outside[self.time] - self.inside) + self.gain * heat
        coldest, warmest = self.COMFORT
        error = max(coldest - self.inside, self.inside - warmest, 0)
        cost = self.price[self.time] * heat / self.HEAT_PER_KWH + self.discomfort * error
        self.time += 1
        info = {
            "cost": cost,
            "error": _vector(error),
            "applied": _vector(heat),
            "violation": error > 0.1,
        }
        return self._observe(), -cost, False, self.time >= self.steps, info

    def _drift(self, hours, spacing, low, high):
        """Straight lines between uniform draws that are `spacing` hours apart."""
        knots = np.arange(0, hours[-1] + spacing, spacing)
        return np.interp(hours, knots, self.np_random.uniform(low, high, len(knots)))

    def _observe(self):
        now, ahead, angle = self.time, self.time + self.preview, self.time * np.pi / 24
        present = self.inside, self.outside[now], self.price[now], math.sin(angle), math.cos(angle)
        return np.concatenate([present, self.outside[ahead], self.price[ahead]])


PLANTS = {
    "quad-tank": QuadTank,
    "quad-tank-nmp": NonMinimumPhaseQuadTank,
    "wood-berry": WoodBerry,
    "ph": Neutralisation,
    "van-de-vusse": VanDeVusse,
    "tclab": TCLab,
    "lag": Lag,
    "dead-time": partial(Lag, delay=25),
    "noisy": partial(Lag, noise=0.15),
    "stiction": partial(Lag, stiction=4.0),
    "surge-tank": SurgeTank,
    "room": Room,
}
TRACKING = [name for name in PLANTS if name not in ("surge-tank", "room")]


def make(name, **changes):
    """The named plant, with any of its settings changed."""
    return PLANTS[name](**changes)
