"""Turns a model's filter into one for control, which leaves no steady offset."""

from dataclasses import replace

import numpy as np

from klrl.models.identification.fitting import Hypothesis, fit, misfit, plain_filter
from klrl.models.identification.narx import Narx
from klrl.models.identification.record import Record

_SLOWEST_RATE = 0.05  # The filter takes in at least about this share of a new load in each step.
_LEAST_GAIN = 1e-3


def offset_free(found: Hypothesis, record: Record) -> Narx:
    """The same dynamics, with disturbances that never fade, and the best gains for those.

    A record without loads would call for a filter that never corrects itself, so there is a floor.
    """
    model, p = found.model, found.model.outputs
    # A steady error e in the disturbance shows as a prediction error of e/damping.
    own = model.mean_slopes[range(p), : model.order, range(p)] + np.eye(1, model.order)
    damping = 1 - (own * (1 - model.gains[:, :-1].cumsum(axis=1))).sum(axis=1)
    least = np.maximum(_SLOWEST_RATE * damping.clip(max=1), _LEAST_GAIN)

    is_free = np.zeros_like(found.is_free)
    is_free[:, -model.order - 2 : -1] = True
    record, fits = record.counting(record.ages >= model.depth), []
    for start in (model, plain_filter(model)):
        gains = np.c_[start.gains[:, :-1], np.maximum(start.gains[:, -1], least)]
        start = replace(start, gains=gains, persistence=np.ones(p))
        fits.append(
            fit(replace(found, model=start, is_free=is_free), record, least_gains=least).model
        )
    return min(fits, key=lambda each: misfit(each, record))
