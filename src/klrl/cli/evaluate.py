"""`klrl evaluate MODEL`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import klrl
from klrl.agents.acting import Policy
from klrl.cli.environments import ENV_ID_HELP, EnvArgOption, make_env, parse_values, split_pairs
from klrl.cli.options import JobsOption, JsonOption, OverwriteOption, SeedOption
from klrl.cli.output import show
from klrl.cli.saved import ModelArgument, model_file, recorded_env
from klrl.envs.adapter import Env
from klrl.studies.report import Table, write_json

_RESULTS_FILE = "evaluation.json"

EpisodesOption = Annotated[int, typer.Option(min=1, help="Episodes that score the policy.")]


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
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"Also write {_RESULTS_FILE} there.")
    ] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Score a saved policy, without exploration or learning."""
    if out and (out / _RESULTS_FILE).exists() and not overwrite:
        raise FileExistsError(f"{out / _RESULTS_FILE} exists; choose another --out or --overwrite")
    policy = _policy_of(klrl.load(model_file(model)), task)
    env_id, texts = (env_id, {}) if env_id else recorded_env(model)
    if env_id is None:
        raise ValueError(f"{model} does not record its environment; give ENV_ID")
    with make_env(env_id, parse_values(texts | split_pairs(env_arg, "--env-arg"))) as env:
        results = score(policy, env, env_id, episodes, seed, jobs)
    if out:
        write_json(out / _RESULTS_FILE, results)
    show([score_table(str(model), results)], results, as_json=as_json)


def score(
    policy: object, env: Env, env_id: str, episodes: int, seed: int, jobs: int = 1
) -> dict[str, Any]:
    result = klrl.evaluate(policy, env, episodes, rng=seed, n_jobs=jobs)
    return {
        "env": env_id,
        "agent": type(policy).__name__,
        "episodes": episodes,
        "mean": result.mean,
        "stderr": result.stderr,
        "returns": result.returns,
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
