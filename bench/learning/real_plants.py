"""GPDyna or GPMPC on plants that it must treat gently, beside their PI controllers.

python bench/learning/real_plants.py process tank reactor --seeds 5 --jobs 2
python bench/learning/real_plants.py dc-motor pmsm      # needs gym-electric-motor
python bench/learning/real_plants.py tracking surge-tank tank reactor --agent GPMPC
python bench/learning/real_plants.py random --agent GPMPC --seeds 1
python bench/learning/real_plants.py latency

The agent gets a log of its baseline with no dither, and then runs the plant. It sees only raw
observations, and the script owns the loop. `process` stands for all twelve process plants, whose
baseline is the tuned PI at half its gains, and `tracking` for the ten that follow setpoints.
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
import process_controls
import process_plants
from klrl.cli.output import Output, show
from klrl.studies.report import Table
from plants import PI, Reactor, Tank
from random_plants import RandomPlant

LOGGED_STEPS, JUDGED_EPISODES = 4000, 40
RANDOM_PLANTS = 20
MOTORS = "dc-motor", "pmsm"
NAMES = [*process_plants.PLANTS, "surge-tank-tuned", "tank", "worn-pump", "reactor", *MOTORS]
# The best kp and ki of a grid, on episodes that are not judged.
TANK_GAINS, WORN_PUMP_GAINS, REACTOR_GAINS = (20, 1.6), (18, 1.2), (11, 2.0)
# The tank and the reactor charge |error| and nothing for moves. GPMPC is told a squared error, in
# halves of the setpoints' range, and this cost of moves.
LIGHT_MOVES = 0.1


class Plant(NamedTuple):
    make: Callable
    baseline: Callable
    tuned: Callable  # the best PI that is known
    objective: klrl.Tracking | None = None  # what GPMPC is told


class PumpWear(gymnasium.Wrapper):
    """A charge for changing the flow."""

    def reset(self, **options):
        self.last_flow = None
        return self.env.reset(**options)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if self.last_flow is not None:
            reward -= 0.01 * abs(action[0] - self.last_flow)
        self.last_flow = action[0]
        return observation, reward, *rest


def plant_named(name):
    tank = partial(gymnasium.make, "plants:Tank-v0")
    slow_pi = partial(PI, 6, 0.15, 8, Tank.action_space)
    if name == "tank":
        tuned = partial(PI, *TANK_GAINS, 8, Tank.action_space)
        return Plant(tank, slow_pi, tuned, klrl.Tracking(0, 1, scales=0.5, move_cost=LIGHT_MOVES))
    if name == "worn-pump":
        tuned = partial(PI, *WORN_PUMP_GAINS, 8, Tank.action_space)
        return Plant(lambda: PumpWear(tank()), slow_pi, tuned)
    if name == "reactor":
        pi = partial(PI, bias=300, space=Reactor.action_space, measured=1, setpoint=2)
        make = partial(gymnasium.make, "plants:CSTR-v0")
        objective = klrl.Tracking(1, 2, scales=10, move_cost=LIGHT_MOVES)
        return Plant(make, partial(pi, 7, 0.3), partial(pi, *REACTOR_GAINS), objective)
    if name in MOTORS:
        import motors

        make, pi = motors.PLANTS[name]
        return Plant(make, pi, pi)
    if name.startswith("random-"):
        make = partial(RandomPlant, int(name.removeprefix("random-")))
        kp, ki, pairs = process_controls.search_pi(make())
        pi = partial(process_controls.MultiloopPI, make(), pairs=pairs)
        objective = process_controls.objective_of(make())
        return Plant(make, partial(pi, kp / 2, ki / 2), partial(pi, kp, ki), objective)
    process, pi = name.removesuffix("-tuned"), process_controls.pi
    tuned = partial(pi, process)
    baseline = tuned if name.endswith("-tuned") else partial(pi, process, 0.5)
    make = partial(process_plants.make, process)
    return Plant(make, baseline, tuned, process_controls.objective_of(make()))


def log_of(controller, env, steps, seed):
    """Columns for `add_transitions`. The episodes' seeds count up from `seed` + 1."""
    rows, has_ended = [], True
    while len(rows) < steps:
        if has_ended:
            observation, _ = env.reset(seed=(seed := seed + 1))
            getattr(controller, "reset", lambda: None)()
        action = controller(observation)
        reached, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, reached, terminated, truncated))
        observation, has_ended = reached, terminated or truncated
    return [np.array(column) for column in zip(*rows, strict=True)]


def operate(agent, env, steps, seed, after_step=lambda: None):
    """The sum of the rewards, and the number of terminations, on the same episodes as `log_of`."""
    total, trips, has_ended = 0.0, 0, True
    for _ in range(steps):
        if has_ended:
            observation, _ = env.reset(seed=(seed := seed + 1))
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        agent.observe(reward, observation, terminated, truncated)
        agent.improve()
        after_step()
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


