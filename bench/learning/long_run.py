"""GPDyna's time for a step and its peak memory, over a run many times a problem's usual length.

python bench/learning/long_run.py CSTR-v0 --times 10
"""

import argparse
import time

import klrl
from peak_memory import peak_megabytes
from suite import named_problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem")
    parser.add_argument("--times", type=int, default=10)
    arguments = parser.parse_args()
    problem = named_problems([arguments.problem])[0]
    agent, test_env = klrl.GPDyna(problem.make(), rng=0), problem.make()
    print(f"{'steps':>8} {'ms a step':>10} {'CPU ms':>8} {'peak MB':>8} {'return':>8}")
    for count in range(1, arguments.times + 1):
        before, start, used = agent.num_timesteps, time.perf_counter(), time.process_time()
        steps = agent.learn(max(count * problem.steps - before, 1)).num_timesteps - before
        wall, cpu = (
            1e3 * t / steps for t in (time.perf_counter() - start, time.process_time() - used)
        )
        peak = peak_megabytes()
        score = klrl.evaluate(agent, test_env, 20, rng=0).mean
        print(
            f"{agent.num_timesteps:8} {wall:10.2f} {cpu:8.2f} {peak:8.0f} {score:8.4g}", flush=True
        )


if __name__ == "__main__":
    main()
