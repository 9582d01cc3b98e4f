"""The PI and linear MPC controllers that agents are compared with on `process_plants`.

    mean_cost(pi("wood-berry"), make("wood-berry"))
    mean_cost(arx_mpc("wood-berry"), make("wood-berry"))

A controller is a function of the observation, and has a `reset()` for the start of an episode.
"""

import math

import numpy as np
from scipy import optimize

import klrl
from process_plants import Room, SurgeTank, make

# Nelder-Mead found these gains, on each plant's own cost.
TUNED_PI = {
    "quad-tank": {"kp": [0.94, 1.05], "ki": [0.152, 0.122]},
    "quad-tank-nmp": {"kp": [0.379, 0.337], "ki": [0.0489, 0.0523], "pairs": [1, 0]},
    "wood-berry": {"kp": [0.284, -0.0911], "ki": [0.017, -0.00767]},
    "ph": {"kp": [1.69], "ki": [0.643]},
    "van-de-vusse": {"kp": [1.53], "ki": [0.143]},
    "tclab": {"kp": [6.36, 9.1], "ki": [0.415, 0.666]},
    "lag": {"kp": [3.36], "ki": [0.209]},
    "dead-time": {"kp": [0.856], "ki": [0.0222]},
    "noisy": {"kp": [1.6], "ki": [0.165]},
    "stiction": {"kp": [3.82], "ki": [0.181]},
    "surge-tank": {"kp": [-0.474], "ki": [-0.00231]},
    "room": {"kp": [21.9], "ki": [0.517], "setpoint": 20.2},
}
# The model's lags and the horizon must both reach past a long delay.
MPC_SETTINGS = {"dead-time": {"order": 32, "horizon": 70, "bias_gain": 0.02}}


class MultiloopPI:
    """One PI loop for each input, whose integral is clamped to the input's bounds.

    Input i controls output `pairs[i]`. Setpoints come from the observation, unless one is given.
    """

    def __init__(self, env, kp, ki, pairs=None, setpoint=None):
        self.kp, self.ki, self.setpoint = np.array(kp, float), np.array(ki, float), setpoint
        self.low, self.high, self.u0 = env.low, env.high, env.u0
        self.pairs = np.arange(len(self.u0)) if pairs is None else np.array(pairs)
        self.reset()

    def reset(self):
        self.integral = self.u0.copy()

    def __call__(self, observation):
        setpoints = self.setpoint
        if setpoints is None:
            setpoints = observation[len(self.pairs) + self.pairs]
        errors = setpoints - observation[self.pairs]
        self.integral = np.clip(self.integral + self.ki * errors, self.low, self.high)
        return np.clip(self.integral + self.kp * errors, self.low, self.high)


