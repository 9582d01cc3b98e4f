"""One round of GP fitted-Q: a new dictionary, then Bellman backups regressed on it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.q_iteration.backup import Backup
from klrl.agents.q_iteration.settings import GPFittedQSettings
from klrl.kernels import Kernel
from klrl.parts.functions import (
    constant_function,
    covering_dictionary,
    function_of,
    root_mean_square,
)
from klrl.parts.scaling import learned_relevance, unit_variance_scaler

_ACTION_VARIANCE = 0.12  # This fraction of Q's prior variance is specific to each action.
_NOISE_INFLATION = 30.0  # The targets come from the fit itself, so the evidence understates noise.
_NOISE_RANGE = 1e-4, 10.0  # These limits keep the regression well conditioned.
_MIN_POINTS, _POINTS_PER_ROOT_STEP = 50, 3.0
_MAX_INVERSE_ENTRIES = 8e6  # This limit on actions·points² bounds a fit's memory.


@dataclass(frozen=True, eq=False)
class QFit(Stateful, saved_as="QFit"):
    """Two functions with a value for each action, and what the next fit should know."""

    _saved = entries("explorer", "policy", "relevance", "noise", "rewarded", "error")

    explorer: _core.KernelFunction  # Its prior is optimistic, so it seeks unseen states.
    policy: _core.KernelFunction  # Its prior is pessimistic, so it keeps to known states.
    relevance: Array  # Each observed value has this weight in the metric.
    noise: float = 0.1  # This is the targets' noise variance, divided by the prior variance.
    rewarded: bool = False  # It is true if any reward was not 0.
    error: float = math.nan  # This is the root mean square residual of the policy's last backup.

    @classmethod
    def blank(cls, kernel: Kernel, observed: int, actions: int) -> Self:
        zero = constant_function(kernel, observed, np.zeros(actions))
        return cls(zero, zero, np.ones(observed))


def refit(
    previous: QFit,
    buffer: _core.Buffer,
    kernel: Kernel,
    settings: GPFittedQSettings,
    learns_relevance: bool,
) -> QFit:
    """The fit that follows `previous`, which gives the first values."""
    states, actions = buffer.observations, len(previous.policy.offset)
    scales = _core.ColumnScales(states)
    scaler = unit_variance_scaler(scales, previous.relevance, settings.label_gap)
    inputs = scaler(states)
    dictionary = covering_dictionary(
        kernel, inputs, _point_budget(buffer, actions, settings.max_size)
    )
    variance = float(kernel.diag(dictionary.points).mean()) if dictionary.size else 1.0
    regression = _core.ActionRegression(
        buffer, dictionary, inputs, previous.noise * variance, _ACTION_VARIANCE
    )

    backup = Backup(buffer, settings)
    rewarded = bool(backup.highest > backup.lowest)
    # Values from before the first reward have an arbitrary scale, so they are dropped.
    afresh = previous.policy.size == 0 or rewarded > previous.rewarded

    def iterate(start: _core.KernelFunction, prior: float) -> tuple[Array, Array]:
        """The weights, a row for each action and a last that they share, and the residuals."""
        if afresh:
            values, taken = np.full(len(states), backup.best), np.full(buffer.size, backup.best)
        else:
            values, taken = regression.values_of(start)
        for _ in range(settings.iterations):
            targets = backup.targets(values, taken, prior)
            weights = regression.fit(targets - prior)
            values, taken = (prior + each for each in regression.values(weights))
        return weights, targets - taken

    high = backup.best + settings.optimism * backup.spread
    low = backup.best - settings.pessimism * backup.spread
    optimistic, _ = iterate(previous.explorer, high)
    pessimistic, errors = iterate(previous.policy, low)

    noise, relevance = previous.noise, previous.relevance
    evidence = _evidence_noise(regression, pessimistic / backup.spread, errors / backup.spread)
    if rewarded and math.isfinite(evidence):  # The noise moves halfway there, on a log scale.
        noise = math.sqrt(noise * _NOISE_INFLATION * evidence / variance)
    if learns_relevance:
        shared = function_of(dictionary, pessimistic[-1:].T / backup.spread, np.zeros(1), scaler)
        relevance = learned_relevance(shared, states, scales, relevance, settings.relevance_power)
    return QFit(
        function_of(dictionary, optimistic[:-1].T, np.full(actions, high), scaler),
        function_of(dictionary, pessimistic[:-1].T, np.full(actions, low), scaler),
        relevance,
        float(np.clip(noise, *_NOISE_RANGE)),
        rewarded,
        backup.spread * root_mean_square(errors / backup.spread),
    )


def _point_budget(buffer: _core.Buffer, actions: int, max_size: int) -> int:
    """A fit costs states·points², so few distinct states afford a point for each."""
    affordable = _POINTS_PER_ROOT_STEP * buffer.size / math.sqrt(buffer.state_count)
    storable = math.sqrt(_MAX_INVERSE_ENTRIES / actions)
    return int(min(max(affordable, _MIN_POINTS), storable, max_size))


def _evidence_noise(regression: _core.ActionRegression, weights: Array, errors: Array) -> float:
    """One step of MacKay's evidence maximisation: the errors' variance over the weights'."""
    of_shared, of_actions = regression.degrees_of_freedom()
    of_own = max(of_actions - of_shared, 0.1 * of_actions)
    shared, own = weights[-1], weights[:-1] - weights[-1]
    with np.errstate(all="ignore"):  # The result is not finite if the targets are constant.
        signal = np.square(shared).sum() / of_shared + np.square(own).sum() / of_own
        return float(np.square(errors).sum() / max(len(errors) - of_shared - of_own, 1) / signal)
