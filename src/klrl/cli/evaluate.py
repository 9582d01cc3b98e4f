"""`klrl evaluate MODEL`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import klrl
from klrl._files import require_replaceable
from klrl.agents.acting import Policy
from klrl.agents.evaluation import CutEpisodesWarning
from klrl.cli.environments import ENV_ID_HELP, EnvArgOption, env_kinds, make_env
from klrl.cli.options import (
    JobsOption,
    JsonOption,
    OverwriteOption,
    SeedOption,
    count_option,
    path_option,
)
from klrl.cli.output import Output, notify
from klrl.cli.saved import ModelArgument, model_file, recorded_env
from klrl.cli.values import parse_values, split_pairs
from klrl.envs.adapter import DEFAULT_TIME_LIMIT, Env
from klrl.studies.report import Table, write_json

_RESULTS_FILE = "evaluation.json"

EpisodesOption = Annotated[int, count_option("Episodes that score the policy.")]


def evaluate(
    model: ModelArgument,
    env_id: Annotated[
        str | None, typer.Argument(metavar="[ENV_ID]", help=f"{ENV_ID_HELP} By default the run's.")
    ] = None,
    env_arg: EnvArgOption = None,
    task: Annotated[str | None, typer.Option(help="Which task of a skill library.")] = None,
    episodes: EpisodesOption = 100,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    out: Annotated[Path | None, path_option("DIR", f"Also write {_RESULTS_FILE} there.")] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> Output:
    """Score a saved policy, without exploration or learning."""
    if out:
        _require_free(out / _RESULTS_FILE, overwrite)
    policy = _policy_of(klrl.load(model_file(model)), task)
    env_id, texts = (env_id, {}) if env_id else recorded_env(model)
    if env_id is None:
        raise ValueError(f"{model} does not record its environment; give ENV_ID")
    arguments = parse_values(texts | split_pairs(env_arg, "--env-arg"), env_kinds(env_id))
    with make_env(env_id, arguments) as env:
        results = score(policy, env, env_id, episodes, seed, jobs)
    if out:
        _require_free(out / _RESULTS_FILE, overwrite)  # another command may have written it
        write_json(out / _RESULTS_FILE, results)
    return Output([score_table(str(model), results)], results)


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


def _require_free(file: Path, overwrite: bool) -> None:
    if file.exists() and not overwrite:
        raise FileExistsError(f"{file} exists; choose another --out or --overwrite")
    require_replaceable(file)


def _policy_of(model: Any, task: str | None) -> object:
    kind = type(model).__name__
    if hasattr(model, "tasks"):
        names = {str(name): name for name in model.tasks}
        if task not in names:
            raise ValueError(f"--task must be one of this {kind}'s tasks: {', '.join(names)}")
        return model.policy(names[task])
    if not isinstance(model, Policy):
        raise ValueError(f"the model is of class {kind}, which does not act")
    if task is not None:
        raise ValueError(f"--task is only for skill libraries, and the model is of class {kind}")
    return model
