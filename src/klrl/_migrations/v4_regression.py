"""From format 3 to 4: the streaming estimators, which were pickled attribute by attribute.

Those pickles name classes that have moved or gone. `provide_retired_classes` lets `pickle` build
inert records in their place, and `estimator_state` turns the records into trees of format 4.
Kernels and online GPs have brought themselves up to date by then, and go in as they are.
"""

import math
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from klrl._migrations.tree import Node, Rules, python_object, without

RULES: Rules = {}  # Files of format 3 hold no estimators.

_RETIRED_CLASSES = {
    "klrl.fitting.likelihood": ["Rows"],
    "klrl.sklearn.gp": ["_GroupGPs", "_Recipe"],
    "klrl.sklearn.komp": ["_Expansion", "_Recipe"],
    "klrl.sklearn.memory": ["Memory"],
    "klrl.sklearn.monitor": ["Forecasts", "Monitor"],
    "klrl.sklearn.stream": ["Stream"],
    "klrl.sklearn.tuning": ["Choices", "Tuning"],
    "klrl.sklearn.warp": ["Warp"],
}
_RETIRED_ATTRIBUTES = (
    *("n_epochs", "_time_columns"),
    *("kernel_", "noise_", "noise_std_", "y_mean_", "y_scale_", "_early_rows", "_next_tuning"),
    *("gp_", "points_", "weights_", "_iterate", "_rows_visited", "_rows_known"),
)


class Record(tuple[Any, ...]):
    """Takes the fields of a named tuple, or the attributes of any other object."""

    def __new__(cls, *fields: Any) -> "Record":
        return super().__new__(cls, fields)


def provide_retired_classes() -> None:
    for path, names in _RETIRED_CLASSES.items():
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module).update(dict.fromkeys(names, Record))


def estimator_state(state: dict[str, Any]) -> tuple[dict[str, Any], Node]:
    """A pickled estimator's attributes that stay as they are, and trees for those that do not."""
    attributes = {"outliers": "auto"} | without(state, *_RETIRED_ATTRIBUTES)
    if "kernel_" in state:
        stream, times = _first_stream(state), None
    elif isinstance(state.get("_stream"), Record):
        stream, times = state["_stream"], state["_time_columns"]
    else:
        return attributes, {}
    kinds = ["time" if j in (times or ()) else "number" for j in range(state["n_features_in_"])]
    plain = {"labels": (), "codes": None, "fill": None, "flags_missing": False}
    encodings = [python_object("ColumnEncoding", plain | {"kind": kind}) for kind in kinds]
    trees = {"_stream": _stream(stream), "_encodings": None if times is None else encodings}
    return attributes | {"_is_numeric": not times}, trees


def _stream(stream: Any) -> Node:
    """The tree of the second release's `Stream`."""
    tuning, recipe, choices = _tuning(stream.tuning), _recipe(stream._recipe), stream._choices
    if choices is not None:
        names = ("kernel", "noise", "normalize_y", "tuning_size", "seed", "time_column")
        choices = python_object("Choices", dict(zip(names, choices, strict=True), outliers="auto"))
    forecasts = _attributes(stream._forecasts)
    state = _attributes(stream) | {
        "tuning": tuning,
        "learner": _learner(stream.learner, tuning, recipe),
        "recipe": recipe,
        "choices": choices,
        "monitor": python_object("Monitor", _attributes(stream._monitor)),
        "forecasts": python_object("Forecasts", forecasts | {"changes": [*forecasts["changes"]]}),
        "memory": _memory(stream._memory),
        "stuck": python_object("StuckTargets", {"last": [], "run": 0}),
        "is_too_small": False,
        "history": _memory(stream._history),
    }
    return python_object("Stream", state)


def _first_stream(old: dict[str, Any]) -> Any:
    """The second release's `Stream` for a first release's estimator.

    It can retune only if the estimator still held its first rows.
    """
    outputs, early, size = len(old["y_mean_"]), old["_early_rows"], old["tuning_size"]
    tuning = SimpleNamespace(
        warp=SimpleNamespace(columns={}),
        kernel=old["kernel_"],
        groups=[np.arange(outputs)],
        noises=np.array([old["noise_"]]),
        y_mean=old["y_mean_"],
        y_scale=old["y_scale_"],
    )
    if "gp_" in old:
        settings = {"tol": 0.0, "novelty": old["novelty"], "forgetting": old["forgetting"]}
        learner = SimpleNamespace(gps=[old["gp_"]])
    else:
        settings = {name: old[name] for name in ("tol", "step_size", "batch_size")}
        points = old["points_"]
        masses = np.full(len(points), old["_rows_known"] / max(len(points), 1))
        room = old["max_size"] or len(points)
        learner = SimpleNamespace(points=points, weights=old["weights_"], masses=masses, room=room)

    seen, noise, none = len(early[0]) if early else 0, old["noise"], np.empty((0, outputs))
    chunks = [((early[0], early[1], np.ones(seen)), np.arange(seen))] if early else []
    held = {"first": 0, "end": seen, "held": seen, "chunks": chunks}
    kernel = getattr(old["kernel"], "kernel", old["kernel"])  # it may be in an adapter
    noises = None if noise is None else np.full(outputs, float(noise))
    calibrates, ones = bool(early) and noise is None, np.ones(outputs)
    return SimpleNamespace(
        tuning=tuning,
        learner=learner,
        _recipe=SimpleNamespace(max_size=old["max_size"], **settings),
        _choices=(kernel, noises, old["normalize_y"], size, 0, None) if early else None,
        _monitor=SimpleNamespace(scale=ones, first_scale=ones, errors=none, deviations=none),
        _forecasts=SimpleNamespace(scale=0 * ones, z=none, changes=[]),
        _memory=SimpleNamespace(size=size, latest=size, **held),
        _history=SimpleNamespace(size=min(size, 256) // 2 + 1, latest=0, **held),
        pending=[],
        seen=seen,
        tuned_at=seen,
        alarmed_at=0,
        due=2 * seen if early else math.inf,
        pause=32,
        change=None,
        change_size=0.0,
        calibrates=calibrates,
        max_error=10.0 * calibrates,
    )


def _attributes(record: Any) -> Node:
    return {name.lstrip("_"): value for name, value in vars(record).items()}


def _tuning(tuning: Any) -> Node:
    warp = python_object("Warp", _attributes(tuning.warp))
    return python_object("Tuning", _attributes(tuning) | {"warp": warp})


def _recipe(recipe: Any) -> Node:
    kind = "OnlineGPRecipe" if hasattr(recipe, "forgetting") else "KompRecipe"
    return python_object(kind, _attributes(recipe))


def _learner(learner: Any, tuning: Node, recipe: Node) -> Node:
    if hasattr(learner, "gps"):
        return python_object("GroupGPs", {"gps": learner.gps, "groups": tuning["state"]["groups"]})
    state = _attributes(learner)
    return python_object(
        "KompExpansion", state | {"recipe": recipe, "tuning": tuning, "max_size": state["room"]}
    )


def _memory(memory: Any) -> Node:
    state = _attributes(memory)
    chunks = [[*rows, numbers] for rows, numbers in state["chunks"]]
    return python_object("RowReservoir", state | {"chunks": chunks})
