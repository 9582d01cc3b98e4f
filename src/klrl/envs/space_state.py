"""Gymnasium spaces as arrays and plain values, so that a loaded agent needs no environment."""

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
            return spaces.Discrete(fields["n"], start=fields["start"])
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
