"""How well the model-free agents learn Gymnasium's problems, over seeds.

python bench/learning/control.py                       # the five reference problems
python bench/learning/control.py --harder              # three that need Box2D and MuJoCo
python bench/learning/control.py Taxi-v4=30000 --rkrl  # any ids, each with its steps
"""

import argparse
import time

import gymnasium
from joblib import Parallel, delayed

import klrl
from klrl.cli.defaults import model_free_agent
from klrl.cli.output import Output, show
from klrl.studies.report import Table
from klrl.studies.statistics import median_estimate

REFERENCE = {
    "CartPole-v1": 10_000,
    "MountainCar-v0": 10_000,
    "Acrobot-v1": 10_000,
    "Pendulum-v1": 20_000,
    "MountainCarContinuous-v0": 30_000,
}
HARDER = {"LunarLander-v3": 50_000, "InvertedPendulum-v5": 30_000, "Reacher-v5": 50_000}
OTHER_STEPS = 10_000
COLUMNS = ["Environment", "Agent", "Steps", "Median return", "Worst", "Past threshold", "CPU s"]


def run(env_id, steps, seed, arguments):
    env = gymnasium.make(env_id)
    if arguments.rkrl:
        agent = klrl.RKRL(env, agent=klrl.GPFittedQ, rng=seed)
    else:
        agent = model_free_agent(env)(env, rng=seed)
    start = time.process_time()
    agent.learn(steps)
    seconds = time.process_time() - start
    return {
        "agent": type(agent).__name__,
        "return": klrl.evaluate(agent, env, arguments.episodes, rng=seed).mean,
        "steps": agent.num_timesteps,
        "seconds": seconds,
        "threshold": env.spec.reward_threshold,
    }


def summary(env_id, runs):
    returns, threshold = [each["return"] for each in runs], runs[0]["threshold"]
    past = "-"
    if threshold is not None:
        past = f"{sum(value >= threshold for value in returns)}/{len(runs)} (≥ {threshold:g})"
    return [
        env_id,
        runs[0]["agent"],
        f"{median_estimate([each['steps'] for each in runs]).value:,.0f}",
        f"{median_estimate(returns):.4g}",
        f"{min(returns):.4g}",
        past,
        f"{median_estimate([each['seconds'] for each in runs]).value:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("envs", nargs="*", metavar="ID[=STEPS]")
    parser.add_argument("--harder", action="store_true", help="needs gymnasium[box2d,mujoco]")
    parser.add_argument("--rkrl", action="store_true", help="RKRL over GPFittedQ as the agent")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=100, help="to score each final policy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--json", action="store_true", help="print every run")
    arguments = parser.parse_args()

    results = {}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name in arguments.envs or (HARDER if arguments.harder else REFERENCE):
        env_id, _, given = name.partition("=")
        steps = int(given or (REFERENCE | HARDER).get(env_id, OTHER_STEPS))
        results[name] = Parallel(arguments.jobs)(
            delayed(run)(env_id, steps, seed, arguments) for seed in seeds
        )
    table = Table(
        f"The final policy over {arguments.episodes} episodes, seeds {seeds[0]} to {seeds[-1]}",
        COLUMNS,
        [summary(name.partition("=")[0], runs) for name, runs in results.items()],
        ["Brackets hold a 95% bootstrap interval. Steps and seconds are medians, for training."],
    )
    show(Output([table], results), as_json=arguments.json)


if __name__ == "__main__":
    main()
