"""`klrl train ENV_ID`."""

import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import klrl
from klrl._parallel import as_jobs
from klrl.agents.base import Agent, History
from klrl.agents.defaults import default_agent
from klrl.cli.environments import (
    ENV_ID_HELP,
    EnvArgOption,
    directory_name,
    make_env,
    parse_values,
    split_pairs,
)
from klrl.cli.evaluate import EpisodesOption, score, score_table
from klrl.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    SchedulerOption,
    SeedOption,
    workers_of,
)
from klrl.cli.output import printable, show, shows_progress
from klrl.cli.plot import CURVE_FILE, learning_curves
from klrl.cli.saved import MODEL_FILE, models_in
from klrl.envs.adapter import Env
from klrl.storage import atomic_write
from klrl.studies.report import RESULTS_FILE, write_figure, write_json
from klrl.studies.runs import RunDirectory

_HISTORY_FILE = "history.csv"
_OUTPUTS = (MODEL_FILE, _HISTORY_FILE, CURVE_FILE, RESULTS_FILE)


class AgentName(StrEnum):
    auto = "auto"
    fitted_q = "fitted-q"
    kernel_pg = "kernel-pg"
    gp_sarsa = "gp-sarsa"
    rkrl = "rkrl"
    rkrl_fitted_q = "rkrl-fitted-q"


def train(
    env_id: Annotated[str, typer.Argument(metavar="ENV_ID", help=ENV_ID_HELP)],
    steps: Annotated[int, typer.Option(min=1, help="Environment steps in all.")] = 20_000,
    env_arg: EnvArgOption = None,
    agent: Annotated[
        AgentName, typer.Option(help="auto is fitted-q or kernel-pg, by the action space.")
    ] = AgentName.auto,
    agent_arg: Annotated[
        list[str] | None,
        typer.Option("--agent-arg", metavar="NAME=VALUE", help="An option of the agent's class."),
    ] = None,
    episodes: EpisodesOption = 20,
    checkpoint_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Time between checkpoints.")
    ] = 5,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Train an agent, and write the model, its history and its learning curve.

    If it is stopped, the same command goes on from its last checkpoint. More --steps train a
    finished run further.
    """
    env_texts = split_pairs(env_arg, "--env-arg")
    agent_texts = split_pairs(agent_arg, "--agent-arg")
    as_jobs(jobs)
    with make_env(env_id, parse_values(env_texts)) as env:
        fresh = _agent_class(agent, env)(env, rng=seed, **parse_values(agent_texts))
        path = out or _default_directory(env_id, agent, seed)
        settings = {
            "env": env_id,
            "env_args": env_texts,
            "agent": agent,
            "agent_args": agent_texts,
            "seed": seed,
        }
        if overwrite:  # first, or a kill could leave the old model to be resumed as the new run's
            for name in _OUTPUTS:
                (path / name).unlink(missing_ok=True)
        directory = RunDirectory(path, settings, outputs=_OUTPUTS, overwrite=overwrite)
        learner = _resumed(directory, env, steps) or fresh
        if isinstance(learner, klrl.RKRL):
            learner.n_jobs = jobs
        with directory.released_if_empty(), workers_of(scheduler):
            learner.learn(
                max(steps - learner.num_timesteps, 0),
                _checkpointer(directory.checkpoints / MODEL_FILE, checkpoint_every),
                progress_bar=shows_progress(),
            )
        learner.save(path / MODEL_FILE)
        directory.discard_checkpoints()
        results = score(learner, env, env_id, episodes, seed) | {"steps": learner.num_timesteps}

    _write_history(path / _HISTORY_FILE, learner.history)
    curves = learning_curves({env_id: learner.history}, final_return=results["mean"])
    write_figure(path / CURVE_FILE, curves)
    write_json(path / RESULTS_FILE, results)
    title = f"After {learner.num_timesteps:,} steps"
    show([score_table(title, results)], results, as_json=as_json)
    typer.echo(printable(f"The model, its history and its curve are in {path}"), err=True)


def _agent_class(name: AgentName, env: Env) -> Callable[..., Agent]:
    classes: dict[AgentName, Callable[..., Agent]] = {
        AgentName.auto: default_agent(env),
        AgentName.fitted_q: klrl.GPFittedQ,
        AgentName.kernel_pg: klrl.KernelPG,
        AgentName.gp_sarsa: klrl.GPSARSA,
        AgentName.rkrl: klrl.RKRL,
        AgentName.rkrl_fitted_q: partial(klrl.RKRL, agent=klrl.GPFittedQ),
    }
    return classes[name]


def _default_directory(env_id: str, agent: AgentName, seed: int) -> Path:
    suffix = f"-{agent}" * (agent is not AgentName.auto) + f"-seed{seed}" * bool(seed)
    return Path("results", directory_name(env_id) + suffix)


def _resumed(directory: RunDirectory, env: Env, steps: int) -> Agent | None:
    """The furthest that this run has come, if it has saved anything."""
    saved: list[Agent] = [klrl.load(file, env) for file in models_in(directory.path)]
    if not saved:
        return None
    agent = max(saved, key=lambda each: each.num_timesteps)
    if (agent.history.timesteps[:-1] >= steps).any():
        raise FileExistsError(
            f"{directory.path} holds a longer run, of {agent.num_timesteps} steps; choose another "
            "--out or --overwrite"
        )
    typer.echo(f"Going on from step {agent.num_timesteps:,}", err=True)
    return agent


def _checkpointer(path: Path, seconds: float) -> Callable[[Any], None]:
    """A callback. It saves between episodes, where going on gives the same numbers."""
    due = time.monotonic() + seconds

    def save_if_due(agent: Agent) -> None:
        nonlocal due
        if time.monotonic() >= due:
            agent.save(path)
            due = time.monotonic() + seconds

    return save_if_due


def _write_history(path: Path, history: History) -> None:
    rows = zip(history.timesteps.tolist(), history.returns.tolist(), strict=True)
    with atomic_write(path) as file:
        file.write(b"timestep,return\n")
        file.writelines(f"{timestep},{value}\n".encode() for timestep, value in rows)