class ArxMPC:
    """Offset-free linear MPC, on an ARX model that is fitted to a log by least squares.

    It is told the plant's quadratic cost. With y and u scaled as in that cost, the model is

        y[t+1] = A·(y[t], …, y[t−order+1]) + B·(u[t], …, u[t−order+1]) + bias

    and the bias follows the one-step error at the rate `bias_gain`. `log` begins with observations,
    actions, rewards and next observations.
    """

    def __init__(self, env, log, order=12, horizon=40, bias_gain=0.1):
        self.env, self.order, self.horizon, self.bias_gain = env, order, horizon, bias_gain
        self.loops = len(env.u0)
        self._fit(*log[:2], log[3])
        self.free_response, forced_response = self._responses()
        # The cost of a plan is |design·plan − wanted|², with rows for the errors and the moves.
        size = horizon * self.loops
        moves = np.eye(size) - np.eye(size, k=-self.loops)
        self.design = np.vstack([forced_response, math.sqrt(env.move) * moves])
        self.hessian = self.design.T @ self.design
        self.pseudoinverse = np.linalg.pinv(self.design)
        self.bounds = [np.tile((end - env.u0) / env.half, horizon) for end in (env.low, env.high)]
        self.reset()

    def reset(self):
        self.past_outputs = None

    def __call__(self, observation):
        env, loops = self.env, self.loops
        outputs, setpoints = observation[: 2 * loops].reshape(2, loops) / env.scale - self.centre
        if self.past_outputs is None:
            self.past_outputs = np.tile(outputs, self.order)
            self.past_inputs = np.zeros(self.order * loops)
            self.bias = self.intercept.copy()
        predicted = self.a @ self.past_outputs + self.b @ self.past_inputs + self.bias
        self.bias += self.bias_gain * (outputs - predicted)
        self.past_outputs = np.concatenate([outputs, self.past_outputs[:-loops]])

        state = np.concatenate([self.past_outputs, self.past_inputs, self.bias])
        errors = np.tile(setpoints, self.horizon) - self.free_response @ state
        last = self.past_inputs[:loops]
        wanted = np.concatenate([errors, math.sqrt(env.move) * last, np.zeros(len(errors) - loops)])
        inputs = self._plan(wanted)[:loops]
        if env.rate is not None:
            inputs = np.clip(inputs, last - env.rate, last + env.rate)
        self.past_inputs = np.concatenate([inputs, self.past_inputs[:-loops]])
        return env.u0 + env.half * inputs

    def _fit(self, observations, actions, next_observations):
        env, loops, order = self.env, self.loops, self.order
        self.centre = (observations[:, :loops] / env.scale).mean(axis=0)
        outputs = observations[:, :loops] / env.scale - self.centre
        targets = next_observations[:, :loops] / env.scale - self.centre
        inputs = (actions - env.u0) / env.half
        # A row is left out if its lags reach into another episode.
        episodes = np.r_[0, (observations[1:] != next_observations[:-1]).any(axis=1).cumsum()]
        rows = np.arange(order, len(outputs))
        rows = rows[episodes[rows] == episodes[rows - order + 1]]
        lags = rows[:, None] - np.arange(order)
        lagged = [series[lags].reshape(len(rows), -1) for series in (outputs, inputs)]
        x = np.column_stack([*lagged, np.ones(len(rows))])
        weights = np.linalg.solve(x.T @ x + 1e-4 * np.eye(x.shape[1]), x.T @ targets[rows])
        self.a, self.b = np.hsplit(weights[:-1].T, 2)
        self.intercept = weights[-1]

    def _responses(self):
        """The predictions, as linear maps of (past outputs, past inputs, bias) and the plan."""
        loops, past = self.loops, self.order * self.loops
        known = 2 * past + loops
        identity = np.eye(known + self.horizon * loops)
        outputs, inputs, bias, plan = np.split(identity, [past, 2 * past, known])
        predictions = []
        for planned in np.split(plan, self.horizon):
            inputs = np.vstack([planned, inputs[:-loops]])
            predictions.append(self.a @ outputs + self.b @ inputs + bias)
            outputs = np.vstack([predictions[-1], outputs[:-loops]])
        return np.hsplit(np.vstack(predictions), [known])

    def _plan(self, wanted):
        """Bounded least squares, roughly: pins what leaves the bounds, and solves again."""
        plan = self.pseudoinverse @ wanted
        is_pinned = np.zeros(len(plan), bool)
        for _ in range(3):
            clipped = np.clip(plan, *self.bounds)
            is_outside, plan = clipped != plan, clipped
            is_pinned |= is_outside
            if not is_outside.any() or is_pinned.all():
                break
            free = ~is_pinned
            slope = self.design.T @ wanted - self.hessian @ (plan * is_pinned)
            plan[free] = np.linalg.solve(self.hessian[np.ix_(free, free)], slope[free])
        return np.clip(plan, *self.bounds)


class RoomMPC:
    """Economic MPC for the room: a linear program on the true model, solved every fourth step.

    It reads the true state and forecasts from `env`, so it must act on that very room.
    """

    REPLAN_STEPS = 4
    FINAL_PRICE = 0.25  # Heat that is left in the room at the horizon is credited at this price.

    def __init__(self, env, horizon=16):
        self.env, self.horizon = env, horizon
        steps = np.arange(horizon)
        self.decay = np.tril((1 - env.leak) ** (steps[:, None] - steps))
        self.reset()

    def reset(self):
        self.plan = None

    def __call__(self, observation):
        phase = self.env.time % self.REPLAN_STEPS
        if phase == 0:
            self.plan = self._plan()
        return self.plan[[phase]]

    def _plan(self):
        """The variables are each step's heat, and then its degrees of discomfort."""
        env, horizon, decay = self.env, self.horizon, self.decay
        ahead = slice(env.time, env.time + horizon)
        unheated = decay @ (env.leak * env.outside[ahead])
        unheated += decay[:, 0] * (1 - env.leak) * env.inside
        warming, identity = env.gain * decay, np.eye(horizon)
        prices = (env.price[ahead] - self.FINAL_PRICE * decay[-1]) / env.HEAT_PER_KWH
        coldest, warmest = env.COMFORT
        solution = optimize.linprog(
            np.r_[prices, np.full(horizon, env.discomfort)],
            A_ub=np.block([[-warming, -identity], [warming, -identity]]),
            b_ub=np.r_[unheated - coldest, warmest - unheated],
            bounds=[(env.low[0], env.high[0])] * horizon + [(0, None)] * horizon,
        )
        return solution.x[:horizon]


