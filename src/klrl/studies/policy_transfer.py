"""Whether a library of policies makes new tasks cheaper and keeps old ones solved."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from klrl._seeds import derive_seed
from klrl.envs.families import FAMILIES
from klrl.lifelong.learner import LifelongPG
from klrl.lifelong.skills import SkillSet
from klrl.studies.kernel_choice import compare_kernel_choices
from klrl.studies.report import Report
from klrl.studies.runs import Run
from klrl.studies.streams import LEARNERS, Protocol, Trace, retention, sizes
from klrl.studies.transfer_plots import plot_atoms, plot_codes, plot_curves
from klrl.studies.transfer_tables import Results, summarise, transfer_tables

_FAMILIES = "physics", "sign", "four goals", "any goal", "swing-up", "hovercraft"
_PICTURED_FAMILY = "four goals"


@dataclass(frozen=True)
class Size:
    families: tuple[str, ...]
    libraries: int  # Each family has this many independent libraries, and each baseline has one.
    earlier: int  # A library learns this many tasks before it meets new ones.
    new: int  # Each of this many new tasks is learned by a copy of the library.
    new_for_baselines: int
    stream: int  # Forgetting and memory are measured after this many tasks.
    steps: int
    episodes: int


FULL = Size(_FAMILIES, 4, 16, 50, 25, 50, steps=20_000, episodes=50)
QUICK = Size((_PICTURED_FAMILY,), 1, 12, 6, 2, 12, steps=8000, episodes=10)


def reproduce(run: Run) -> Report:
    size = QUICK if run.quick else FULL
    results: Results = {}
    for family in size.families:
        protocol = Protocol(FAMILIES[family], size.steps, size.episodes)
        results[family], skills = _family(run, family, protocol, size)
        if family == _PICTURED_FAMILY:
            pictured = skills
    choice_table, choice = compare_kernel_choices(run)
    summary = summarise(results, size.steps)
    return Report(
        [*transfer_tables(summary, size.steps), choice_table],
        {"settings": asdict(size), "summary": summary, "kernel_choice": choice, "tasks": results},
        {
            "curves": plot_curves(results, protocol.curve_steps),
            "atoms": plot_atoms(pictured, *_pendulum_grid()),
            "codes": plot_codes(pictured),
        },
    )


def _family(run: Run, name: str, protocol: Protocol, size: Size) -> tuple[dict[str, Any], SkillSet]:
    family_seed = derive_seed(run.seed, _FAMILIES.index(name))
    seeds = [derive_seed(family_seed, library) for library in range(size.libraries)]
    new_tasks = [task for seed in seeds for task in _tasks(seed, size.stream, size.new)]
    scratch = run.map(f"{name}, scratch", protocol.scratch, [(task,) for task in new_tasks])
    references = {task: trace["reference"] for task, trace in zip(new_tasks, scratch, strict=True)}

    jobs = [("library", seed, size.new) for seed in seeds]
    jobs += [
        (method, seeds[0], size.new_for_baselines) for method in LEARNERS if method != "library"
    ]
    outcomes = run.map(name, _one_learner, [(protocol, size, references, *job) for job in jobs])
    results: dict[str, Any] = {"scratch": {"traces": scratch}}
    for (method, *_), (outcome, _skills) in zip(jobs, outcomes, strict=True):
        for field, values in outcome.items():
            results.setdefault(method, {}).setdefault(field, []).extend(values)
    return results, outcomes[0][1]


def _tasks(seed: int, first: int, count: int) -> list[int]:
    return [derive_seed(seed, number) for number in range(first, first + count)]


def _one_learner(
    protocol: Protocol, size: Size, references: dict[int, float], method: str, seed: int, new: int
) -> tuple[dict[str, Any], SkillSet]:
    learner, stream = LEARNERS[method](seed), _tasks(seed, 0, size.stream)
    on_arrival: list[float] = []
    traces: list[Trace] = []
    for number, task in enumerate(stream):
        learner.learn(protocol.env(task), size.steps, number)
        on_arrival.append(protocol.judge(task)(learner.policy(number)))
        if number + 1 == size.earlier:
            for fresh in _tasks(seed, size.stream, new):
                clone = LifelongPG.from_library(learner.library, rng=fresh)
                traces.append(protocol.learn(clone, fresh, "new", references[fresh]))
    outcome = retention(protocol, learner, stream, on_arrival)
    return outcome | {"traces": traces, "sizes": [sizes(learner)]}, learner.export()


def _pendulum_grid() -> tuple[Any, Any, tuple[str, str]]:
    angle, speed = (
        a.ravel() for a in np.meshgrid(np.linspace(-np.pi, np.pi, 49), np.linspace(-8, 8, 49))
    )
    observations = np.column_stack([np.cos(angle), np.sin(angle), speed])
    return observations, np.column_stack([angle, speed]), ("observed angle", "speed")
