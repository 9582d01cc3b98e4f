"""`klrl train ENV_ID`."""

import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import klrl
from klrl._files import atomic_write
from klrl._parallel import as_jobs
from klrl.agents.base import Agent, History
from klrl.agents.defaults import default_agent
from klrl.cli.cluster import workers_of
from klrl.cli.environments import ENV_ID_HELP, EnvArgOption, directory_name, env_kinds, make_env
from klrl.cli.evaluate import EpisodesOption, score, score_table
from klrl.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    SchedulerOption,
    SeedOption,
    count_option,
)
from klrl.cli.output import Output, notify, shows_progress
from klrl.cli.plot import CURVE_FILE, learning_curves
from klrl.cli.saved import MODEL_FILE, models_in
from klrl.cli.values import Kinds, expected_kinds, parse_values, split_pairs
from klrl.envs.adapter import Env
from klrl.selection.population import Population
from klrl.studies.report import RESULTS_FILE, write_figure, write_json
from klrl.studies.run_directory import RunDirectory, claim_directory

_HISTORY_FILE = "history.csv"
_OUTPUTS = (MODEL_FILE, _HISTORY_FILE, CURVE_FILE, RESULTS_FILE)
_LARGEST_OVERRUN = 1000  # steps, in `learn`
_LONGEST_WAIT_FOR_EPISODE = 60  # seconds


class AgentName(StrEnum):
    auto = "auto"
    fitted_q = "fitted-q"
    kernel_pg = "kernel-pg"
    gp_sarsa = "gp-sarsa"
    rkrl = "rkrl"
    rkrl_fitted_q = "rkrl-fitted-q"


def train(
    env_id: Annotated[str, typer.Argument(metavar="ENV_ID", help=ENV_ID_HELP)],
    steps: Annotated[int, count_option("Environment steps in all.")] = 20_000,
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
) -> Output:
    """Train an agent, and write the model, its history and its learning curve.

    If it is stopped, the same command goes on from its last checkpoint. More --steps train a
    finished run further.
    """
    env_texts = split_pairs(env_arg, "--env-arg")
    agent_texts = split_pairs(agent_arg, "--agent-arg")
    as_jobs(jobs)
    path = out or _default_directory(env_id, agent, seed)
    settings = {
        "env": env_id,
        "env_args": env_texts,
        "agent": agent,
        "agent_args": agent_texts,
        "seed": seed,
    }
    with make_env(env_id, parse_values(env_texts, env_kinds(env_id))) as env:
        maker = _agent_class(agent, env)
        fresh = maker(env, rng=seed, **parse_values(agent_texts, _agent_kinds(maker)))
        with (
            claim_directory(path, settings, outputs=_OUTPUTS, overwrite=overwrite) as directory,
            workers_of(scheduler, jobs) as n_jobs,
        ):
            learner = _resumed(directory, env, steps) or fresh
            if isinstance(learner, klrl.RKRL):
                learner.n_jobs = n_jobs
            elif n_jobs != 1:
                notify(f"{type(learner).__name__} trains in this process; only RKRL uses workers")
            learner.learn(
                max(steps - learner.num_timesteps, 0),
                _checkpointer(directory.checkpoints / MODEL_FILE, checkpoint_every),
                progress_bar=shows_progress(),
            )
            learner.save(directory.path / MODEL_FILE)
            directory.discard_checkpoints()
            results = score(learner, env, env_id, episodes, seed) | {"steps": learner.num_timesteps}
            _write_results(directory.path, learner.history, results)
    table = score_table(f"After {learner.num_timesteps:,} steps", results)
    return Output([table], results, f"The model, its history and its curve are in {path}")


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


def _agent_kinds(maker: Callable[..., Agent]) -> Kinds:
    """RKRL hands its options on to a population, and that to its agents."""
    if getattr(maker, "func", maker) is not klrl.RKRL:
        return expected_kinds([maker])
    populations = Population.__subclasses__()
    return expected_kinds([*populations, *(each.agent_class for each in populations)])


def _default_directory(env_id: str, agent: AgentName, seed: int) -> Path:
    suffix = f"-{agent}" * (agent is not AgentName.auto) + f"-seed{seed}" * bool(seed)
    return Path("results", directory_name(env_id) + suffix)


def _resumed(directory: RunDirectory, env: Env, steps: int) -> Agent | None:
    """The furthest that this run has come, if it has saved anything."""
    saved: list[Agent] = [klrl.load(file, env) for file in models_in(directory.path)]
    if not saved:
        return None
    agent = max(saved, key=lambda each: each.num_timesteps)
    ends, taken = agent.history.timesteps, agent.num_timesteps
    could_have_paused = not _is_between_episodes(agent) and taken > steps + _LARGEST_OVERRUN
    if could_have_paused or ((ends >= steps) & (ends < taken)).any():
        raise FileExistsError(
            f"{directory.path} holds a longer run, of {agent.num_timesteps} steps; choose another "
            "--out or --overwrite"
        )
    notify(f"Going on from step {taken:,}")
    return agent


def _is_between_episodes(agent: Agent) -> bool:
    return len(agent.history) > 0 and agent.history.timesteps[-1] == agent.num_timesteps


def _checkpointer(path: Path, seconds: float) -> Callable[[Any], None]:
    """A callback. It waits a while for an episode's end, where going on gives the same numbers.

    It does not wait for the first episode, which may never end.
    """
    due = time.monotonic() + seconds

    def save_if_due(agent: Agent) -> None:
        nonlocal due
        if (late := time.monotonic() - due) < 0:
            return
        if late >= _LONGEST_WAIT_FOR_EPISODE or not agent.history or _is_between_episodes(agent):
            agent.save(path)
            due = time.monotonic() + seconds

    return save_if_due


def _write_results(folder: Path, history: History, results: dict[str, Any]) -> None:
    rows = zip(history.timesteps.tolist(), history.returns.tolist(), strict=True)
    with atomic_write(folder / _HISTORY_FILE) as file:
        file.write(b"timestep,return\n")
        file.writelines(f"{timestep},{value}\n".encode() for timestep, value in rows)
    curves = learning_curves({results["env"]: history}, final_return=results["mean"])
    write_figure(folder / CURVE_FILE, curves)
    write_json(folder / RESULTS_FILE, results)
