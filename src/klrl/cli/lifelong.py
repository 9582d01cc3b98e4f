"""`klrl lifelong ENV_ID --vary NAME=LOW:HIGH`."""

import hashlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from klrl._checks import as_real
from klrl._parallel import as_jobs
from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.dyna.agent import GPDyna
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
from klrl.cli.output import Output, shows_progress
from klrl.cli.saved import LIBRARY_FILE, holds_policy_library
from klrl.cli.values import Kinds, parse_value, parse_values, split_pairs
from klrl.envs.families import TaskFamily
from klrl.lifelong.learner import LifelongPG
from klrl.storage import load
from klrl.studies.report import REPORT_FILES
from klrl.studies.run_directory import claim_directory
from klrl.studies.runs import Run
from klrl.studies.streams import Protocol

_OUTPUTS = (LIBRARY_FILE, *REPORT_FILES)


class AgentName(StrEnum):
    auto = "auto"
    gp_dyna = "gp-dyna"
    kernel_pg = "kernel-pg"


_NAMES = {GPDyna: AgentName.gp_dyna, KernelPG: AgentName.kernel_pg}
_DEFAULT_STEPS = {GPDyna: 2000, KernelPG: 20_000}
# A run's record tells the two apart by this entry.
_SHARES = {GPDyna: "models, from the first step", KernelPG: None}


def lifelong(
    env_id: Annotated[str, typer.Argument(metavar="ENV_ID", help=ENV_ID_HELP)],
    vary: Annotated[
        list[str],
        typer.Option(metavar="NAME=LOW:HIGH|A,B", help="A range or choices; may be repeated."),
    ],
    tasks: Annotated[int, count_option("Tasks to learn.", maximum=100_000)] = 20,
    steps: Annotated[
        int | None, count_option("Environment steps a task: 2,000, or for kernel-pg 20,000.")
    ] = None,
    agent: Annotated[
        AgentName, typer.Option(help="gp-dyna shares the tasks' models; kernel-pg their policies.")
    ] = AgentName.auto,
    env_arg: EnvArgOption = None,
    library: Annotated[
        Path | None, path_option("FILE", "A saved library to add the tasks to.")
    ] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Also run the library's controls.")
    ] = False,
    episodes: Annotated[int, count_option("Episodes to score a policy on.")] = 10,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> Output:
    """Learn a stream of tasks with one library, and compare with learning each from scratch.

    If it is stopped, the same command resumes after the last task that it finished.
    """
    from klrl.studies.own_stream import learn_stream  # It is slow to import Matplotlib.

    varied, fixed = split_pairs(vary, "--vary"), split_pairs(env_arg, "--env-arg")
    if both := varied.keys() & fixed.keys():
        raise ValueError(f"{min(both)} is given by both --vary and --env-arg")
    kinds = env_kinds(env_id)
    ranges = {name: _parse_range(name, text, kinds) for name, text in varied.items()}
    family = TaskFamily(env_id, ranges, parse_values(fixed, kinds), make_env)
    given = None if library is None else _load_library(library, agent)
    suffix = f"-from{len(given.tasks)}" if given else f"-{agent}" * (agent is not AgentName.auto)
    suffix += f"-seed{seed}" * bool(seed)
    path = out or Path("results", f"lifelong-{directory_name(env_id)}{suffix}")
    with family.make(family.draw(seed)) as env:
        if agent is AgentName.auto:
            resumes = not overwrite and holds_policy_library(path)
            agent = AgentName.kernel_pg if resumes or default_agent(env) is not GPDyna else agent
        algorithm = KernelPG if agent is AgentName.kernel_pg else GPDyna
        learner = given or LifelongPG(agent=algorithm, rng=seed)
        learner.require_spaces_of(env)

    steps = steps or _DEFAULT_STEPS[learner.agent]
    settings = {
        "env": env_id,
        "vary": varied,
        "env_args": fixed,
        "tasks": tasks,
        "steps": steps,
        "library": library and hashlib.sha256(library.read_bytes()).hexdigest(),
        "baselines": baselines,
        "episodes": episodes,
        "seed": seed,
        "shares": _SHARES[learner.agent],
    }
    as_jobs(jobs)  # This refuses a bad value before any folder is made.
    with (
        claim_directory(path, settings, outputs=_OUTPUTS, overwrite=overwrite) as directory,
        workers_of(scheduler, jobs) as n_jobs,
    ):
        run = Run(seed, False, n_jobs, directory.checkpoints, shows_progress())
        protocol = Protocol(family, steps, episodes, learner.agent)
        learner, report = learn_stream(run, protocol, learner, tasks, baselines=baselines)
        learner.save(directory.path / LIBRARY_FILE)
        report.write(directory.path)
    return Output(report.tables, report.data, f"The library, results and figures are in {path}")


def _parse_range(name: str, text: str, kinds: Kinds) -> tuple[float, float] | list[Any]:
    separator = "," if "," in text or ":" not in text else ":"
    values = [parse_value(name, part.strip(), kinds) for part in text.split(separator)]
    if separator == "," and len(values) > 1:
        return values
    if len(values) != 2:
        raise ValueError(f"--vary takes {name}=LOW:HIGH or {name}=A,B,..., got {text!r}")
    low = as_real(values[0], f"the low end of --vary {name}")
    return low, as_real(values[1], f"the high end of --vary {name}", minimum=low)


def _load_library(path: Path, agent: AgentName) -> LifelongPG:
    model = load(path)
    if not isinstance(model, LifelongPG):
        raise ValueError(
            f"--library must hold a LifelongPG, and {path} holds a {type(model).__name__}"
        )
    own = _NAMES[model.agent]
    if agent not in (AgentName.auto, own):
        raise ValueError(f"--agent is {agent}, but the library in {path} is for {own}")
    return model