def pi(name, detune=1.0):
    """The plant's tuned PI, with both gains multiplied by `detune`."""
    tuned = TUNED_PI[name]
    gains = {gain: detune * np.array(tuned[gain]) for gain in ("kp", "ki")}
    return MultiloopPI(make(name), **{**tuned, **gains})


def search_pi(env):
    """`MultiloopPI`'s arguments, by Nelder and Mead's search on four episodes of any plant.

    Step tests pair the loops by their relative gains, and start the search by Skogestad's rule.
    """
    responses = []
    for step in 0.05 * np.diag(env.half):
        rest = np.array(env.start(), float)
        responses.append([(env.advance(env.u0 + step) - rest) / step.sum() for _ in range(150)])
    responses = np.array(responses)  # inputs × steps × outputs
    gains = responses[:, -1]
    inputs, pairs = optimize.linear_sum_assignment(np.abs(gains * np.linalg.inv(gains).T - 1))
    shares = responses[inputs, :, pairs] / gains[inputs, pairs, None]
    early, late = ((shares > share).argmax(axis=1) + 1 for share in (0.28, 0.63))
    lag = np.maximum(1.5 * (late - early), 1)
    delay = np.maximum(late - lag, 0.1 * lag + 1)
    kp = lag / (3 * delay) / gains[inputs, pairs]
    start = np.stack([kp, kp / np.minimum(lag, 12 * delay)])

    def arguments(logs):
        return *(start * np.exp(logs.reshape(start.shape))), pairs

    def cost(logs):
        return mean_cost(MultiloopPI(env, *arguments(logs)), env, range(500, 504))

    simplex = np.vstack([np.zeros(start.size), -0.7 * np.eye(start.size)])
    options = {"initial_simplex": simplex, "maxfev": 25 * start.size, "xatol": 0.1, "fatol": np.inf}
    return arguments(optimize.minimize(cost, simplex[0], method="Nelder-Mead", options=options).x)


def arx_mpc(name, log=None, seed=0):
    """A tracking plant's MPC. The default log is 2,000 steps of its half PI, with 10% dither."""
    env = make(name)
    if log is None:
        log = dithered_log(pi(name, 0.5), env, 2000, dither=0.1, seed=seed)
    return ArxMPC(env, log, **MPC_SETTINGS.get(name, {}))


def objective_of(env):
    """The plant's own cost, as GPMPC takes it. The room's is not of that form."""
    if isinstance(env, Room):
        return None
    if isinstance(env, SurgeTank):
        return klrl.Tracking(0, 1, scales=40 / 0.02**0.5, move_cost=env.move, limits={0: (10, 90)})
    loops = np.arange(len(env.scale))
    return klrl.Tracking(loops, len(loops) + loops, scales=env.scale, move_cost=env.move)


def dithered_log(controller, env, steps, dither=0.0, seed=0):
    """Observations, applied actions, rewards, next observations and terminations.

    White noise is added to the actions, with a deviation of `dither` times half their range.
    """
    rng, rows, has_ended = np.random.default_rng(seed), [], True
    for _ in range(steps):
        if has_ended:
            observation, _ = env.reset(seed=int(rng.integers(10_000, 2**31)))
            controller.reset()
        action = controller(observation) + dither * env.half * rng.standard_normal(len(env.half))
        reached, reward, terminated, truncated, info = env.step(action)
        rows.append((observation, info["applied"], reward, reached, terminated))
        observation, has_ended = reached, terminated or truncated
    return [np.array(column) for column in zip(*rows, strict=True)]


def mean_cost(controller, env, seeds=range(1000, 1008)):
    """The true cost of an episode, on average over the seeds.

    The controller may also be a policy, with Stable-Baselines3's `predict`.
    """
    total = 0.0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        state, has_ended = None, False
        if hasattr(controller, "reset"):
            controller.reset()
        while not has_ended:
            if hasattr(controller, "predict"):
                action, state = controller.predict(observation, state, deterministic=True)
            else:
                action = controller(observation)
            observation, _, terminated, truncated, info = env.step(action)
            total, has_ended = total + info["cost"], terminated or truncated
    return total / len(seeds)
