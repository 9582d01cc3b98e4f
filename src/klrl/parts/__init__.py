"""The building blocks of the learners. docs/extending.md makes an agent from them."""

from klrl._core import (
    Buffer,
    ColumnScales,
    GaussianActor,
    GreedyActor,
    KernelFunction,
    Regression,
    Scaler,
    collect,
    discounted_sums,
)
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.parts.functions import constant_function, fit_function
from klrl.parts.race import Entrant, Race
from klrl.parts.rewards import winsorized_rewards as believed_rewards
from klrl.parts.scaling import learned_relevance, unit_variance_scaler
from klrl.parts.settings import Settings, setting

__all__ = [
    "Buffer",
    "ColumnScales",
    "Entrant",
    "GaussianActor",
    "GreedyActor",
    "KernelFunction",
    "Race",
    "Regression",
    "Scaler",
    "Settings",
    "Stateful",
    "Stream",
    "believed_rewards",
    "collect",
    "constant_function",
    "derive_seed",
    "discounted_sums",
    "entries",
    "fit_function",
    "learned_relevance",
    "setting",
    "unit_variance_scaler",
]
