"""Adds what an agent has learned of a task to the library of models."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from klrl._checks import Array
from klrl.agents.dyna.agent import GPDyna
from klrl.kernels import RBF
from klrl.lifelong.models.library import ModelLibrary
from klrl.lifelong.models.rehearsal import pruned
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import ModelledTask, Steps, pack
from klrl.models.features import Features
from klrl.models.memory import TapMemory
from klrl.models.regression import OutputGPs
from klrl.models.replay import Replay
from klrl.models.ridge import robust_weights
from klrl.parts.functions import even_sample
from klrl.parts.task_names import TaskName

_KEPT_STARTS, _METRIC_POINTS = 8, 100
# The library stores up to 32·task_states steps, split evenly, and at least task_states/3 a task.
_UNTHINNED_TASKS, _MIN_SHARE = 32, 1 / 3
_OUTLIER_WEIGHT = 0.2  # A step whose robust weight is below this is not stored.
_DENSITY_SAMPLE = 500
_DENSITY_BANDWIDTH = 0.2  # It is relative to the points' total standard deviation.


def with_task(
    library: ModelLibrary | None,
    name: TaskName,
    agent: GPDyna,
    settings: LifelongDynaSettings,
    rng: np.random.Generator,
) -> ModelLibrary:
    learner = agent.learner
    replay = Replay.of(learner.buffer, learner.bounds)
    steps = Steps.of(replay, agent.memory)
    library = library and _with_memory(library, agent.memory, steps, rng)
    known, firsts = library and library.tasks.get(name), replay.segment_starts
    starts = replay.states[firsts[~np.r_[False, replay.chained[:-1]][firsts]]]
    horizon = int(np.diff(firsts, append=len(replay)).max())
    if known:
        steps, starts = known.steps.then(steps), np.vstack([known.starts, starts])
        horizon = max(horizon, known.horizon)

    units, (kept, metrics) = steps.outputs.std(axis=0), _sample_and_metrics(steps, settings, rng)
    task = ModelledTask(
        *pack(kept),
        starts[-_KEPT_STARTS:],
        horizon,
        learner.state.policy,
        learner.state.candidates.score,
        learner.noise,
        agent.interface,
        agent.num_timesteps,
        agent.num_segments,
        max(each.rehearsed_at for each in library.tasks.values()) + 1 if library else 0,
    )
    if library:
        share = 1 / (len(library.tasks) + 1)
        *metrics, units = (
            old + share * (new - old)
            for old, new in zip([*library.metrics, library.units], [*metrics, units], strict=True)
        )
        library = replace(library, tasks=library.tasks | {name: task}, metrics=metrics, units=units)
    else:
        library = ModelLibrary(settings, {name: task}, agent.memory, metrics, units)
    return pruned(_thinned(library, rng).refitted(name, rng), name, rng)


def _thinned(library: ModelLibrary, rng: np.random.Generator) -> ModelLibrary:
    """Drop some of each task's steps, because the atoms need fewer when more tasks share them."""
    if (share := max(_UNTHINNED_TASKS / len(library.tasks), _MIN_SHARE)) >= 1:
        return library
    count = math.ceil(share * library.settings.task_states)
    tasks = {name: each.thinned(count, rng) for name, each in library.tasks.items()}
    return replace(library, tasks=tasks)


def _sample_and_metrics(
    steps: Steps, settings: LifelongDynaSettings, rng: np.random.Generator
) -> tuple[Steps, list[Array]]:
    """The steps worth keeping, and the metrics of small models of the dynamics and the payoffs."""
    options, ((x, y), payoffs) = settings.agent.cautious(0), steps.rows
    change = OutputGPs.fit(None, x, y, _METRIC_POINTS, options, rng, likelihood="robust")
    paid = OutputGPs.fit(None, *payoffs, _METRIC_POINTS, options, rng)
    errors = (change(x) - y) / np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), np.inf)
    usual = np.flatnonzero(robust_weights(errors, 2 * options.outlier_error) > _OUTLIER_WEIGHT)
    points = Features.spanning(x, change.shared_metric, 1, 0.0, rng).scaler(x[usual])
    rows = usual[_spread_sample(points, settings.task_states, rng)]
    return steps.at(rows), [change.shared_metric, paid.shared_metric]


def _spread_sample(points: Array, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Sorted row numbers, sampled less often where the points are dense, such as near a goal."""
    others = points[even_sample(len(points), _DENSITY_SAMPLE)]
    kernel = RBF(_DENSITY_BANDWIDTH * math.sqrt(points.var(axis=0).sum()) or 1.0)
    densities = kernel.matvec(points, others, np.ones(len(others)))
    return np.sort(np.argsort(rng.exponential(size=len(points)) * (1 + densities))[:count])


def _with_memory(
    library: ModelLibrary, memory: TapMemory, steps: Steps, rng: np.random.Generator
) -> ModelLibrary:
    """The library, with any taps that a task has added to its memory."""
    first = memory.observed + library.memory.size
    if not (taps := steps.states[:, first:]).size:
        return library
    where, (of_dynamics, of_payoffs) = [first] * taps.shape[1], library.metrics
    return replace(
        library,
        tasks={name: each.widened(taps, rng) for name, each in library.tasks.items()},
        memory=memory,
        metrics=[np.insert(np.insert(of_dynamics, where, 0, axis=0), where, 0, axis=1), of_payoffs],
    )
