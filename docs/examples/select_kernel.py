"""Choose a kernel by sequential Monte Carlo: for a regression, then for an agent as it learns."""

import numpy as np

import klrl

# Only the first of three columns matters, so the others should get long length scales.
rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (100, 3))
y = np.sin(3 * X[:, 0]) + rng.normal(0, 0.1, 100)
score = klrl.predictive_likelihood(X, y, noise=0.01)
print(klrl.smc(score, klrl.KernelFamily(klrl.RBF(), expanded=3), rng=0).best)

env = "klrl.envs:klrl/MountainCar-v0"
agent = klrl.RKRL(env, max_size=60, rng=0).learn(total_timesteps=200_000)
print(agent.champion.kernel)
print(klrl.evaluate(agent, env, episodes=1000, rng=1))
