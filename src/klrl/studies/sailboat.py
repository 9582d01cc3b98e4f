"""`klrl reproduce sailboat`."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from klrl.agents.sarsa.agent import GPSARSA
from klrl.envs.adapter import Env
from klrl.studies.kernel_selection import Experiment, compare
from klrl.studies.report import Report, new_figure
from klrl.studies.runs import Run
from klrl.studies.selection_figures import learning_curves, parameter_paths

FULL = Experiment(
    name="sailboat",
    title="Sailboat Steering",
    env_id="klrl/Sailboat-v0",
    steps=1_000_000,
    seeds=5,
    episodes=100,
    agent_options={"gamma": 0.96, "epsilon": 0.03, "noise": 1.0, "max_size": 100},
)
QUICK = replace(
    FULL,
    steps=15_000,
    seeds=2,
    episodes=5,
    agent_options=FULL.agent_options | {"max_size": 40},
    env_options={"max_episode_steps": 200},
)
_FACTOR_NAMES = ["heading", "turn rate", "speed", "rudder", "thrust"]


def reproduce(run: Run) -> Report:
    experiment = QUICK if run.quick else FULL
    comparison = compare(experiment, run)
    notes = ["The quick run's episodes have 200 steps, not 1,000."] * run.quick
    return Report(
        [comparison.table(*notes)],
        comparison.data(),
        {
            "learning_curves": learning_curves(comparison),
            "kernel_parameters": parameter_paths(comparison, _FACTOR_NAMES),
            "track": _track(comparison.typical.champion, experiment.make_env()),
        },
    )


def _track(champion: GPSARSA, env: Env, steps: int = 150) -> Figure:
    figure, (water, compass) = new_figure(1, 2)
    for seed in range(6):
        states = [env.reset(seed=seed)[0]]
        for _ in range(steps):
            states.append(env.step(champion.predict(states[-1], deterministic=True)[0])[0])
        heading, _, speed = np.array(states).T
        water.plot(np.cumsum(speed * np.sin(heading)), np.cumsum(speed * np.cos(heading)))
        compass.plot(np.degrees(heading), ".", markersize=2)
    water.set(
        title="The median champion, from six starts", xlabel="Across the wind", ylabel="Upwind"
    )
    water.set_aspect("equal", adjustable="datalim")
    compass.axhspan(-30, 30, color="0.9", zorder=0)
    compass.text(steps, 0, "no drive", ha="right", va="center")
    compass.set(xlabel="Step", ylabel="Heading to the wind (degrees)", yticks=range(-180, 181, 60))
    return figure
