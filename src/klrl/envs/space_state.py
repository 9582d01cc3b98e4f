"""Gymnasium spaces as arrays and plain values, to save them and to compare them."""

from typing import Any

import numpy as np
from gymnasium import spaces


def describe_space(space: spaces.Space[Any]) -> dict[str, Any]:
    fields: dict[str, Any]
    match space:
        case spaces.Box():
            fields = {"kind": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            fields = {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
            fields["dtype"] = np.dtype(space.dtype).name
        case spaces.MultiDiscrete():
            fields = {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            fields = {"kind": "MultiBinary", "n": space.n}
        case spaces.Text():
            fields = {
                "kind": "Text",
                "lengths": [space.min_length, space.max_length],
                "characters": "".join(space.character_list),
            }
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            fields = {"kind": kind, "parts": [describe_space(part) for part in space.spaces]}
        case spaces.Dict():
            parts = [[key, describe_space(part)] for key, part in space.spaces.items()]
            fields = {"kind": "Dict", "parts": parts}
        case _:
            raise ValueError(f"klrl needs spaces that flatten to a fixed size, got {space}")
    return fields


def build_space(fields: dict[str, Any]) -> spaces.Space[Any]:
    match fields["kind"]:
        case "Box":
            low = np.asarray(fields["low"])
            return spaces.Box(low, fields["high"], low.shape, low.dtype.type)
        case "Discrete":
            # Older versions of Gymnasium take no dtype, so the default is not passed.
            dtype = {} if fields["dtype"] == "int64" else {"dtype": fields["dtype"]}
            return spaces.Discrete(fields["n"], start=fields["start"], **dtype)
        case "MultiDiscrete":
            nvec = fields["nvec"]
            return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=fields["start"])
        case "MultiBinary":
            return spaces.MultiBinary(fields["n"])
        case "Text":
            shortest, longest = fields["lengths"]
            return spaces.Text(longest, min_length=shortest, charset=fields["characters"])
        case "Tuple":
            return spaces.Tuple(map(build_space, fields["parts"]))
        case "OneOf":
            return spaces.OneOf(map(build_space, fields["parts"]))
        case "Dict":
            return spaces.Dict([(key, build_space(part)) for key, part in fields["parts"]])
    raise ValueError(f"{fields['kind']!r} is not a kind of space")


def same_actions(first: spaces.Space[Any], second: spaces.Space[Any]) -> bool:
    """A Discrete's type may differ, since its actions are passed as Python's integers."""
    if isinstance(first, spaces.Discrete | spaces.MultiBinary):
        return _encoding(first, False) == _encoding(second, False)
    return first == second


def same_observations(
    first: spaces.Space[Any], second: spaces.Space[Any], *, any_order: bool
) -> bool:
    """Bounds and numeric types may differ, since no learner reads them.

    With `any_order`, so may the order of a Dict's keys and of a Text's characters.
    """
    return _encoding(first, any_order) == _encoding(second, any_order)


def _encoding(space: spaces.Space[Any], any_order: bool) -> tuple[Any, ...]:
    """All that decides what a space's flattened values mean."""
    arrange: Any = frozenset if any_order else tuple
    match space:
        case spaces.Discrete():
            return "Discrete", int(space.n), int(space.start)
        case spaces.MultiDiscrete():
            return "MultiDiscrete", space.shape, *space.nvec.flat, *space.start.flat
        case spaces.MultiBinary():
            return "MultiBinary", space.shape
        case spaces.Text():
            return "Text", space.max_length, arrange(space.character_list)
        case spaces.Tuple() | spaces.OneOf():
            parts = (_encoding(part, any_order) for part in space.spaces)
            return "Tuple" if isinstance(space, spaces.Tuple) else "OneOf", *parts
        case spaces.Dict():
            return "Dict", arrange((key, _encoding(part, any_order)) for key, part in space.items())
    return "Box", space.shape
