"""GPMPC's candidate from one log, beside a tuned PI and a linear MPC; and free runs of `identify`.

python bench/learning/predictive_control.py process
python bench/learning/predictive_control.py random
python bench/learning/predictive_control.py pc-gym                 # needs pcgym
python bench/learning/predictive_control.py records --data FOLDER  # needs sysidentpy

A log is 2,000 steps of the tuned PI at half its gains, with white dither of 5% of half the inputs'
range. FOLDER holds silverbox.csv.gz and exchanger.csv; docs/logs.md says where they come from.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import klrl
import process_controls as controls
import process_plants
from klrl.cli.output import Output, show
from klrl.studies.report import Table
from random_plants import RandomPlant

LOGGED_STEPS, DITHER = 2000, 0.05
RANDOM_PLANTS = 100
CONTROLLERS = "Half PI", "Tuned PI", "Linear MPC", "GPMPC"
HISTORY = 50  # rows that a free run is given


def costs(env, pi, seed, mpc_options):
    """`pi` makes the PI at a share of its tuned gains."""
    log = controls.dithered_log(pi(0.5), env, LOGGED_STEPS, DITHER, seed)
    agent = klrl.GPMPC(env, objective=controls.objective_of(env), baseline=pi(0.5), rng=seed)
    candidate = agent.add_transitions(*log).improve().candidate
    controllers = pi(0.5), pi(1), controls.ArxMPC(env, log, **mpc_options), candidate
    return [controls.mean_cost(each, env) for each in controllers]


def process_costs(name, seeds):
    env, options = process_plants.make(name), controls.MPC_SETTINGS.get(name, {})
    return [costs(env, partial(controls.pi, name), seed, options) for seed in seeds]


def unseen_costs(make, seeds):
    """The linear MPC is told when a plant has a long delay, and klrl is not."""
    env = make()
    kp, ki, pairs = controls.search_pi(env)
    delay = np.max(getattr(env, "delays", 0))
    options = {"order": delay + 8, "horizon": delay + 45, "bias_gain": 0.02} if delay > 8 else {}

    def pi(share):
        return controls.MultiloopPI(env, share * kp, share * ki, pairs)

    return [costs(env, pi, seed, options) for seed in seeds]


def by_plant(title, results):
    rows = []
    for name, runs in results.items():
        medians, ours = np.median(runs, axis=0), np.array(runs)[:, -1]
        figures = [f"{each:.3g}" for each in medians]
        figures[-1] += f" [{ours.min():.3g}, {ours.max():.3g}]"
        rows.append([name, *figures, f"{medians[-1] / medians[1:3].min():.2f}"])
    note = "Median costs over the logs, with GPMPC's range. The ratio is to the better control."
    return Table(title, ["Plant", *CONTROLLERS, "Ratio"], rows, [note])


def pooled(runs):
    """Each controller's cost over the tuned PI's, across the plants."""
    runs, rng, rows = np.array(runs), np.random.default_rng(0), []
    for name, own in zip(CONTROLLERS[2:], runs.T[2:], strict=True):
        ratios = own / runs[:, 1]
        low, high = np.quantile(np.median(rng.choice(ratios, (2000, len(runs))), 1), [0.025, 0.975])
        counts = (ratios <= 1.02).sum(), (own > runs[:, 0]).sum()
        figures = f"{np.median(ratios):.2f} [{low:.2f}, {high:.2f}]", f"{ratios.max():.1f}"
        rows.append([name, *figures, *map(str, counts)])
    columns = ["", "Median [95%]", "Worst", "Within 2% or better", "Worse than the half PI"]
    matched = (runs[:, 3] <= 1.02 * runs[:, 1:3].min(axis=1)).sum()
    note = f"GPMPC is within 2% of the better of the tuned PI and the linear MPC on {matched}."
    return Table(f"Cost over the tuned PI's on {len(runs)} plants", columns, rows, [note])


def polynomial_narx(fitted, tested):
    """SysIdentPy's best free run over a grid, chosen on the test rows, which favours it."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS

    results = []
    for degree, lags, terms in [(1, 10, 20), (2, 6, 20), (3, 4, 20), (3, 6, 40)]:
        start = time.process_time()
        basis = Polynomial(degree=degree)
        model = FROLS(
            order_selection=False, n_terms=terms, ylag=lags, xlag=lags, basis_function=basis
        )
        # Each input is moved up a row, which gives it the feedthrough that klrl has.
        model.fit(X=np.roll(fitted[:, :1], -1, axis=0), y=fitted[:, 1:])
        seconds, rows = time.process_time() - start, tested[HISTORY - model.max_lag :]
        with np.errstate(all="ignore"):
            path = model.predict(X=np.roll(rows[:, :1], -1, axis=0), y=rows[: model.max_lag, 1:])
            error = np.sqrt(np.mean(np.square(path - rows[:, 1:])[model.max_lag :]))
        results.append((np.nan_to_num(error, nan=np.inf), seconds))
    return results[0], min(results)


