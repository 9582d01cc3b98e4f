"""What a plant's recent steps say of a model: whether it still holds, and how far it errs."""

from dataclasses import replace

import numpy as np

from klrl._checks import Array
from klrl.models.identification.fitting import Hypothesis, fit, fit_plainly, misfit
from klrl.models.identification.identified import Identified
from klrl.models.identification.lags import with_order
from klrl.models.identification.narx import Narx
from klrl.models.identification.record import Record
from klrl.models.simulation import paths_along
from klrl.models.trace import Trace

_REACTION_STEPS = 3  # Past its delay, feedback needs about this many steps to answer an upset.
_MARGIN_QUANTILE = 0.995  # A margin covers this share of the model's errors over that time.
_MARGIN_RUNS = 2000
_DIRECTION_STATES, _DIRECTION_LEVELS = 500, 5
_MOST_REVERSED = 0.02  # This share of an input's effect may go the other way.
_LEAST_RECENT_ROWS = 200
# The plant has changed if a fit to its latest steps lowers the loss by this much for each held-out
# step, and by this much more in all.
_CHANGE, _LEAST_EVIDENCE = 0.15, 20.0


def rows_since_change(tested: Hypothesis, record: Record) -> int | None:
    """How many of the latest rows to keep, if a fit to those alone predicts them far better.

    `tested` was fitted to all the rows but the held-out ones, on which the two are compared.
    """
    count, rows, is_held_out = (
        len(record.rows),
        np.arange(len(record.rows)),
        record.trace.is_held_out,
    )
    model, linear = tested.model, with_order(tested, tested.model.order)
    whole = record.counting(is_held_out & (record.ages >= model.depth))
    usual_loss = misfit(model, whole) / max(whole.is_counted.sum(), 1)
    is_filter, gains = tested.is_free & ~tested.with_fixed_filter().is_free, {}
    while (count := 2 * count // 3) >= _LEAST_RECENT_ROWS:
        recent = record.counting((rows >= len(rows) - count) & (record.ages >= model.depth))
        training, testing = recent.counting(~is_held_out), recent.counting(is_held_out)
        # Steps that are only easier than the earlier ones, as in a calmer region, are no change.
        if misfit(model, testing) / max(testing.is_counted.sum(), 1) <= usual_loss:
            continue
        # A change in the loads or the noise alone is no reason to forget the dynamics.
        refiltered = fit(replace(tested, is_free=is_filter), training, steps=3)
        # A GP may have learned to imitate both plants at once, so a linear model is fitted too.
        starts = replace(refiltered, is_free=tested.is_free), fit_plainly(linear, training)
        refitted = min(misfit(fit(each, training, steps=5).model, testing) for each in starts)
        gain = misfit(refiltered.model, testing) - refitted
        gains[count] = gain - _CHANGE * testing.is_counted.sum() - _LEAST_EVIDENCE
    best = max(gains, key=gains.__getitem__, default=None)
    return best if best and gains[best] > 0 else None


def keeps_directions(model: Narx, trace: Trace, controlled: int) -> bool:
    """Whether each input pushes each of the first outputs the same way, from all real states.

    Where a controller held an input at its bound, a GP can give it any effect at all. A plan would
    then drive the plant the wrong way, in states that are too rare for a trial to meet.
    """
    rows = np.arange(0, len(trace), len(trace) // _DIRECTION_STATES + 1)
    states = model.along(trace.observations, trace.actions, trace.follows)[rows]
    steps, outputs = model.longest_delay + 1, model.columns[:controlled]
    observations = np.repeat(trace.observations[rows, None], steps, axis=1)
    for column, seen in enumerate(trace.actions.T):
        actions, ends = np.repeat(trace.actions[rows, None], steps, axis=1), []
        for level in np.linspace(seen.min(), seen.max(), _DIRECTION_LEVELS):
            actions[..., column] = level
            ends.append(model.free_run(states, actions, observations)[:, -1, outputs])
        effects = np.diff(ends, axis=0).reshape(-1, controlled) / model.unit[:controlled]
        up, down = effects.clip(min=0).sum(axis=0), -effects.clip(max=0).sum(axis=0)
        if np.minimum(up, down).max() > _MOST_REVERSED * (up + down).max():
            return False
    return True


def reach(model: Narx, trace: Trace) -> Array:
    """How far the outputs have strayed from the model's predictions, as steps ahead × outputs."""
    steps = max(min(model.longest_delay + _REACTION_STEPS, trace.typical_length // 2), 1)
    runs, outputs = trace.runs(steps + 1, _MARGIN_RUNS), model.columns[: model.outputs]
    states = model.along(trace.observations, trace.actions, trace.follows)
    errors = paths_along(Identified(model), trace, states, runs) - trace.observations[runs[:, 1:]]
    sizes = np.quantile(np.abs(errors[..., outputs]), _MARGIN_QUANTILE, axis=0)
    # A record without noise still gets a margin, which a soft limit needs.
    return np.maximum.accumulate(np.maximum(sizes, 0.01 * model.unit[: model.outputs]))
