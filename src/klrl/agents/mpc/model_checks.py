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


def reach(model: Narx, trace: Trace) -> Array:
    """How far the outputs have strayed from the model's predictions, as steps ahead × outputs."""
    steps = max(min(model.longest_delay + _REACTION_STEPS, trace.typical_length // 2), 1)
    runs, outputs = trace.runs(steps + 1, _MARGIN_RUNS), model.columns[: model.outputs]
    states = model.along(trace.observations, trace.actions, trace.follows)
    errors = paths_along(Identified(model), trace, states, runs) - trace.observations[runs[:, 1:]]
    sizes = np.quantile(np.abs(errors[..., outputs]), _MARGIN_QUANTILE, axis=0)
    # A record without noise still gets a margin, which a soft limit needs.
    return np.maximum.accumulate(np.maximum(sizes, 0.01 * model.unit[: model.outputs]))
