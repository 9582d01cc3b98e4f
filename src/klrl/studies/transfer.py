"""Whether a library of models makes new tasks cheaper, and old ones better."""

from dataclasses import asdict, dataclass
from typing import Any, cast

from klrl._seeds import derive_seed
from klrl.agents.dyna.agent import GPDyna
from klrl.envs.families import FAMILIES, TaskFamily
from klrl.lifelong.learner import LifelongPG
from klrl.lifelong.models.dyna_library import DynaLibrary
from klrl.studies.library_plots import plot_codes_by_parameter, plot_policies
from klrl.studies.model_tables import model_tables
from klrl.studies.report import Report
from klrl.studies.runs import Run
from klrl.studies.streams import Protocol, stored_size
from klrl.studies.transfer_plots import plot_curves
from klrl.studies.transfer_tables import Results

_FAMILIES = "any goal", "swing-up", "wide swing-up", "hovercraft", "tanks"


@dataclass(frozen=True)
class Size:
    libraries: int = 2  # Each family has this many independent libraries.
    earlier: int = 16  # A library learns this many tasks before it meets new ones.
    first_steps: int = 3000  # The first two of those tasks get this many steps each.
    steps: int = 1000  # The others get this many.
    new: int = 5  # Each of this many new tasks is learned by a copy of the library.
    new_steps: int = 400
    scratch_steps: int = 3000
    episodes: int = 20


FULL = Size()
QUICK = Size(1, earlier=4, first_steps=1000, steps=400, new=1, scratch_steps=1000, episodes=5)


def reproduce(run: Run) -> Report:
    names, size = (_FAMILIES[:1], QUICK) if run.quick else (_FAMILIES, FULL)
    return study(run, {name: FAMILIES[name] for name in names}, size)


def study(run: Run, families: dict[str, TaskFamily], size: Size) -> Report:
    """Compare each family's libraries with learning from scratch, and from the nearest task."""
    jobs = [
        (name, family, derive_seed(run.seed, *name.encode(), library))
        for name, family in families.items()
        for library in range(size.libraries)
    ]
    outcomes = run.map("libraries", _one_library, [(*job[1:], size) for job in jobs])
    results: Results = {name: {} for name in families}
    for (name, *_), (outcome, _learner) in zip(jobs, outcomes, strict=True):
        for method, fields in outcome.items():
            for field, values in fields.items():
                results[name].setdefault(method, {}).setdefault(field, []).extend(values)

    (_, family, seed), (_, learner) = jobs[0], outcomes[0]  # The figures show this library.
    protocol = Protocol(family, size.scratch_steps, size.episodes, GPDyna)
    params = {number: protocol.params(derive_seed(seed, number)) for number in range(size.earlier)}
    return Report(
        model_tables(results, size.libraries, size.scratch_steps),
        {"settings": asdict(size), "tasks": results},
        {
            "curves": plot_curves(results, protocol.curve_steps, size.new_steps),
            "codes": plot_codes_by_parameter(learner, params),
            "policies": plot_policies(learner),
        },
    )


def _one_library(family: TaskFamily, seed: int, size: Size) -> tuple[dict[str, Any], LifelongPG]:
    protocol = Protocol(family, size.scratch_steps, size.episodes, GPDyna)
    learner, on_arrival, stored = LifelongPG(agent=GPDyna, rng=seed), [], 0
    stream = [derive_seed(seed, number) for number in range(size.earlier)]
    for number, task in enumerate(stream):
        learner.learn(protocol.env(task), size.first_steps if number < 2 else size.steps, number)
        on_arrival.append(protocol.judge(task)(learner.policy(number)))
        stored += stored_size(learner)
    # Without its agent, the last task is also judged by the policy that the library stores.
    learner = LifelongPG.from_library(learner.library, rng=seed)
    at_end = [protocol.judge(task)(learner.policy(number)) for number, task in enumerate(stream)]

    new_tasks = [derive_seed(seed, size.earlier + number) for number in range(size.new)]
    scratch = [protocol.scratch(task) for task in new_tasks]
    outcome: dict[str, Any] = {"scratch": {"traces": scratch}}
    for method, start in (("library", "code"), ("nearest", "nearest")):
        library = cast(DynaLibrary, learner.library).with_settings(start=start, rehearsals=0)
        traces = []
        for task, alone in zip(new_tasks, scratch, strict=True):
            copy = LifelongPG.from_library(library, rng=task)
            traces.append(protocol.learn(copy, task, "new", alone["reference"], size.new_steps))
        outcome[method] = {"traces": traces}
    sizes = {"tasks": size.earlier, "library": learner.nbytes, "stored": stored}
    outcome["library"] |= {"on_arrival": on_arrival, "at_end": at_end, "sizes": [sizes]}
    return outcome, learner