def run(name, seed, steps, agent_name="GPDyna"):
    """Costs are minus the returns. Each policy is judged at the moment when it is handed out."""
    plant = plant_named(name)
    env, first, handed_out = plant.make(), 10_000 * (seed + 1), {}

    def cost(policy):
        return -klrl.evaluate(policy, plant.make(), JUDGED_EPISODES, rng=seed).mean

    def judge():
        if not agent.defers and agent.supervisor.incumbent.trial not in handed_out:
            policy = agent.supervisor.incumbent
            handed_out[policy.trial] = {
                "step": agent.num_timesteps,
                "cost": cost(agent.policy),
                "is_retuned": policy.policy.memory is agent.supervisor.clone.memory,
            }

    spaces = env.observation_space, env.action_space
    told = {"objective": plant.objective} if agent_name == "GPMPC" else {}
    agent = getattr(klrl, agent_name).from_spaces(
        *spaces, baseline=plant.baseline(), rng=seed, **told
    )
    agent.add_transitions(*log_of(plant.baseline(), env, LOGGED_STEPS, first)).improve()
    paid, trips = operate(agent, env, steps, first + 5000, judge)
    _, _, rewards, _, tripped, _ = log_of(plant.baseline(), env, steps, first + 5000)
    baseline, policies = cost(Predicting(plant.baseline())), [*handed_out.values()]
    return {
        "baseline": baseline,
        "tuned": cost(Predicting(plant.tuned())),
        "klrl": baseline if agent.defers else policies[-1]["cost"],
        "handed out": policies,
        "live ratio": paid / rewards.sum(),
        "trips": trips,
        "baseline's trips": int(tripped.sum()),
    }


COLUMNS = [
    "Plant",
    "Baseline",
    "Tuned PI",
    "klrl",
    "Took over",
    "Near tuned",
    "Worst policy",
    "Live",
    "Trips",
]


def row(name, runs):
    def each(key):
        return np.array([run[key] for run in runs])

    ratios = [policy["cost"] / run["baseline"] for run in runs for policy in run["handed out"]]
    takeovers = sum(bool(run["handed out"]) for run in runs)
    return [
        name,
        *(f"{np.median(each(key)):.3g}" for key in ("baseline", "tuned")),
        f"{np.median(each('klrl')):.3g} [{each('klrl').min():.3g}, {each('klrl').max():.3g}]",
        f"{takeovers} of {len(runs)}",
        f"{(each('klrl') <= 1.05 * each('tuned')).sum()} of {len(runs)}",
        f"{max(ratios):.2f}" if ratios else "",
        f"{np.median(each('live ratio')):.2f}, {each('live ratio').max():.2f}",
        "{}, {}".format(each("trips").sum(), each("baseline's trips").sum()),
    ]


def latency():
    """Of `act` plus `observe` beside a PI, at 500 Hz, while another thread calls `improve`."""
    plant, seconds, done = plant_named("tank"), [], threading.Event()
    env = plant.make()
    agent = klrl.GPDyna(env, baseline=plant.baseline(), rng=0)
    agent.add_transitions(*log_of(plant.baseline(), env, LOGGED_STEPS, 0)).improve()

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
    parser.add_argument(
        "plants", nargs="+", choices=[*NAMES, "process", "tracking", "random", "latency"]
    )
    parser.add_argument("--agent", choices=["GPDyna", "GPMPC"], default="GPDyna")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=3000, help="live ones")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--json", action="store_true", help="print every run")
    arguments = parser.parse_args()
    if "latency" in arguments.plants:
        latency()
    names = [*process_plants.PLANTS] * ("process" in arguments.plants)
    names += process_plants.TRACKING * ("tracking" in arguments.plants)
    names += [f"random-{number}" for number in range(RANDOM_PLANTS)] * (
        "random" in arguments.plants
    )
    if not (names := names + [name for name in arguments.plants if name in NAMES]):
        return
    job, seeds = delayed(run), range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    results = {
        name: Parallel(arguments.jobs)(
            job(name, seed, arguments.steps, arguments.agent) for seed in seeds
        )
        for name in names
    }
    notes = [
        "Costs are medians over seeds; klrl's, of the controller in charge at the end, has their "
        "range. Near tuned: runs in which that cost is at most 1.05 times the tuned PI's. "
        "Worst policy: of all that were handed out, over the baseline's cost. Live: the "
        "live steps' cost over the baseline's, as the median and the worst seed. Trips: in all "
        "live steps, and the baseline's in the same episodes."
    ]
    rows = [row(name, runs) for name, runs in results.items()]
    table = Table(f"Seeds {seeds[0]} to {seeds[-1]}", COLUMNS, rows, notes)
    show(Output([table], results), as_json=arguments.json)


if __name__ == "__main__":
    main()
