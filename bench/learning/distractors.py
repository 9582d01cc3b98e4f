"""GPDyna with 20 useless observations added: keeping them, by default, and under RKRL.

python bench/learning/distractors.py --seeds 5 --jobs 2
"""

import argparse
import time
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from joblib import Parallel, delayed

import klrl
from klrl.cli.output import Output, show
from klrl.studies.report import Table
from klrl.studies.statistics import median_estimate
from suite import named_problems

PROBLEMS = {"Pendulum-v1": 2000, "CartPoleSwingUp-v0": 2000, "CartPole-v1": 2000}


class Distracted(gymnasium.ObservationWrapper):
    """Adds signals in units from 0.001 to 1000: white and skewed noise, drifts and waves."""

    def __init__(self, env, count=20):
        super().__init__(env)
        self.kinds, self.units = np.arange(count) % 4, np.geomspace(1e-3, 1e3, count)
        size = env.observation_space.shape[0] + count
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(None if seed is None else [seed, 1])
        self.drifts, self.phases = self.rng.normal(size=(2, len(self.kinds))) * [[1], [9]]
        return super().reset(seed=seed, options=options)

    def observation(self, observation):
        noise = self.rng.standard_normal(len(self.kinds))
        self.drifts = 0.98 * self.drifts + 0.2 * noise
        self.phases += np.linspace(0.05, 0.5, len(self.kinds))
        signals = np.choose(self.kinds, [noise, np.exp(noise), self.drifts, np.sin(self.phases)])
        return np.r_[observation, signals * self.units]


gymnasium.register("DistractedCartPole-v0", lambda: Distracted(gymnasium.make("CartPole-v1"), 6))


METHODS = {
    "Keeping them": partial(klrl.GPDyna, finds_irrelevant=False),
    "GPDyna": klrl.GPDyna,
    "RKRL": partial(klrl.RKRL, agent=klrl.GPDyna),
}


def run(problem, method, seed):
    def make():
        return Distracted(problem.make())

    start = time.process_time()
    agent = METHODS[method](make(), rng=seed).learn(problem.steps)
    seconds = time.process_time() - start
    return klrl.evaluate(agent, make(), 30, rng=seed).mean, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--method", action="append", choices=METHODS, help="by default, all")
    arguments = parser.parse_args()
    rows, methods = [], arguments.method or [*METHODS]
    for name, steps in PROBLEMS.items():
        problem, cells = replace(named_problems([name])[0], steps=steps), []
        for method in methods:
            jobs = (delayed(run)(problem, method, seed) for seed in range(arguments.seeds))
            returns, seconds = zip(*Parallel(arguments.jobs)(jobs), strict=True)
            cells.append(f"{median_estimate(returns):.0f}; {np.median(seconds):.0f} s")
        rows.append([problem.name, f"{steps:,}", *cells])
    show(
        Output([Table("Median return; CPU time", ["Problem", "Steps", *methods], rows)], rows),
        as_json=False,
    )


if __name__ == "__main__":
    main()
