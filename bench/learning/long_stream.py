"""The cost of a new task, and the size of the pool, as a stream grows to 500 tasks."""

import time

import numpy as np
import typer

import klrl
from klrl.envs.families import FAMILIES
from klrl.studies.streams import sizes

WINDOW = 20


def main(family: str = "four goals", tasks: int = 500, steps: int = 20_000, seed: int = 0) -> None:
    klrl.set_num_threads(1)
    learner, rng, seconds = klrl.LifelongPG(rng=seed), np.random.default_rng(seed), []
    for count in range(1, tasks + 1):
        env = FAMILIES[family].make(FAMILIES[family].draw(rng))
        began = time.process_time()
        learner.learn(env, steps, count).policy(count)
        seconds.append(time.process_time() - began)
        if count in (50 + WINDOW, tasks):
            size = sizes(learner)
            print(
                f"tasks {count - WINDOW + 1} to {count}: {np.mean(seconds[-WINDOW:]):.3f} s each; "
                f"pool {len(learner.export().pool)} points; acting {size['acting'] / 1e3:.0f} kB; "
                f"state {size['state'] / 1e6:.1f} MB"
            )


if __name__ == "__main__":
    typer.run(main)
