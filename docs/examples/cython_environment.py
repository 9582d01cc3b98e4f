"""Learn in an environment written in Cython (puck.pyx), which runs inside klrl's C++ loop."""

import tempfile

import pyximport
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

import klrl
from klrl.envs.compiled import CompiledEnv

with tempfile.TemporaryDirectory() as build_dir:
    pyximport.install(build_dir=build_dir, language_level=3)  # or build it with your package
    puck = CompiledEnv(
        "puck:reset",
        "puck:step",
        actions=Box(-1, 1, (1,)),
        observation_size=2,
        state_size=2,
        random_size=1,
        parameters=[1.5],
    )

env = TimeLimit(puck, 50)
agent = klrl.KernelPG(env, rng=0)
print("before:", klrl.evaluate(agent, env, rng=1))
print("after: ", klrl.evaluate(agent.learn(total_timesteps=5_000), env, rng=1))
