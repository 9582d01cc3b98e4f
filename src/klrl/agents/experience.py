"""The data that an update reads."""

from typing import NamedTuple, TypeAlias

from klrl import _core
from klrl._checks import Array

# An evaluation is a real segment that one policy plays without noise. Its return is stored at
# evaluation_returns[the policy's key][the segment's first step].
EvaluationReturns: TypeAlias = dict[int, dict[int, float]]


class Experience(NamedTuple):
    """A snapshot, which later steps do not change."""

    buffer: _core.Buffer
    steps: int  # This counts all real steps. The buffer holds the latest, after any simulated ones.
    evaluation_returns: EvaluationReturns
    evaluating: int | None  # This is the key of the policy that is being evaluated now.
    own_steps: int  # These are the steps that did not come from a log.
    explored_steps: int  # These are the own steps that had exploration noise.
    new_steps: int  # These were taken since the last update.
    baseline_spread: Array | None = None  # This is the σ of a baseline's actions, if there is one.
