"""Policy iteration in the model. A sweep imagines paths, fits V to them, and moves the policy."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.dyna.basis import Basis
from klrl.agents.dyna.critic import fit_value
from klrl.agents.dyna.improvement import LookAhead, better_actions, better_scores
from klrl.agents.dyna.starts import draw_starts
from klrl.agents.dyna.world import World
from klrl.kernels import Kernel
from klrl.parts.functions import constant_function, fit_function, with_unused_inputs
from klrl.parts.scaling import gradient_metric, unit_variance_scaler

_REAL_STEPS_PER_POINT = 20
_IMITATION_POINTS = 30
_GRADIENT_SAMPLE, _METRIC_RATE = 300, 0.15


@dataclass(frozen=True)
class Plan(Stateful, saved_as="Plan"):
    """A policy gives continuous actions before they are clipped, or scores for discrete ones."""

    _saved = entries(
        "value", "policy", "mean_policy", "metric", "step_size", "error", "move", "replay_share"
    )

    value: _core.KernelFunction
    policy: _core.KernelFunction
    mean_policy: _core.KernelFunction  # It averages the last few sweeps, to remove their noise.
    metric: Array  # This d × d matrix measures distances between standardised states.
    step_size: float  # The next sweep moves an action by at most this much.
    # The rest are the last sweep's diagnostics.
    error: float = 0.0
    move: float = 0.0
    replay_share: float = 0.0

    @classmethod
    def blank(cls, kernel: Kernel, observed: int, centre: Array, step_size: float) -> Self:
        value, policy = (constant_function(kernel, observed, x) for x in (np.zeros(1), centre))
        return cls(value, policy, policy, np.eye(observed) / observed, step_size)

    def widened(self, count: int) -> Self:
        """The same plan, for states with `count` more columns."""
        value, policy, mean_policy = (
            with_unused_inputs(each, count) for each in (self.value, self.policy, self.mean_policy)
        )
        metric = np.eye(len(self.metric) + count) / (len(self.metric) + count)
        return replace(self, value=value, policy=policy, mean_policy=mean_policy, metric=metric)


def imitating(plan: Plan, world: World) -> Plan:
    """Starts by behaviour cloning, so that the first paths stay near the data."""
    memory, actions = world.model.memory, world.replay.actions
    observations = world.replay.states[:, : memory.observed]
    scaler = unit_variance_scaler(_core.ColumnScales(observations))
    policy = fit_function(world.kernel, scaler, observations, actions, _IMITATION_POINTS)
    policy = with_unused_inputs(policy, memory.size)
    return replace(plan, policy=policy, mean_policy=policy, step_size=world.settings.step_size)


def improve(plan: Plan, world: World, sweeps: int, rng: np.random.Generator) -> Plan:
    settings, paths = world.settings, None
    points = max(len(world.replay) // _REAL_STEPS_PER_POINT, settings.min_size)
    points = min(points, settings.max_size)
    path_count = max(points * settings.steps_per_point // settings.path_length, 1)
    for _ in range(sweeps):
        # Evaluate: fit V to the returns of imagined paths.
        paths = _imagine(plan, world, path_count, paths, rng)
        metric = _moved_metric(plan, world, paths.states, rng)
        basis = Basis(world, paths.states, metric, points, rng)
        value, error = fit_value(plan.value, world, paths, basis)

        # Improve: find better actions at those states, and regress both policies on them.
        q = LookAhead(world, paths, plan.policy, value)
        if world.bounds:
            step = better_actions(q, world.bounds.unit, plan.step_size)
        else:
            step = better_scores(q, plan.step_size)
        share = settings.averaging if plan.policy.size else 1
        centre = plan.policy.offset
        means = share * step.targets + (1 - share) * plan.mean_policy(paths.states)
        fits = basis.fit(np.hstack([step.targets - centre, means - centre]))
        policy, mean_policy = (basis.function(each, centre) for each in np.hsplit(fits, 2))

        replay_share = 1 - paths.continues.sum() / max((paths.continues + paths.rejoins).sum(), 1)
        plan = Plan(value, policy, mean_policy, metric, step.size, error, step.move, replay_share)
    return plan


def refine(plan: Plan, world: World, rng: np.random.Generator) -> Plan:
    """Improves a plan's mean policy, in finer steps and with less noise."""
    settings = world.settings
    fine = replace(settings, step_size=settings.step_size / 2, averaging=0.5)
    step_size = min(plan.step_size, settings.step_size / (2 if world.bounds else 8))
    start = replace(plan, policy=plan.mean_policy, step_size=step_size)
    return improve(start, world._replace(settings=fine), fine.refining_sweeps, rng)


def _imagine(
    plan: Plan, world: World, count: int, earlier: _core.RollOut | None, rng: np.random.Generator
) -> _core.RollOut:
    settings = world.settings
    level = settings.path_noise * plan.step_size
    # This is each action's σ, or ε for discrete actions, which is 1 until there is a policy.
    noise = (
        level * world.bounds.unit if world.bounds else np.array([level if plan.policy.size else 1])
    )
    return _core.roll_out(
        world.simulator,
        plan.policy,
        *draw_starts(world.replay, world.other_starts, settings.crossover_share, 4 * count, rng),
        count,
        settings.path_length,
        noise,
        settings.model_tolerance,
        settings.restart_chance,
        int(rng.integers(2**63)),
        world.bonus,
        earlier,
    )


def _moved_metric(plan: Plan, world: World, states: Array, rng: np.random.Generator) -> Array:
    """Moves towards the directions in which V and the policy vary."""
    if not plan.policy.size:
        return plan.metric
    sample = states[rng.permutation(len(states))[:_GRADIENT_SAMPLE]]
    # One random mix of the policy's outputs for each state stands in for its whole Jacobian.
    mixes = rng.standard_normal((len(sample), len(plan.policy.offset)))
    gradients = [
        plan.value.pull_back(sample, np.ones((len(sample), 1))),
        plan.policy.pull_back(sample, mixes / world.bounds.unit if world.bounds else mixes),
    ]
    latest = gradient_metric(np.stack(gradients, axis=1), world.replay.scales)
    return plan.metric + _METRIC_RATE * (latest - plan.metric)
