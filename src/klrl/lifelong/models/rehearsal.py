"""Improves and prunes a known task's policy in its coded model, with no real steps."""

import math

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl.agents.dyna.policy_iteration import improve, refine
from klrl.agents.dyna.world import World
from klrl.kernels import Kernel, kernel_from_state
from klrl.lifelong.models.coding import fit_code
from klrl.lifelong.models.library import ModelLibrary
from klrl.models.dynamics import Model
from klrl.parts.data_pruning import prune_on_rows
from klrl.parts.functions import even_sample
from klrl.parts.paired_test import paired_lead
from klrl.parts.task_names import TaskName

_JUDGED_STARTS, _Z_THRESHOLD = 40, 2.0
_MAX_ROUNDS = 3  # A rehearsal goes on while each round gains, up to this many.
_POLICY_SIZES, _VALUE_SIZE = (50, 100, 200), 60
_PRUNING_NOISE, _PRUNING_STEPS = 0.1, 75  # of a path from each start, whose states guide pruning


def rehearsed(library: ModelLibrary, name: TaskName, kernel: Kernel, seed: int) -> ModelLibrary:
    """Trains the task in its model alone. Only a clearly better policy replaces its own."""
    settings, task, rng = library.settings, library.tasks[name], np.random.default_rng(seed)
    latest = max(each.rehearsed_at for each in library.tasks.values())
    world, error = _world(library, name, kernel, rng)
    library = library.with_changed(name, rehearsed_at=latest + 1)
    if error > settings.trusted_error:
        return library
    best, before = task.plan(settings.agent.step_size), _returns(task.policy, world)
    after, margin = before, settings.rehearsal_gain * abs(before.mean())
    for _ in range(_MAX_ROUNDS):
        plan = refine(improve(best, world, settings.agent.sweeps, rng), world, rng)
        returns = _returns(plan.mean_policy, world)
        if returns.mean() <= after.mean() + settings.rehearsal_gain * abs(after.mean()):
            break
        best, after = plan, returns
    if not paired_lead(after, before).is_ahead(_Z_THRESHOLD, margin=margin):
        return library
    changes = {"policy": best.mean_policy, "value": best.value, "metric": best.metric}
    return pruned(library.with_changed(name, **changes), name, kernel, rng)


def pruned(
    library: ModelLibrary, name: TaskName, kernel: Kernel, rng: np.random.Generator
) -> ModelLibrary:
    """KOMP prunes the task's V, and its policy as far as each of its simulated returns allows.

    A fragile policy's mean return may stay the same by chance, while its episodes do not.
    """
    settings, task = library.settings, library.tasks[name]
    world, error = _world(library, name, kernel, rng)
    states = np.vstack([_visited(task.policy, world, rng), task.steps.states])
    policy, value = (
        task.policy,
        _smaller(task.value, _VALUE_SIZE, np.vstack([states, world.other_starts])),
    )
    if error <= settings.trusted_error:
        returns = _returns(policy, world)
        smaller = (_smaller(task.policy, size, states) for size in _POLICY_SIZES)
        tolerance = settings.pruning_loss * abs(returns.mean())
        policy = next(
            (p for p in smaller if np.abs(_returns(p, world) - returns).mean() <= tolerance), policy
        )
    return library.with_changed(name, policy=policy, value=value)


def _world(
    library: ModelLibrary, name: TaskName, kernel: Kernel, rng: np.random.Generator
) -> tuple[World, float]:
    """The task's coded model with a residual for its stored steps, and the error without that."""
    steps, memory, bounds = library.tasks[name].steps, library.memory, library.bounds
    code = fit_code(library.evidence(steps.ordinary))
    replay = library.lend_to(steps.replay(memory, library.interface.actions.count), memory)
    settings = library.settings.agent
    model = Model.fit(
        None, replay, memory, bounds, settings, rng, prior=library.model(code, memory)
    )
    return World.of(replay, model, bounds, kernel, settings, None, rng), code.error


def _starts(world: World) -> Array:
    assert world.replay.borrowed
    starts = world.replay.borrowed.starts
    return starts[even_sample(len(starts), _JUDGED_STARTS)]


def _returns(policy: _core.KernelFunction, world: World) -> Array:
    return _core.imagined_returns(world.simulator, policy, _starts(world), world.replay.min_horizon)


def _visited(policy: _core.KernelFunction, world: World, rng: np.random.Generator) -> Array:
    starts, noise = (
        _starts(world),
        _PRUNING_NOISE * (world.bounds.unit if world.bounds else np.ones(1)),
    )
    return _core.roll_out(
        world.simulator,
        policy,
        starts,
        anchors=[-1] * len(starts),
        paths=_JUDGED_STARTS,
        length=_PRUNING_STEPS,
        noise=noise,
        tolerance=math.inf,
        restart_chance=0,
        seed=int(rng.integers(2**63)),
    ).states


def _smaller(function: _core.KernelFunction, size: int, states: Array) -> _core.KernelFunction:
    if function.size <= size:
        return function
    kernel, rows = kernel_from_state(function.kernel.state()), function.scaler(states)
    points, weights, _ = prune_on_rows(
        kernel, function.points, function.coefficients, rows, 0, size
    )
    return _core.KernelFunction(function.kernel, function.scaler, points, weights, function.offset)
