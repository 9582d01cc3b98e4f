"""A policy's score, and the interval over several seeds' scores, as JSON values and tables."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any

import klrl
from klrl.cli.options import count_option
from klrl.cli.output import notify
from klrl.control.evaluation import CutEpisodesWarning
from klrl.envs.adapter import DEFAULT_TIME_LIMIT, Env
from klrl.studies.report import Table
from klrl.studies.statistics import Estimate, mean_estimate

EpisodesOption = Annotated[int, count_option("Episodes that score the policy.")]


def score(
    policy: object, env: Env, env_id: str, episodes: int, seed: int, jobs: int = 1
) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=CutEpisodesWarning):
        result = klrl.evaluate(policy, env, episodes, rng=seed, n_jobs=jobs)
    if result.cut:
        notify(
            f"{result.cut} of {episodes} episodes were cut after {DEFAULT_TIME_LIMIT:,} steps; "
            "--env-arg max_episode_steps=N sets another limit"
        )
    return {
        "env": env_id,
        "agent": type(policy).__name__,
        "episodes": episodes,
        "mean": result.mean,
        "stderr": result.stderr,
        "returns": result.returns,
        "cut": result.cut,
    }


def score_table(title: str, results: dict[str, Any]) -> Table:
    cells = {
        "Environment": results["env"],
        "Agent": results["agent"],
        "Episodes": str(results["episodes"]),
        "Mean return": f"{results['mean']:.5g}",
        "Standard error": f"{results['stderr']:.2g}" if results["episodes"] > 1 else "-",
    }
    return Table(title, list(cells), [list(cells.values())])


def over_seeds(scores: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
    """The mean of the seeds' mean returns, with Student's 95% interval."""
    runs = [{"seed": seed} | results for seed, results in scores.items()]
    estimate = mean_estimate([run["mean"] for run in runs])
    shared = {name: runs[0][name] for name in ("env", "agent", "episodes")}
    interval = {"mean": estimate.value, "low": estimate.low, "high": estimate.high}
    return shared | interval | {"seeds": runs}


def seeds_table(title: str, results: dict[str, Any]) -> Table:
    runs = results["seeds"]
    rows = [[str(run["seed"]), f"{run['steps']:,}", f"{run['mean']:.5g}"] for run in runs]
    estimate = Estimate(results["mean"], results["low"], results["high"])
    note = (
        f"{results['agent']}, scored on {results['episodes']} episodes for each seed. The interval "
        "is Student's 95% one, over the seeds."
    )
    rows.append(["All", "", f"{estimate:.5g}"])
    return Table(title, ["Seed", "Steps", "Mean return"], rows, [note])
