"""Adds what an agent has learned of a task to the library of models."""

import math
from dataclasses import replace

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl.agents.dyna.agent import GPDyna
from klrl.kernels import RBF
from klrl.lifelong.models.coding import latest_change
from klrl.lifelong.models.library import ModelLibrary
from klrl.lifelong.models.rehearsal import pruned
from klrl.lifelong.models.settings import LifelongDynaSettings
from klrl.lifelong.models.task import ModelledTask, Steps, pack, sample
from klrl.models.replay import Replay
from klrl.models.ridge import robust_weights
from klrl.parts.functions import even_sample, reading
from klrl.parts.scaling import unit_variance_scaler
from klrl.parts.task_names import TaskName

_KEPT_STARTS = 8
# The library stores up to 20·task_states steps, split evenly, and at least task_states/5 a task.
_UNTHINNED_TASKS, _MIN_SHARE = 20, 1 / 5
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
    learner, state = agent.learner, agent.learner.state
    replay, observed = learner.replay(learner.experience()), state.memory.observed
    periods = state.model.periods[:observed] if state.model else np.zeros(observed)
    library = library or ModelLibrary(settings, {}, state.memory, periods)
    memory, periods = library.memory.joined(state.memory), np.maximum(library.periods, periods)
    steps = Steps.of(replay, memory, periods).without(settings.agent.ignored)
    shared = np.arange(observed + library.memory.size)
    tasks = {key: each.placed(shared, steps.states, rng) for key, each in library.tasks.items()}

    steps, firsts = steps.at(_is_usual(steps, replay, agent)), replay.segment_starts
    starts = replay.states[firsts[~replay.follows[firsts]]]
    horizon = int(np.diff(firsts, append=len(replay)).max())
    if known := tasks.get(name):
        steps, starts = known.steps.then(steps), np.vstack([known.starts, starts])
        horizon = max(horizon, known.horizon)
    if library.atoms:  # Steps from before a change describe another machine.
        evidence = library.evidence(steps._replace(states=steps.states[:, shared]))
        steps = steps.at(slice(latest_change(evidence), None))

    taps = [observed + memory.taps.index(tap) for tap in state.memory.taps]
    own, width = np.array([*range(observed), *taps]), observed + memory.size
    supervisor, plan = agent.supervisor, state.refined
    tasks[name] = ModelledTask(
        *pack(steps.at(sample(_sparseness(steps), steps.ended, settings.task_states, rng))),
        starts[-_KEPT_STARTS:],
        horizon,
        reading(state.policy, own, width),
        reading(plan.value, own, width),
        plan.metric if np.array_equal(own, np.arange(width)) else np.eye(width) / width,
        plan.replay_share,
        learner.noise,
        agent.interface,
        agent.num_timesteps,
        agent.num_segments,
        max((each.rehearsed_at + 1 for each in tasks.values()), default=0),
        is_supervised=supervisor is not None,
        proven=agent.policy if supervisor and (supervisor.winner or supervisor.incumbent) else None,
    )
    library = replace(library, tasks=tasks, memory=memory, periods=periods)
    return pruned(_thinned(library, rng).refitted(name, rng), name, agent.kernel, rng)


def _is_usual(steps: Steps, replay: Replay, agent: GPDyna) -> Mask:
    """Jumps that even the agent's own model misses would distort the atoms."""
    if not (model := agent.learner.state.model):
        return replay.is_inlier
    changes, inputs = (
        steps.outputs[:, :-2],
        np.c_[replay.remembered(model.memory)[0], replay.actions],
    )
    spreads = changes.std(axis=0)
    errors = (model.change(inputs) - changes) / np.where(spreads > 0, spreads, np.inf)
    weights = robust_weights(errors, 2 * agent.settings.outlier_error)
    return replay.is_inlier & (steps.ended | (weights > _OUTLIER_WEIGHT))


def _thinned(library: ModelLibrary, rng: np.random.Generator) -> ModelLibrary:
    """Drop some of each task's steps, because the atoms need fewer when more tasks share them."""
    if (share := max(_UNTHINNED_TASKS / len(library.tasks), _MIN_SHARE)) >= 1:
        return library
    count = math.ceil(share * library.settings.task_states)
    tasks = {name: each.thinned(count, rng) for name, each in library.tasks.items()}
    return replace(library, tasks=tasks)


def _sparseness(steps: Steps) -> Array:
    """It is low where the steps are dense, such as near a goal."""
    inputs = steps.rows[0].inputs
    points = unit_variance_scaler(_core.ColumnScales(inputs))(inputs)
    others = points[even_sample(len(points), _DENSITY_SAMPLE)]
    return 1 / (1 + RBF(_DENSITY_BANDWIDTH).matvec(points, others, np.ones(len(others))))
