"""`klrl train ENV_ID`."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import klrl
from klrl._figures import write_figure
from klrl._files import atomic_write
from klrl._parallel import as_jobs, parallel_map
from klrl.agents.base import Agent
from klrl.agents.connection import SEGMENT_STEPS
from klrl.agents.history import History
from klrl.cli.cluster import workers_of
from klrl.cli.defaults import default_agent
from klrl.cli.environments import ENV_ID_HELP, EnvArgOption, directory_name, env_kinds, make_env
from klrl.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    SchedulerOption,
    SeedOption,
    count_option,
    path_option,
)
from klrl.cli.output import Output, notify, shows_progress
from klrl.cli.plot import CURVE_FILE, learning_curves
from klrl.cli.saved import MODEL_FILE, has_seeds, models_in, seed_folder, seeds_in
from klrl.cli.scores import EpisodesOption, over_seeds, score, score_table, seeds_table
from klrl.cli.values import Kinds, expected_kinds, parse_values, split_pairs
from klrl.envs.adapter import Env
from klrl.studies.report import RESULTS_FILE, write_json
from klrl.studies.run_directory import CHECKPOINT_FOLDER, RECORD_FILE, RunDirectory, claim_directory

_HISTORY_FILE, _UPDATES_FILE = "history.csv", "updates.csv"
_OUTPUTS = (MODEL_FILE, _HISTORY_FILE, _UPDATES_FILE, CURVE_FILE, RESULTS_FILE)
_SEEDS_OUTPUTS = [
    f"seed-[0-9]*/{name}" for name in (*_OUTPUTS, RECORD_FILE, f"{CHECKPOINT_FOLDER}/{MODEL_FILE}")
]
_MOST_SEEDS = 1000
_MAX_CHECKPOINT_DELAY_SECONDS = 60


class AgentName(StrEnum):
    auto = "auto"
    gp_dyna = "gp-dyna"
    fitted_q = "fitted-q"
    kernel_pg = "kernel-pg"
    gp_sarsa = "gp-sarsa"
    rkrl = "rkrl"
    rkrl_fitted_q = "rkrl-fitted-q"
    rkrl_gp_dyna = "rkrl-gp-dyna"


def train(
    env_id: Annotated[str, typer.Argument(metavar="ENV_ID", help=ENV_ID_HELP)],
    steps: Annotated[int, count_option("Environment steps in all.")] = 20_000,
    env_arg: EnvArgOption = None,
    agent: Annotated[
        AgentName, typer.Option(help="auto is gp-dyna, or fitted-q if states are discrete.")
    ] = AgentName.auto,
    agent_arg: Annotated[
        list[str] | None,
        typer.Option("--agent-arg", metavar="NAME=VALUE", help="An option of the agent's class."),
    ] = None,
    episodes: EpisodesOption = 20,
    checkpoint_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Time between checkpoints.")
    ] = 5,
    tensorboard: Annotated[
        Path | None, path_option("DIR", "Also log to TensorBoard there.")
    ] = None,
    seed: SeedOption = 0,
    seeds: Annotated[
        int, count_option("Train this many, from --seed up, for an interval.", maximum=_MOST_SEEDS)
    ] = 1,
    jobs: JobsOption = 1,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> Output:
    """Train an agent, and write the model, its history and its learning curve.

    If it is stopped, the same command goes on from its last checkpoint. More --steps or
    --seeds extend a finished run.
    """
    recipe = _TrainOptions(
        env_id,
        split_pairs(env_arg, "--env-arg"),
        agent,
        split_pairs(agent_arg, "--agent-arg"),
        seed,
        steps,
        episodes,
        checkpoint_every,
        tensorboard,
        jobs,
        scheduler,
        shows_progress(),
    )
    as_jobs(jobs)  # This rejects a bad value before any folder is made.
    path = out or _default_directory(env_id, agent, seed, seeds)
    if seeds > 1:
        results = _train_seeds(recipe, seeds, path, overwrite)
        table = seeds_table(f"{env_id}, after {steps:,} steps", results)
        return Output([table], results, f"The curve, and a folder for each seed, are in {path}")
    results, _ = _train_one(recipe, path, overwrite)
    table = score_table(f"After {results['steps']:,} steps", results)
    return Output([table], results, f"The model, its history and its curve are in {path}")


@dataclass(frozen=True)
class _TrainOptions:
    """The command's options, for one seed."""

    env_id: str
    env_texts: dict[str, str]
    agent: AgentName
    agent_texts: dict[str, str]
    seed: int
    steps: int
    episodes: int
    checkpoint_every: float
    tensorboard: Path | None
    jobs: int
    scheduler: str | None
    progress_bar: bool

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "env": self.env_id,
            "env_args": self.env_texts,
            "agent": self.agent,
            "agent_args": self.agent_texts,
            "seed": self.seed,
        }


