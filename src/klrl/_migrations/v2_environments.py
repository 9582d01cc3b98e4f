"""From format 1 to 2: spaces and environments."""

from klrl._migrations.tree import Node, Rules, python_object


def _with_dtypes(space: Node) -> Node:
    """Format 1 left out the type of a Discrete."""
    match space["kind"]:
        case "Discrete":
            return space | {"dtype": "int64"}
        case "Tuple" | "OneOf":
            return space | {"parts": [_with_dtypes(part) for part in space["parts"]]}
        case "Dict":
            return space | {"parts": [[key, _with_dtypes(part)] for key, part in space["parts"]]}
    return space


RULES: Rules = {
    "Actions": lambda state: python_object("Actions", _with_dtypes(state)),
    "Observations": lambda state: python_object("Observations", _with_dtypes(state)),
    "Interface": lambda state: python_object("Interface", state | {"statistics": None}),
}
