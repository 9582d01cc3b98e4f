"""Pairs real stretches with what another controller would have cost on the same disturbances."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit  # type: ignore[import-untyped]

from klrl._checks import Array
from klrl.agents.supervision.reference import Reference
from klrl.control.fixed_policy import ControlLaw
from klrl.control.policy import best_legal
from klrl.envs.actions import one_hot
from klrl.models.memory import Memory
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds
from klrl.parts.paired_test import paired_lead

_BLOCK_STEPS = 100  # whose costs count as one sample
_LUCKIEST_DEMAND = 4.0  # standard errors
_UNSEEN_RATIO = 1.3  # of the cost of a bad block that the trial has yet to meet


class PlantModel(Protocol):
    """What the supervisor asks of a learner's model. Its states are those of `memory`."""

    @property
    def memory(self) -> Memory: ...

    def changes(self, states: Array, actions: Array) -> Array:
        """The expected change of the observation."""

    def payoffs(self, states: Array, actions: Array, next_states: Array) -> tuple[Array, Array]:
        """Each step's expected reward, and the chance that it terminates the episode."""


class Comparison(NamedTuple):
    """One controller's cost over another's."""

    ratio: float
    upper_bound: float


class Unpaired(NamedTuple):
    ratio: float
    error: float  # the standard error of its logarithm


def compare(costs: Array, opponent: Array, risk: float) -> Comparison:
    """From the paired costs of some blocks. The bound is Student's, by the delta method.

    The bound counts one more block of typical size that goes badly, so that a few blocks that
    happen to agree are not enough, and a small gain needs a long trial.
    """
    if not (typical := opponent.mean()) > 0:
        return Comparison(np.inf, np.inf)
    own, other = np.r_[costs, _UNSEEN_RATIO * typical], np.r_[opponent, typical]
    cautious = own.sum() / other.sum()
    error = paired_lead(own, cautious * other).standard_error / typical
    bound = cautious + stdtrit(len(costs), 1 - risk) * error
    return Comparison(float(costs.mean() / typical), float(bound))


def compare_unpaired(costs: Array, demand: Array, usual: Array, usual_demand: Array) -> Unpaired:
    """Real costs against the baseline's real `usual` ones, by regression on each block's demand.

    The demand is any figure that does not depend on who acted. A good one takes out the luck of
    the setpoints, and a poor one leaves the plain means, so no model can bias this comparison.
    A demand that is higher than luck could make it is the model's fault, and counts for nothing.
    """
    centred = usual_demand - usual_demand.mean()
    slope = max(centred @ usual / (centred @ centred), 0) if centred.any() else 0
    shift, root = demand.mean() - usual_demand.mean(), np.sqrt(1 / len(costs) + 1 / len(usual))
    if shift > _LUCKIEST_DEMAND * usual_demand.std() * root:
        slope = 0
    expected = usual.mean() + slope * shift
    if not expected > 0:
        return Unpaired(np.inf, np.inf)
    deviation = (usual - slope * centred).std() / usual.mean()
    return Unpaired(float(costs.mean() / expected), float(deviation * root))


class Scenarios:
    """Real stretches, whose costs come as means over blocks, in the same order for any controller.

    A step's disturbance is whatever the model fails to predict of it. A stretch that terminated
    runs on to the full length without disturbances, as another controller might have lasted.
    """

    def __init__(
        self,
        stretches: list[NDArray[np.intp]],
        replay: Replay,
        model: PlantModel,
        reference: Reference,
        bounds: ActionBounds | None,
    ) -> None:
        self._replay, self._model, self._bounds = replay, model, bounds
        self._best = reference.best_reward
        self._firsts = np.array([rows[0] for rows in stretches])
        lengths = np.array([len(rows) for rows in stretches])
        ended = replay.terminated[self._firsts + lengths - 1]
        self._horizons = np.where(ended, np.maximum(lengths, reference.full_length), lengths)
        # Each of these is steps × stretches.
        times = np.arange(self._horizons.max())[:, None]
        self._is_real = times < lengths
        self._rows = self._firsts + np.minimum(times, lengths - 1)

        rows = np.concatenate(stretches)
        self._states = replay.states_of(model.memory)
        changes = (replay.next_states - replay.states)[rows]
        self._disturbances = np.zeros_like(replay.states)
        self._disturbances[rows] = changes - model.changes(self._states[rows], replay.actions[rows])

    def real_costs(self, rewards: Array) -> Array:
        """Of what really acted, given a reward for each row of the replay."""
        return self._block_means(self._best - rewards[self._rows] * self._is_real)

    def demand(self, clone: ControlLaw) -> Array:
        """The baseline's costs in the model, given only each stretch's start and its setpoints."""
        held = self._replay.held_columns
        setpoint_changes = np.zeros_like(self._disturbances)
        setpoint_changes[:, held] = self._disturbances[:, held]
        return self._relive(clone, setpoint_changes)

    def costs(self, policy: ControlLaw) -> Array:
        """Of `policy` in the model. To leave its range is as bad as the worst ending that has been
        seen, or infinitely bad if none has.
        """
        return self._relive(policy, self._disturbances)

    def _relive(self, policy: ControlLaw, disturbances: Array) -> Array:
        replay, model, observed = self._replay, self._model, self._replay.states.shape[1]
        states, own = self._states[self._firsts], replay.states_of(policy.memory)[self._firsts]
        low, high = replay.scales.low, replay.scales.high
        low, high = low - (high - low), high + (high - low)
        last_rewards = (replay.rewards + replay.reward_excess)[replay.terminated]
        survival, costs = np.ones(len(states)), np.zeros(self._rows.shape)
        for time, (rows, is_real) in enumerate(zip(self._rows, self._is_real, strict=True)):
            actions = self._actions(policy.outputs(own), rows)
            reached = states[:, :observed] + model.changes(states, actions)
            reached = (reached + disturbances[rows] * is_real[:, None]).clip(low, high)
            next_states = model.memory.states(reached, model.memory.carry(states, actions))
            rewards, endings = model.payoffs(states, actions, next_states)
            if np.any(leaves := policy.outside(reached) & (time < self._horizons)):
                if not len(last_rewards):
                    return self._block_means(costs) + np.inf
                rewards[leaves], endings[leaves] = last_rewards.min(), 1
            costs[time] = self._best - survival * rewards
            survival *= 1 - endings
            own = policy.memory.states(reached, policy.memory.carry(own, actions))
            states = next_states
        return self._block_means(costs)

    def _actions(self, outputs: Array, rows: NDArray[np.intp]) -> Array:
        if self._bounds:
            return self._bounds.clip(outputs)
        best = best_legal(outputs, self._replay.legal[rows], 0, None)
        return one_hot(best, outputs.shape[1])

    def _block_means(self, costs: Array) -> Array:
        """Blocks run on from one stretch into the next, so that short stretches share one."""
        in_order = costs.T[np.arange(len(costs)) < self._horizons[:, None]].clip(min=0)
        count = max(round(len(in_order) / _BLOCK_STEPS), 1)
        return np.array([block.mean() for block in np.array_split(in_order, count)])
