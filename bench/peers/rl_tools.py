"""Steps and seconds to the same return on the pendulum: klrl's defaults beside RLtools' SAC.

pip install rltools                  # and Debian's libopenblas-dev
python bench/peers/rl_tools.py

RLtools compiles its C++ loop for this CPU, which is not timed. Every learner gets one thread and
Gymnasium's own environment. Its deterministic policy is scored on the same episodes after each
episode of training, until it reaches the target. Scoring is not timed.
"""

import argparse
import os
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from racing import TARGETS, Race, Result, median

import klrl
from klrl.cli.output import Output, show
from klrl.studies.report import Table

ENV_ID, EPISODE_STEPS, MAX_TORQUE = "Pendulum-v1", 200, 2
BUDGET = 20_000
PEER = "RLtools SAC"


def next_check(steps: int) -> int:
    return steps + EPISODE_STEPS


def rescaled_env(seed: int) -> gymnasium.Env[Any, Any]:
    env = gymnasium.wrappers.RescaleAction(gymnasium.make(ENV_ID), np.float32(-1), np.float32(1))
    env.reset(seed=seed)
    return env


def run_ours(kind: Any, seed: int, episodes: int) -> Result:
    agent = kind(gymnasium.make(ENV_ID), rng=seed)
    return Race(ENV_ID, episodes, next_check).run(agent, BUDGET)


def run_peer(module: Any, seed: int, episodes: int) -> Result:
    module.set_environment_factory(partial(rescaled_env, seed))
    state = module.State(seed)

    def policy(observation: Any) -> Any:
        return MAX_TORQUE * state.action(observation)

    race, steps = Race(ENV_ID, episodes, next_check), 0
    while steps < BUDGET and race.goes_on(policy, steps):
        state.step()
        steps += 1
    return race.finish(policy, steps)


def spread(runs: list[Result], entry: str, form: str) -> str:
    (middle, reached), values = median(runs, entry), [run[entry] for run in runs]
    return (
        f"{'' if reached else '> '}{middle:{form}} ({min(values):{form}} to {max(values):{form}})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=20, help="to score a policy")
    parser.add_argument("--json", action="store_true", help="print every run")
    arguments = parser.parse_args()
    klrl.set_num_threads(1)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read when RLtools loads it
    import rltools

    with redirect_stdout(sys.stderr):
        module = rltools.SAC(
            partial(rescaled_env, 0),
            enable_evaluation=False,
            force_blas=True,  # without it a step takes over ten times as long
            interface_name="klrl_race",
            STEP_LIMIT=BUDGET,
        )
    learners = {
        "GPDyna": partial(run_ours, klrl.GPDyna),
        "KernelPG": partial(run_ours, klrl.KernelPG),
        PEER: partial(run_peer, module),
    }
    results: dict[str, list[Result]] = {name: [] for name in learners}
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for name, run in learners.items():
            results[name].append(run(seed, arguments.episodes))
            print(name, seed, results[name][-1], file=sys.stderr)
    rows = [
        [
            name,
            f"{sum(run['reached'] for run in runs)}/{len(runs)}",
            spread(runs, "steps", ",.0f"),
            spread(runs, "seconds", ".2f"),
            *(
                f"{median(results[PEER], entry)[0] / median(runs, entry)[0]:.1f}"
                for entry in ("steps", "seconds")
            ),
        ]
        for name, runs in results.items()
    ]
    table = Table(
        f"{ENV_ID}, until the mean of {arguments.episodes} episodes reaches {TARGETS[ENV_ID]}",
        ["Learner", "Reached", "Steps", "Seconds", "Times fewer steps", "Times less time"],
        rows,
        ["Medians and ranges over seeds. > marks a run that had not arrived when it ended."],
    )
    show(Output([table], results), as_json=arguments.json)


if __name__ == "__main__":
    main()