def _train_one(
    recipe: _TrainOptions, path: Path, overwrite: bool
) -> tuple[dict[str, Any], History]:
    env_id = recipe.env_id
    with (
        make_env(env_id, parse_values(recipe.env_texts, env_kinds(env_id))) as env,
        _claim(path, recipe.identity, overwrite) as directory,
        workers_of(recipe.scheduler, recipe.jobs) as n_jobs,
    ):
        learner = _resumed(directory, env, recipe.steps) or _new_agent(recipe, env)
        if isinstance(learner, klrl.RKRL):
            learner.n_jobs = n_jobs
        elif n_jobs != 1:
            notify(f"{type(learner).__name__} trains in this process; only RKRL uses workers")
        loggers = [klrl.TensorBoard(recipe.tensorboard)] if recipe.tensorboard else []
        learner.learn(
            max(recipe.steps - learner.num_timesteps, 0),
            [_checkpointer(directory.checkpoints / MODEL_FILE, recipe.checkpoint_every), *loggers],
            progress_bar=recipe.progress_bar,
        )
        learner.save(directory.path / MODEL_FILE)
        directory.discard_checkpoints()
        results = score(learner, env, env_id, recipe.episodes, recipe.seed)
        results["steps"] = learner.num_timesteps
        _write_results(directory.path, learner.history, results)
    return results, learner.history


def _train_seeds(recipe: _TrainOptions, count: int, path: Path, overwrite: bool) -> dict[str, Any]:
    """Each seed is a run of its own, in a folder inside `path`."""
    seeds = range(recipe.seed, recipe.seed + count)
    workers = 1 if recipe.scheduler else recipe.jobs  # A cluster may not see this folder.
    recipe = replace(recipe, jobs=1, progress_bar=recipe.progress_bar and workers == 1)
    with _claim(path, recipe.identity | {"seeds": "several"}, overwrite) as directory:
        if extra := seeds_in(directory.path).keys() - seeds:
            raise FileExistsError(
                f"{path} holds more seeds, up to {max(extra)}; choose another --out or --overwrite"
            )
        jobs = []
        for seed in seeds:
            logs = recipe.tensorboard and seed_folder(recipe.tensorboard.absolute(), seed)
            folder = seed_folder(directory.path.absolute(), seed)
            jobs.append((replace(recipe, seed=seed, tensorboard=logs), folder, False))
        scores, histories = zip(*parallel_map(_train_one, jobs, workers), strict=True)
        results = over_seeds(dict(zip(seeds, scores, strict=True)))
        curves = learning_curves({recipe.env_id: histories}, final_return=results["mean"])
        write_figure(directory.path / CURVE_FILE, curves)
        write_json(directory.path / RESULTS_FILE, results)
    return results


def _claim(
    path: Path, identity: dict[str, Any], overwrite: bool
) -> AbstractContextManager[RunDirectory]:
    """Folders named `seed-N` count as outputs only if this run or the previous one has seeds."""
    with_seeds = "seeds" in identity
    with suppress(ValueError):  # A damaged record may be overwritten.
        with_seeds = with_seeds or has_seeds(path)
    outputs = (*_OUTPUTS, *_SEEDS_OUTPUTS) if with_seeds else _OUTPUTS
    return claim_directory(path, identity, outputs=outputs, overwrite=overwrite, clears=True)


