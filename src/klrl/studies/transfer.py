"""Whether a library of models controls a new task well in its first episode, and keeps old ones."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, cast

from klrl._seeds import derive_seed
from klrl.agents.dyna.agent import GPDyna
from klrl.envs.families import FAMILIES, TaskFamily
from klrl.lifelong.learner import LifelongPG
from klrl.lifelong.models.dyna_library import DynaLibrary
from klrl.studies.library_plots import plot_codes_by_parameter, plot_first_episodes, plot_policies
from klrl.studies.model_tables import model_tables
from klrl.studies.report import Report
from klrl.studies.runs import Run
from klrl.studies.streams import Protocol, stored_size
from klrl.studies.transfer_plots import plot_curves
from klrl.studies.transfer_tables import Results

_FAMILIES = "any goal", "wide swing-up", "drone"

Outcome = dict[str, Any]  # One library's part of the results.


@dataclass(frozen=True)
class Size:
    libraries: int = 2  # Each family has this many independent libraries.
    earlier: int = 16  # A library learns this many tasks before it meets new ones.
    first_steps: int = 2000  # The first two of those tasks get this many steps each.
    steps: int = 600  # The others get this many.
    new: int = 5  # Each of this many new tasks is learned by a copy of the library.
    new_steps: int = 600
    scratch_steps: int = 2000
    further: int = 10  # These get only one episode, with the library and from the nearest task.
    episodes: int = 10


FULL = Size()
QUICK = Size(1, earlier=4, first_steps=1000, steps=400, new=1, scratch_steps=1000, further=1)


def reproduce(run: Run) -> Report:
    """Compare each family's libraries with learning from scratch, and from the nearest task."""
    names, size = (_FAMILIES[:1], QUICK) if run.quick else (_FAMILIES, FULL)
    jobs = [(FAMILIES[name], seed, size) for name in names for seed in seeds_of(run, name, size)]
    outcomes, learners = zip(*run.map("libraries", one_library, jobs), strict=True)
    results: Results = {
        name: merged(outcomes[number * size.libraries :][: size.libraries])
        for number, name in enumerate(names)
    }

    (family, seed, _), learner = jobs[0], learners[0]  # Two of the figures show this library.
    protocol = Protocol(family, size.scratch_steps, size.episodes, GPDyna)
    params = {number: protocol.params(derive_seed(seed, number)) for number in range(size.earlier)}
    trained = {name: {m: each[m] for m in ("scratch", "library")} for name, each in results.items()}
    return Report(
        model_tables(results),
        {"settings": asdict(size), "tasks": results},
        {
            "first-episode": plot_first_episodes(results),
            "curves": plot_curves(trained, protocol.curve_steps, size.new_steps),
            "codes": plot_codes_by_parameter(learner, params),
            "policies": plot_policies(learner),
        },
    )


def seeds_of(run: Run, name: str, size: Size) -> list[int]:
    """One for each of a family's libraries."""
    return [derive_seed(run.seed, *name.encode(), number) for number in range(size.libraries)]


def merged(outcomes: Iterable[Outcome]) -> Outcome:
    whole: Outcome = {}
    for outcome in outcomes:
        for method, fields in outcome.items():
            for field, values in fields.items():
                whole.setdefault(method, {}).setdefault(field, []).extend(values)
    return whole


def one_library(family: TaskFamily, seed: int, size: Size) -> tuple[Outcome, LifelongPG]:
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

    unseen = [derive_seed(seed, size.earlier + n) for n in range(size.new + size.further)]
    new_tasks, further_tasks = unseen[: size.new], unseen[size.new :]
    scratch = [protocol.scratch(task) for task in new_tasks]
    outcome: Outcome = {"scratch": {"traces": scratch}}
    # The nearest task is a control for the first episode only.
    for method, start, steps in (("nearest", "nearest", 1), ("library", "code", size.new_steps)):
        library = cast(DynaLibrary, learner.library).with_settings(start=start, rehearsals=0)
        traces = []
        for task, alone in zip(new_tasks, scratch, strict=True):
            copy = LifelongPG.from_library(library, rng=task)
            traces.append(protocol.learn(copy, task, "new", alone["reference"], steps))
        further = [_first_return(protocol, library, task) for task in further_tasks]
        outcome[method] = {"traces": traces, "further": further}
    sizes = {"tasks": size.earlier, "library": learner.nbytes, "stored": stored}
    outcome["library"] |= {"on_arrival": on_arrival, "at_end": at_end, "sizes": [sizes]}
    return outcome, learner


def _first_return(protocol: Protocol, library: DynaLibrary, task: int) -> float:
    env = protocol.recorded(task)
    library.make_agent(None, env, rng=task).learn(1)
    return sum(env.rewards)
