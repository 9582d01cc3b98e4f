"""Tells an observation that rises steadily and matters, such as wear, from a mere clock."""

import numpy as np

from klrl.models.regression import OutputGPs
from klrl.models.replay import Replay
from klrl.models.settings import ModelSettings
from klrl.parts.functions import even_sample

_MIN_STEPS, _FITTED_ROWS, _POINTS = 500, 1500, 60
_TESTED_SHARE = 0.15
_LEAST_GAIN = 1.5  # A trend must divide some error by this.
_NEGLIGIBLE = 0.02  # An error of less than this many deviations hardly counts.


def telling_trends(replay: Replay, settings: ModelSettings) -> tuple[int, ...]:
    """The drifting columns, if they help to predict the latest steps from the earlier ones.

    On steps that were held out at random, a clock would help too, by dating each disturbance.
    """
    drifting = tuple(np.flatnonzero(replay.scales.drifting).tolist())
    if not drifting or len(replay) < _MIN_STEPS:
        return ()
    changes = (replay.next_states - replay.states)[:, ~replay.scales.drifting]
    x, y = np.hstack([replay.states, replay.actions]), np.c_[changes, replay.rewards]
    split = int((1 - _TESTED_SHARE) * len(replay))
    rows = np.sort(even_sample(split, _FITTED_ROWS))
    errors = []
    for trends in ((), drifting):
        rng = np.random.default_rng(0)
        fit = OutputGPs.fit(
            None, x[rows], y[rows], _POINTS, settings, rng, likelihood="robust", trends=trends
        )
        misses = np.abs(fit(x[split:]) - y[split:]).mean(axis=0)
        errors.append(misses + _NEGLIGIBLE * y.std(axis=0))
    return drifting if (errors[0] > _LEAST_GAIN * errors[1]).any() else ()
