"""Learn in an environment that numba compiles, which runs inside klrl's C++ loop."""

from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit

import klrl
from klrl.envs.compiled import RUNNING, TERMINATED, CompiledEnv

# A boat crosses the unit square to the far corner, in gusts. state = (x, y).


def reset(parameters, random, state, observation):
    for axis in range(2):
        observation[axis] = state[axis] = 0.5 * random[axis]
    return RUNNING


def step(parameters, random, action, state, observation, reward):
    heading = int(action[0])  # east, north, west, south
    state[heading % 2] += 0.1 if heading < 2 else -0.1
    for axis in range(2):
        gust = parameters[0] * (random[axis] - 0.5)
        observation[axis] = state[axis] = min(max(state[axis] + gust, 0.0), 1.0)
    reward[0] = -1.0
    return TERMINATED if state[0] + state[1] > 1.8 else RUNNING


boat = CompiledEnv(
    reset,
    step,
    actions=Discrete(4),
    observation_size=2,
    state_size=2,
    random_size=2,
    parameters=[0.1],
)
env = TimeLimit(boat, 200)
agent = klrl.GPSARSA(env, rng=0)
print("before:", klrl.evaluate(agent, env, rng=1))
print("after: ", klrl.evaluate(agent.learn(total_timesteps=20_000), env, rng=1))
