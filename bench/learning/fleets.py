"""A library of models on further families, as `klrl reproduce transfer` measures it.

python bench/learning/fleets.py cartpole reacher hopper --jobs 2
python bench/learning/fleets.py sign --earlier 100 --steps 200 --libraries 1

The three robots need `dm_control` and `gymnasium[mujoco]`. Each library is kept in --out as it
finishes, so the same command goes on where it stopped. Empty that after changing code.
"""

import argparse
import time
from dataclasses import astuple, fields, replace
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import numpy as np

from klrl import LifelongPG
from klrl.cli.output import Output, show
from klrl.envs.families import FAMILIES, TaskFamily
from klrl.studies.model_tables import model_tables
from klrl.studies.report import Table
from klrl.studies.runs import Run
from klrl.studies.transfer import Size, merged, one_library, seeds_of
from problems import ControlSuiteTask

# The parts of each model that lie along its limbs, as (path, attribute).
LIMBS = {
    "cartpole": [("default/default/geom", "fromto")],
    "reacher": [
        (".//geom[@name='arm']", "fromto"),
        (".//geom[@name='hand']", "fromto"),
        (".//body[@name='hand']", "pos"),
        (".//body[@name='finger']", "pos"),
    ],
}


def resized(env_id, params):
    """A Control Suite task with its limbs' `length` and its motors' `gear` multiplied."""
    domain, task = env_id.split("-")
    env = ControlSuiteTask(domain, task)
    from dm_control.suite import common

    model = ElementTree.fromstring(common.read_model(f"{domain}.xml"))
    parts = [(*part, params["length"]) for part in LIMBS[domain]]
    for path, attribute, factor in [*parts, (".//motor[@gear]", "gear", params["gear"])]:
        values = model.find(path).get(attribute).split()
        model.find(path).set(attribute, " ".join(str(factor * float(each)) for each in values))
    env.simulator.physics.reload_from_xml_string(ElementTree.tostring(model), common.ASSETS)
    return env


def under_gravity(env_id, params):
    env = gymnasium.make(env_id)
    env.unwrapped.model.opt.gravity[2] *= params["gravity"]
    return env


FLEETS = {
    "cartpole": TaskFamily(
        "cartpole-swingup", {"length": (0.6, 1.4), "gear": (0.7, 1.5)}, maker=resized
    ),
    "reacher": TaskFamily(
        "reacher-easy", {"length": (0.85, 1.3), "gear": (0.7, 1.5)}, maker=resized
    ),
    # The range is that of LPG-FTW's experiments (Mendez, Wang and Eaton, 2020).
    "hopper": TaskFamily("Hopper-v5", {"gravity": (0.5, 1.5)}, maker=under_gravity),
}
_ROBOT = Size(steps=1000, new=3, new_steps=1000, scratch_steps=3000, further=4, episodes=5)
SIZES = {"cartpole": replace(_ROBOT, episodes=2), "reacher": _ROBOT, "hopper": _ROBOT}


def durations(family, learner, steps=200):
    """A new task's mean `act` and `observe` in ms, and its `add` in s."""
    learner = LifelongPG.from_library(learner.library, rng=0)
    env, agent, seconds = family.make(family.draw(0)), learner.make_agent(), []
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        start = time.perf_counter()
        action = agent.act(observation)
        acting = time.perf_counter() - start
        observation, reward, terminated, truncated, _ = env.step(action)
        start = time.perf_counter()
        agent.observe(reward, observation, terminated, truncated)
        seconds.append((acting, time.perf_counter() - start))
        agent.improve()
        if terminated or truncated:
            observation, _ = env.reset()
    start = time.perf_counter()
    learner.add(agent, "new")
    return [f"{each:.2f}" for each in [*1e3 * np.mean(seconds, 0), time.perf_counter() - start]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+", choices=[*FLEETS, *FAMILIES])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results/fleets"))
    for field in fields(Size):
        parser.add_argument(f"--{field.name.replace('_', '-')}", type=int)
    arguments = vars(parser.parse_args())
    names, seed, jobs, out = map(arguments.pop, ["families", "seed", "jobs", "out"])
    changes = {name: value for name, value in arguments.items() if value is not None}
    run, results, times = Run(seed, n_jobs=jobs, checkpoints=out), {}, []
    for name in names:
        family, size = (FLEETS | FAMILIES)[name], replace(SIZES.get(name, Size()), **changes)
        stage = "-".join(map(str, [name, seed, *astuple(size)[1:]]))
        libraries = [(family, each, size) for each in seeds_of(run, name, size)]
        outcomes, learners = zip(*run.map(stage, one_library, libraries), strict=True)
        results[name] = merged(outcomes)
        times.append([name, *durations(family, learners[0])])
    columns = ["Family", "act, ms", "observe, ms", "add, s"]
    tables = [*model_tables(results), Table("Time on a new task", columns, times, [])]
    show(Output(tables, results), as_json=False)


if __name__ == "__main__":
    main()
