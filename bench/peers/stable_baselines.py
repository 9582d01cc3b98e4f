"""Steps and seconds to the same return: klrl's defaults beside Stable-Baselines3.

pip install torch stable-baselines3
python bench/peers/stable_baselines.py                       # everything; takes hours
python bench/peers/stable_baselines.py --envs Pendulum-v1 --algorithms klrl SAC --seeds 1

Every learner gets one thread and Gymnasium's own environment. Its deterministic policy is scored
on the same episodes at steps that grow by a quarter, until it reaches the target or its budget
ends. Scoring is not timed.
"""

import argparse
import math
import sys

import gymnasium
import stable_baselines3
import torch
from racing import TARGETS, Race, median
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from zoo_settings import ZOO

import klrl
from klrl.cli.defaults import model_free_agent
from klrl.cli.output import Output, show
from klrl.studies.report import Table

OURS = "klrl"
OUR_BUDGET = 50_000
COLUMNS = ["Environment", "Target", "Learner", "Reached", "Steps", "Seconds", "Times klrl's"]


def next_check(steps):
    return max(1000, 1.25 * steps)


class Peer(BaseCallback):
    """Reports to the race, and acts on raw observations even if the model saw normalised ones."""

    def __init__(self, race):
        super().__init__()
        self.race = race

    def predict(self, observation, deterministic):
        if normaliser := self.model.get_vec_normalize_env():
            observation = normaliser.normalize_obs(observation)
        return self.model.predict(observation, deterministic=deterministic)

    def _on_step(self):
        return self.race.goes_on(self, self.num_timesteps)


def run_ours(env_id, seed, arguments):
    env = gymnasium.make(env_id)
    agent = model_free_agent(env)(env, rng=seed)
    return Race(env_id, arguments.episodes, next_check).run(
        agent, min(OUR_BUDGET, arguments.max_steps)
    )


def run_peer(algorithm, env_id, seed, arguments):
    settings = dict(ZOO[algorithm][env_id])
    budget = min(settings.pop("n_timesteps"), arguments.max_steps)
    env = make_vec_env(env_id, settings.pop("n_envs", 1), seed=seed)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings["gamma"])
    model = getattr(stable_baselines3, algorithm)(
        "MlpPolicy", env, seed=seed, device="cpu", **settings
    )
    peer = Peer(Race(env_id, arguments.episodes, next_check))
    model.learn(budget, peer)
    return peer.race.finish(peer, model.num_timesteps)


def summary(env_id, learner, by_learner):
    runs = by_learner[learner]
    (steps, reached), (seconds, _) = median(runs, "steps"), median(runs, "seconds")
    our_seconds, we_reached = median(by_learner[OURS], "seconds") if OURS in by_learner else (0, 0)
    bound = "" if reached else "> "
    return [
        env_id,
        str(TARGETS[env_id]),
        learner,
        f"{sum(run['reached'] for run in runs)}/{len(runs)}",
        f"{bound}{steps:,.0f}",
        f"{bound}{seconds:.2f}",
        f"{bound}{seconds / our_seconds:.0f}" if we_reached and learner != OURS else "-",
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--envs", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--algorithms", nargs="+", choices=[OURS, *ZOO], default=[OURS, *ZOO])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=20, help="to score a policy")
    parser.add_argument("--max-steps", type=int, default=math.inf, help="shortens every budget")
    parser.add_argument("--json", action="store_true", help="print every run")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    klrl.set_num_threads(1)

    results = {env_id: {} for env_id in arguments.envs}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for env_id, by_learner in results.items():
        for learner in arguments.algorithms:
            for seed in seeds if learner == OURS or env_id in ZOO[learner] else ():
                if learner == OURS:
                    run = run_ours(env_id, seed, arguments)
                else:
                    run = run_peer(learner, env_id, seed, arguments)
                by_learner.setdefault(learner, []).append(run)
                print(env_id, learner, seed, run, file=sys.stderr)
    table = Table(
        f"Training until the mean of {arguments.episodes} episodes first reaches the target",
        COLUMNS,
        [summary(env_id, learner, runs) for env_id, runs in results.items() for learner in runs],
        ["Medians over seeds. > marks a run that had not reached the target when it ended."],
    )
    show(Output([table], results), as_json=arguments.json)


if __name__ == "__main__":
    main()
