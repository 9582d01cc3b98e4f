"""GPDyna on plants that it must treat gently, beside their PI controllers.

python bench/learning/real_plants.py tank reactor --seeds 10 --jobs 2
python bench/learning/real_plants.py dc-motor pmsm --seeds 3      # needs gym-electric-motor
python bench/learning/real_plants.py latency

Each plant is learned in two ways: from nothing, and from a log of a PI with no dither plus steps
beside that PI. The agent sees only raw observations, and the script owns the loop.
"""

import argparse
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
from joblib import Parallel, delayed

import klrl
from klrl.cli.output import Output, show
from klrl.studies.report import Table
from klrl.studies.statistics import median_estimate
from plants import PI, Reactor, Tank

LOGGED_STEPS, GENTLE_STEPS, FRESH_STEPS, JUDGED_EPISODES = 4000, 2000, 4000, 40


class Plant(NamedTuple):
    make: Callable
    controller: Callable


def _motor(name):
    import motors

    return motors.PLANTS[name]


PLANTS = {
    "tank": lambda: Plant(
        partial(gymnasium.make, "plants:Tank-v0"), partial(PI, 6, 0.15, 8, Tank.action_space)
    ),
    "reactor": lambda: Plant(
        partial(gymnasium.make, "plants:CSTR-v0"),
        partial(PI, 7, 0.3, 300, Reactor.action_space, 1, 2),
    ),
    "dc-motor": lambda: Plant(*_motor("dc-motor")),
    "pmsm": lambda: Plant(*_motor("pmsm")),
}


def log_of(controller, env, steps, seed):
    """Columns for `add_transitions`. The episodes' seeds count up from `seed` + 1."""
    rows, has_ended = [], True
    while len(rows) < steps:
        if has_ended:
            observation, _ = env.reset(seed=(seed := seed + 1))
            controller.reset()
        action = controller(observation)
        reached, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, reached, terminated, truncated))
        observation, has_ended = reached, terminated or truncated
    return [np.array(column) for column in zip(*rows, strict=True)]


def operate(agent, env, steps, seed):
    """The sum of the rewards, and the number of terminations, on the same episodes as `log_of`."""
    total, trips, has_ended = 0.0, 0, True
    for _ in range(steps):
        if has_ended:
            observation, _ = env.reset(seed=(seed := seed + 1))
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        agent.observe(reward, observation, terminated, truncated)
        agent.improve()
        total, trips, has_ended = total + reward, trips + terminated, terminated or truncated
    return total, trips


class Predicting:
    """A controller with `predict`, so that `evaluate` resets it."""

    def __init__(self, controller):
        self.controller = controller

    def predict(self, observation, episode_start):
        if episode_start.all():
            self.controller.reset()
        return self.controller(observation), None


def run(name, seed):
    plant = PLANTS[name]()
    env, first = plant.make(), 10_000 * (seed + 1)
    spaces = env.observation_space, env.action_space

    def score(policy):
        return klrl.evaluate(policy, plant.make(), JUDGED_EPISODES, rng=seed).mean

    fresh = klrl.GPDyna.from_spaces(*spaces, rng=seed)
    _, fresh_trips = operate(fresh, env, FRESH_STEPS, first)

    agent = klrl.GPDyna.from_spaces(*spaces, baseline=plant.controller(), rng=seed)
    agent.add_transitions(*log_of(plant.controller(), env, LOGGED_STEPS, first)).improve()
    from_log = score(agent)
    paid, trips = operate(agent, env, GENTLE_STEPS, first + 5000)
    _, _, rewards, _, tripped, _ = log_of(plant.controller(), env, GENTLE_STEPS, first + 5000)
    return {
        "PI": score(Predicting(plant.controller())),
        "nothing": score(fresh),
        "trips from nothing": fresh_trips,
        "log": from_log,
        "log and steps": score(agent),
        "paid": paid,
        "PI paid": rewards.sum(),
        "trips": trips,
        "PI trips": int(tripped.sum()),
    }


def column(runs):
    each = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    ratios, overall = each["paid"] / each["PI paid"], each["paid"].sum() / each["PI paid"].sum()
    worst = max((each[name] / each["PI"]).max() for name in ("log", "log and steps"))
    return {
        "The PI": f"{median_estimate(each['PI']):.3g}",
        f"From nothing, {FRESH_STEPS:,} steps": f"{median_estimate(each['nothing']):.3g}",
        "From the log alone": f"{median_estimate(each['log']):.3g}",
        f"With {GENTLE_STEPS:,} steps more": f"{median_estimate(each['log and steps']):.3g}",
        "The worst seed's cost, over its PI's": f"{worst:.2f}",
        "Cost of those steps, over the PI's: all seeds": f"{overall:.2f}",
        "The same: median and worst seed": f"{np.median(ratios):.2f}, {ratios.max():.2f}",
        "Trips a seed: from nothing, beside the PI, of the PI": ", ".join(
            f"{each[name].mean():.3g}" for name in ("trips from nothing", "trips", "PI trips")
        ),
    }


def latency():
    """Of `act` plus `observe`, at 500 Hz, while another thread keeps calling `improve`."""
    env, seconds, done = gymnasium.make("plants:Tank-v0"), [], threading.Event()
    agent = klrl.GPDyna(env, rng=0).learn(1000)

    def keep_improving():
        while not done.wait(0.01):
            agent.improve()

    (thread := threading.Thread(target=keep_improving)).start()
    observation, _ = env.reset(seed=0)
    for _ in range(5000):
        start = time.perf_counter()
        action = agent.act(observation)
        acted = time.perf_counter() - start
        observation, reward, *_ = env.step(action)
        start = time.perf_counter()
        agent.observe(reward, observation)
        seconds.append(acted + time.perf_counter() - start)
        time.sleep(0.002)
    done.set()
    thread.join()
    quantiles = 1e3 * np.quantile(seconds, [0.5, 0.99, 1])
    print(
        "act + observe, ms: median {:.3f}, 99th percentile {:.3f}, most {:.2f}".format(*quantiles)
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("plants", nargs="+", choices=[*PLANTS, "latency"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--json", action="store_true", help="print every run")
    arguments = parser.parse_args()
    if "latency" in arguments.plants:
        latency()
    if not (names := [name for name in arguments.plants if name in PLANTS]):
        return
    results = {
        name: Parallel(arguments.jobs)(delayed(run)(name, seed) for seed in range(arguments.seeds))
        for name in names
    }
    columns = [column(runs) for runs in results.values()]
    rows = [[label, *(each[label] for each in columns)] for label in columns[0]]
    notes = ["Returns are medians over seeds, with 95% intervals."]
    table = Table(f"Seeds 0 to {arguments.seeds - 1}", ["", *names], rows, notes)
    show(Output([table], results), as_json=arguments.json)


if __name__ == "__main__":
    main()
