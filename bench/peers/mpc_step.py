"""One step of a predictive controller on two 2 × 2 plants: exported C, Python, and do-mpc.

python bench/peers/mpc_step.py      # needs do-mpc and a C compiler

do-mpc gets the same horizon, cost and bounds, and the plant's true equations with its true state,
so it has no filter to run, and no estimate of the loads.
The time to identify each plant from 4,000 rows is printed too.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import klrl

sys.path.append(str(Path(__file__).parents[1] / "learning"))
from process_controls import dithered_log, objective_of, pi
from process_plants import make

with warnings.catch_warnings(action="ignore"):  # It warns of each optional part that is missing.
    import casadi
    import do_mpc

STEPS = 200
DRIVER = """
#include <stdio.h>
#include <time.h>
#include "mpc.c"
int main(void) { /* Replays an episode, and prints each step's best time. */
  static double seen[STEPS][KLRL_OBSERVATION], best[STEPS];
  if (fread(seen, sizeof seen, 1, stdin) != 1) return 1;
  for (int round = 0; round < 20; ++round) {
    double memory[KLRL_MEMORY] = {0}, action[KLRL_ACTION];
    for (int t = 0; t < STEPS; ++t) {
      struct timespec a, b;
      clock_gettime(CLOCK_MONOTONIC, &a);
      klrl_act(memory, seen[t], action);
      clock_gettime(CLOCK_MONOTONIC, &b);
      const double taken = (double)(b.tv_sec - a.tv_sec) + 1e-9 * (double)(b.tv_nsec - a.tv_nsec);
      if (isnan(action[0])) return 1;
      if (!round || taken < best[t]) best[t] = taken;
    }
  }
  for (int t = 0; t < STEPS; ++t) printf("%g ", best[t]);
}
"""


def episode(env, act):
    """The observations, each step's CPU seconds, and the cost."""
    (observation, _), seen, seconds, cost = env.reset(seed=1000), [], [], 0
    for _ in range(STEPS):
        start = time.process_time()
        action = act(observation)
        seconds.append(time.process_time() - start)
        seen.append(observation)
        observation, *_, info = env.step(action)
        cost += info["cost"]
    return np.array(seen), np.array(seconds), cost


def c_seconds(policy, seen):
    with tempfile.TemporaryDirectory() as folder:
        policy.export(Path(folder) / "mpc.c")
        (Path(folder) / "main.c").write_text(DRIVER)
        build = ["cc", "-O2", f"-DSTEPS={STEPS}", "main.c", "-o", "main", "-lm"]
        subprocess.run(build, cwd=folder, check=True)
        done = subprocess.run(
            ["./main"], cwd=folder, input=seen.tobytes(), capture_output=True, check=True
        )
    return np.array(done.stdout.split(), float)


def true_dynamics(name, env):
    """The size of the state, its next value, its outputs, and how to read it from `env`."""
    if name == "wood-berry":
        depth = env.delays.max()

        def advance(x, u):
            past = casadi.vertcat(u, x[4:])
            gains = (1 - env.poles) * env.gains
            paths = [
                env.poles[j, i] * x[2 * j + i] + gains[j, i] * past[2 * env.delays[j, i] + i]
                for j, i in np.ndindex(2, 2)
            ]
            return casadi.vertcat(*paths, past[:-2])

        return (
            4 + 2 * depth,
            advance,
            lambda x: casadi.vertcat(x[0] + x[1], x[2] + x[3]),
            lambda: np.r_[env.paths.ravel(), env.past_inputs[:depth].ravel()],
        )

    def advance(x, u):
        flows, shares = np.array(env.k) * u, np.array(env.gamma)
        drained = np.array(env.holes) * casadi.sqrt(env.TWICE_GRAVITY * casadi.fmax(x, 1e-6))
        upper = (1 - shares) * flows
        net = casadi.vertcat(shares * flows + drained[2:], upper[1], upper[0]) - drained
        return x + env.dt * net / np.array(env.areas)

    return 4, advance, lambda x: x[:2], lambda: env.levels


def do_mpc_controller(name, env, horizon):
    size, advance, outputs, read = true_dynamics(name, env)
    model = do_mpc.model.Model("discrete")
    x, u = model.set_variable("_x", "x", (size, 1)), model.set_variable("_u", "u", (2, 1))
    goal = model.set_variable("_tvp", "goal", (2, 1))
    model.set_rhs("x", advance(x, u))
    model.setup()

    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = horizon, 1
    mpc.settings.store_lagr_multiplier = False
    mpc.settings.supress_ipopt_output()
    cost = casadi.sumsqr((outputs(x) - goal) / env.scale)
    mpc.set_objective(mterm=cost, lterm=cost)
    mpc.set_rterm(u=env.move / env.half**2)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = env.low, env.high
    goals = mpc.get_tvp_template()
    mpc.set_tvp_fun(lambda _: goals)
    mpc.setup()
    env.reset(seed=1000)
    mpc.x0, mpc.u0 = read(), env.u0
    mpc.set_initial_guess()

    def act(observation):
        if not np.array_equal(act.goal, observation[2:]):
            goals["_tvp", :, "goal"] = act.goal = observation[2:]
        return mpc.make_step(read()).ravel()

    act.goal = None
    return act


def measure(name):
    env = make(name)
    # Wide dither shows the tanks' curvature, so that their model gets a GP.
    log = dithered_log(pi(name, 0.5), env, 4000, 0.05 if name == "wood-berry" else 0.3)
    start = time.process_time()
    klrl.identify(log[0][:, :2], log[1], np.arange(4000) // env.steps)
    identified = time.process_time() - start
    agent = klrl.GPMPC(env, objective=objective_of(env), baseline=pi(name, 0.5), rng=0)
    policy, state = agent.add_transitions(*log).improve().candidate, None

    def act(observation):
        nonlocal state
        action, state = policy.predict(observation, state)
        return action

    seen, python, cost = episode(env, act)
    _, theirs, their_cost = episode(env, do_mpc_controller(name, env, policy.horizon))
    c = c_seconds(policy, seen)
    kind = "with a GP" if policy.law.memory.points else "linear"
    print(f"{name} ({kind}, horizon {policy.horizon}): identified in {identified:.1f} s")
    print(f"  C:       median {1e6 * np.median(c):.0f} µs, slowest step {1e6 * c.max():.0f} µs")
    print(f"  predict: median {1e6 * np.median(python):.0f} µs; cost {cost:.3g}")
    print(f"  do-mpc:  median {1e6 * np.median(theirs):.0f} µs; cost {their_cost:.3g}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)  # CasADi's, about NumPy
    klrl.set_num_threads(1)
    for plant in ("wood-berry", "quad-tank-nmp"):
        measure(plant)
