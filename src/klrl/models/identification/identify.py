"""`klrl.identify`."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from klrl import _core
from klrl._checks import Seed, as_count, as_seed
from klrl.envs.actions import Actions
from klrl.envs.observations import Observations
from klrl.models.columns import Columns
from klrl.models.dynamics_model import DynamicsModel
from klrl.models.identification.identified import Identified
from klrl.models.identification.record import MAX_INPUTS, MAX_OUTPUTS, MIN_STEPS, Record
from klrl.models.identification.search import search
from klrl.models.readings import Readings, trace_of
from klrl.models.tables import named_columns

MAX_DELAY = 500
_MAX_ROWS = 100_000


def identify(
    outputs: Any,
    inputs: Any,
    episodes: Any = None,
    *,
    max_delay: int = 50,
    feedthrough: bool = False,
    rng: Seed = 0,
) -> DynamicsModel:
    """A model of how `outputs` (n, p) answer `inputs` (n, a), from arrays or data frames.

    Rows are evenly spaced in time, and row t's inputs are held from row t's outputs until the next
    row's. The model is linear in the past, plus a GP where that helps. It finds its own lags, and
    delays of up to `max_delay` steps. It warns of any input whose effect the data do not show.

    - `episodes`: a label for each row, or a flag that is true where an episode starts. A missing
      reading, or a gap in a frame's dates, also starts one.
    - `feedthrough`: lets a row's inputs act on that same row's outputs, as inputs that are not held
      between samples do. Never use it on a log of a controller, which it would learn backwards.
    """
    delay = as_count(max_delay, "max_delay", minimum=0, maximum=MAX_DELAY)
    random = np.random.default_rng(as_seed(rng))
    observed, driving = (
        _space(outputs, "outputs", MAX_OUTPUTS),
        _space(inputs, "inputs", MAX_INPUTS),
    )
    read = Readings.of(outputs, "outputs", Columns(observed), None, gaps=True)
    applied = Readings.of(inputs, "inputs", Columns(driving), None, gaps=True)
    trace = trace_of(read, applied, episodes, feedthrough=bool(feedthrough))
    if not MIN_STEPS <= (steps := int(trace.follows.sum())) <= _MAX_ROWS:
        raise ValueError(
            f"outputs must have from {MIN_STEPS} to {_MAX_ROWS:,} rows that follow another in the "
            f"same episode, got {steps:,}"
        )
    scales = _core.ColumnScales(trace.observations)  # A wild reading must not set the scale.
    trace = replace(trace, observations=trace.observations.clip(scales.low, scales.high))

    record = Record.of(trace, [*range(observed.shape[0])], [])
    identified = Identified.of(*search(record, delay, random), record, random)
    spaces, names = (Observations(observed), Actions(driving)), (read.names, applied.names)
    model = DynamicsModel(identified, trace, *spaces, names, feedthrough=bool(feedthrough))
    for note in model.step_response().notes:
        warnings.warn(note, stacklevel=2)
    return model


def _space(table: Any, name: str, limit: int) -> Box:
    """Of one row."""
    try:
        parts = [column for _, column in named_columns(table, name) or [(None, table)]]
        width = sum(math.prod(np.shape(part)[1:]) for part in parts)
    except ValueError as error:
        raise ValueError(f"{name} must be a table of numbers: {error}") from None
    if not 0 < width <= limit:
        raise ValueError(
            f"{name} must have a row for each step and 1 to {limit} columns, got {width}"
        )
    return Box(-np.inf, np.inf, (width,), np.float64)