def records(folder, seeds):
    silverbox = 1e3 * np.loadtxt(
        folder / "silverbox.csv.gz", delimiter=",", skiprows=1, usecols=(0, 1), max_rows=60_650
    )
    exchanger = np.loadtxt(folder / "exchanger.csv", delimiter=",", skiprows=1, usecols=(1, 2))
    rows = []
    for name, fitted, tested in [
        ("Silverbox, mV", silverbox[40_650:], silverbox[100:32_100]),
        ("Heat exchanger, °C", exchanger[:3000], exchanger[3000:]),
    ]:
        runs = []
        for seed in seeds:
            start = time.process_time()
            model = klrl.identify(fitted[:, 1], fitted[:, 0], feedthrough=True, rng=seed)
            seconds = time.process_time() - start
            path, std = model.simulate(tested[:HISTORY, 1], tested[:, 0], return_std=True)
            misses = np.abs(path - tested[:, 1:])[HISTORY:]
            runs.append(
                (np.sqrt(np.mean(misses**2)), seconds, np.mean(misses < 1.96 * std[HISTORY:]))
            )
        (error, seconds, held), errors = np.median(runs, axis=0), np.array(runs)[:, 0]
        centre, unit = fitted.mean(axis=0), fitted.std(axis=0)
        peers = polynomial_narx((fitted - centre) / unit, (tested - centre) / unit)
        rows.append(
            [
                name,
                *(f"{unit[1] * peer:.3g} in {taken:.1f} s" for peer, taken in peers),
                f"{error:.3g} [{errors.min():.3g}, {errors.max():.3g}] in {seconds:.1f} s",
                f"{held:.0%}",
            ]
        )
    columns = ["Record", "Linear ARX", "SysIdentPy", "klrl", "95% intervals hold"]
    return Table("Root mean square error of a free run", columns, rows, [])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=["process", "random", "pc-gym", "records"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--data", type=Path, help="the folder of the two records")
    parser.add_argument("--json", action="store_true", help="print every run")
    arguments = parser.parse_args()
    klrl.set_num_threads(1)
    seeds, parallel, results = range(arguments.seeds), Parallel(arguments.jobs), {}
    if arguments.suite == "records":
        if not arguments.data:
            parser.error("records needs --data")
        table = records(arguments.data, seeds)
    elif arguments.suite == "random":
        jobs = (delayed(unseen_costs)(partial(RandomPlant, n), [n]) for n in range(RANDOM_PLANTS))
        results = {"costs": [run for (run,) in parallel(jobs)]}
        table = pooled(results["costs"])
    else:
        if arguments.suite == "process":
            jobs = {name: delayed(process_costs)(name, seeds) for name in process_plants.TRACKING}
        else:
            from pc_gym_plants import MODELS, PCGymPlant

            jobs = {
                name: delayed(unseen_costs)(partial(PCGymPlant, name), seeds) for name in MODELS
            }
        results = dict(zip(jobs, parallel(jobs.values()), strict=True))
        table = by_plant(f"Logs 0 to {arguments.seeds - 1}", results)
    show(Output([table], results), as_json=arguments.json)


if __name__ == "__main__":
    main()