def _new_agent(recipe: _TrainOptions, env: Env) -> Agent:
    classes: dict[AgentName, Callable[..., Agent]] = {
        AgentName.auto: default_agent(env),
        AgentName.gp_dyna: klrl.GPDyna,
        AgentName.fitted_q: klrl.GPFittedQ,
        AgentName.kernel_pg: klrl.KernelPG,
        AgentName.gp_sarsa: klrl.GPSARSA,
        AgentName.rkrl: klrl.RKRL,
        AgentName.rkrl_fitted_q: partial(klrl.RKRL, agent=klrl.GPFittedQ),
        AgentName.rkrl_gp_dyna: partial(klrl.RKRL, agent=klrl.GPDyna),
    }
    maker = classes[recipe.agent]
    return maker(env, rng=recipe.seed, **parse_values(recipe.agent_texts, _agent_kinds(maker)))


def _agent_kinds(maker: Callable[..., Agent]) -> Kinds:
    """The types of the agent's options. RKRL also takes the options of the agents it trains."""
    kind: Any = getattr(maker, "func", maker)
    if kind is not klrl.RKRL:
        return expected_kinds([kind, kind.Settings])
    agents: list[Any] = [klrl.GPSARSA, klrl.GPFittedQ, klrl.GPDyna]
    populations = [kind.SarsaSettings, kind.FittedQSettings, kind.DynaSettings]
    return expected_kinds([kind, *agents, *populations, *(each.Settings for each in agents)])


def _default_directory(env_id: str, agent: AgentName, seed: int, seeds: int) -> Path:
    suffix = f"-{agent}" * (agent is not AgentName.auto) + f"-seed{seed}" * bool(seed)
    return Path("results", directory_name(env_id) + suffix + "-seeds" * (seeds > 1))


def _resumed(directory: RunDirectory, env: Env, steps: int) -> Agent | None:
    """The run's saved agent with the most steps, or None if it has saved none."""
    saved: list[Agent] = [klrl.load(file, env) for file in models_in(directory.path)]
    if not saved:
        return None
    agent = max(saved, key=lambda each: each.num_timesteps)
    ends, taken = agent.history.timesteps, agent.num_timesteps
    # It is too long if a run of `steps` would have stopped sooner, at a pause or an episode's end.
    could_have_paused = not _is_between_episodes(agent) and taken > steps + SEGMENT_STEPS
    if could_have_paused or ((ends >= steps) & (ends < taken)).any():
        raise FileExistsError(
            f"{directory.path} holds a longer run, of {agent.num_timesteps} steps; choose another "
            "--out or --overwrite"
        )
    notify(f"Going on from step {taken:,} of seed {agent.seed}")
    return agent


def _is_between_episodes(agent: Agent) -> bool:
    return len(agent.history) > 0 and agent.history.timesteps[-1] == agent.num_timesteps


def _checkpointer(path: Path, seconds: float) -> Callable[[Any], None]:
    """A callback that saves the agent, if possible between episodes, where resuming is exact.

    It does not wait for the first episode, which may never end.
    """
    due = time.monotonic() + seconds

    def save_if_due(agent: Agent) -> None:
        nonlocal due
        if (late := time.monotonic() - due) < 0:
            return
        if (
            late >= _MAX_CHECKPOINT_DELAY_SECONDS
            or not agent.history
            or _is_between_episodes(agent)
        ):
            agent.save(path)
            due = time.monotonic() + seconds

    return save_if_due


def _write_csv(path: Path, columns: dict[str, NDArray[Any]]) -> None:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    with atomic_write(path) as file:
        file.writelines(f"{','.join(map(str, row))}\n".encode() for row in (columns, *rows))


def _write_results(folder: Path, history: History, results: dict[str, Any]) -> None:
    _write_csv(folder / _HISTORY_FILE, {"timestep": history.timesteps, "return": history.returns})
    updates = history.updates
    timesteps = updates.pop("timestep", np.empty(0)).astype(int)
    _write_csv(folder / _UPDATES_FILE, {"timestep": timesteps, **updates})
    curves = learning_curves({results["env"]: history}, final_return=results["mean"])
    write_figure(folder / CURVE_FILE, curves)
    write_json(folder / RESULTS_FILE, results)
