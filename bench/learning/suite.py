"""Runs an agent on the suite, and prints each row and one interquartile mean.

python bench/learning/suite.py classic                      # needs no optional install
python bench/learning/suite.py smooth contacts --jobs 2     # gymnasium[box2d,mujoco], dm_control
python bench/learning/suite.py Hopper-v5 --set sweeps=3 --steps 100000 --checks 10
python bench/learning/suite.py smooth --agent model-free     # KernelPG or GPFittedQ
python bench/learning/suite.py smooth --agent my_module:MyAgent

A score is normalised to 0 for random actions and 1 for solving the problem. Each run is kept in
--out as it finishes, so the same command goes on where it stopped. Empty that after changing code.
"""

import argparse
import hashlib
import json
import pkgutil
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
from joblib import Parallel, delayed

import klrl
from klrl.cli.defaults import default_agent, model_free_agent
from klrl.cli.output import Output, show
from klrl.cli.values import parse_values, split_pairs
from klrl.envs.native import NativeEnv
from klrl.studies.report import Table, write_json
from klrl.studies.statistics import Estimate, median_estimate
from problems import GROUPS

RESAMPLES = 2000
COLUMNS = ["Problem", "Steps", "Median return", "Worst", "Normalised", "Greatest fall", "CPU s"]
CHOOSERS = {None: default_agent, "model-free": model_free_agent}


class Timed(gymnasium.Wrapper):
    """Adds up the CPU time of the environment's own steps, and cuts the episode at the budget."""

    def __init__(self, env, budget=None):
        super().__init__(env)
        self.seconds, self.steps, self.budget = 0.0, 0, budget

    def step(self, action):
        start = time.thread_time()
        *result, truncated, info = self.env.step(action)
        self.seconds += time.thread_time() - start
        self.steps += 1
        return *result, truncated or self.steps == self.budget, info


def agent_class(name, env):
    return CHOOSERS[name](env) if name in CHOOSERS else pkgutil.resolve_name(name)


def train(problem, agent_name, options, seed, checks):
    """The policy's return at `checks` even marks, on starts that training never sees.

    All but the last take a fifth of the episodes. The seconds leave out the environment's steps.
    """
    env, test_env = problem.make(), problem.make()
    kind = agent_class(agent_name, env)
    # The core would not run a native one under a wrapper, which only GPDyna can afford.
    if kind is klrl.GPDyna or not isinstance(env.unwrapped, NativeEnv):
        env = Timed(env, problem.steps)
    given = {"kernel": problem.kernel} if problem.kernel else {}
    if problem.reward and kind is klrl.GPDyna:
        given["reward"] = pkgutil.resolve_name(problem.reward)
    agent, curve, seconds = kind(env, rng=seed, **given | options), [], 0.0
    for mark in np.linspace(0, problem.steps, checks + 1, dtype=int)[1:]:
        start = time.process_time()
        agent.learn(max(int(mark) - agent.num_timesteps, 0))
        seconds += time.process_time() - start
        episodes = problem.episodes if mark == problem.steps else -(-problem.episodes // 5)
        curve.append(klrl.evaluate(agent, test_env, episodes, rng=seed).mean)
    seconds -= env.seconds if isinstance(env, Timed) else 0
    return {"curve": curve, "steps": agent.num_timesteps, "seconds": seconds}


def random_return(problem):
    env = problem.make()
    env.action_space.seed(0)
    return klrl.evaluate(lambda _: env.action_space.sample(), env, 10, rng=0).mean


def cached(folder, function, *arguments):
    """function(*arguments), from `folder` if it has been run before."""
    key = hashlib.sha256(repr((function.__name__, arguments)).encode()).hexdigest()[:24]
    if not (path := folder / f"{key}.json").exists():
        write_json(path, function(*arguments))
    return json.loads(path.read_bytes())


def run_suite(problems, agent_name, options, seeds, *, folder, checks=1, jobs=1):
    """For each problem, its runs, each with its normalised `scores` at the checks."""
    runs = Parallel(jobs, batch_size=1)(
        delayed(cached)(folder, train, problem, agent_name, options, seed, checks)
        for seed in seeds
        for problem in problems
    )
    results = {problem: runs[i :: len(problems)] for i, problem in enumerate(problems)}
    for problem, own in results.items():
        zero = problem.failed or cached(folder, random_return, replace(problem, steps=0))
        for run in own:
            run["scores"] = (np.array(run["curve"]) - zero) / (problem.solved - zero)
    return results


def final_scores(results):
    """Problems × seeds."""
    return np.array([[run["scores"][-1] for run in runs] for runs in results.values()])


def interquartile_mean(scores):
    ordered = np.sort(scores, axis=None)
    return float(ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4].mean())


def over_seeds(statistic, *tables):
    """With a 95% bootstrap interval, which draws each problem's seeds anew."""
    problems, seeds = tables[0].shape
    draws = np.random.default_rng(0).integers(seeds, size=(RESAMPLES, problems, seeds))
    values = [statistic(*(np.take_along_axis(t, draw, 1) for t in tables)) for draw in draws]
    return Estimate(statistic(*tables), *np.quantile(values, [0.025, 0.975]).tolist())


def row(problem, runs):
    returns, scores = [run["curve"][-1] for run in runs], np.array([run["scores"] for run in runs])
    return [
        problem.name,
        f"{np.median([run['steps'] for run in runs]):,.0f}",
        f"{median_estimate(returns):.4g}",
        f"{min(returns):.4g}",
        f"{np.median(scores[:, -1]):.2f}",
        f"{(np.maximum.accumulate(scores, axis=1) - scores).max():.2f}"
        if scores.shape[1] > 1
        else "-",
        f"{np.median([run['seconds'] for run in runs]):.2f}",
    ]


def named_problems(names):
    """Groups, or every row of an environment."""
    everything = [problem for group in GROUPS.values() for problem in group]
    problems = []
    for name in names:
        if not (found := GROUPS.get(name) or [p for p in everything if p.env_id.endswith(name)]):
            raise SystemExit(f"{name} is not a problem of the suite, or one of {', '.join(GROUPS)}")
        problems += found
    return problems


def argument_parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("problems", nargs="+", metavar="GROUP|ID")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results/suite"))
    parser.add_argument("--json", action="store_true", help="print every run")
    return parser


def main():
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--agent", metavar="MODULE:CLASS", help="or model-free; by default, klrl train's"
    )
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="an agent's option")
    parser.add_argument("--steps", type=int, help="in place of each problem's own")
    parser.add_argument("--checks", type=int, default=1, help="of the policy, evenly spaced")
    arguments = parser.parse_args()

    problems = [
        replace(p, steps=arguments.steps or p.steps) for p in named_problems(arguments.problems)
    ]
    options = parse_values(split_pairs(arguments.set, "--set"), {})
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    results = run_suite(
        problems,
        arguments.agent,
        options,
        seeds,
        folder=arguments.out,
        checks=arguments.checks,
        jobs=arguments.jobs,
    )
    overall = over_seeds(interquartile_mean, final_scores(results))
    notes = [
        f"Interquartile mean of the normalised scores: {overall:.3f}",
        "Brackets hold 95% bootstrap intervals. A fall is from a run's best earlier check.",
    ]
    table = Table(
        f"Seeds {seeds[0]} to {seeds[-1]}", COLUMNS, [*map(row, results, results.values())], notes
    )
    runs = [{"problem": p.name, "runs": each} for p, each in results.items()]
    show(Output([table], {"interquartile_mean": overall, "rows": runs}), as_json=arguments.json)


if __name__ == "__main__":
    main()
