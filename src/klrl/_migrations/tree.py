"""The trees that `klrl._state.encode` makes, as migrations see them.

A rule sees only arrays and plain values, never today's classes, so it stays right as they change.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Node: TypeAlias = dict[str, Any]
# By the name of a kind of object: a function from its old state to the node that replaces it.
Rules: TypeAlias = dict[str, Callable[[Node], Any]]


def python_object(kind: str, state: Node) -> Node:
    return {"$object": kind, "state": state}


def core_object(kind: str, state: Node) -> Node:
    return {"$core": kind, "state": state}


def without(state: Node, *names: str) -> Node:
    return {name: value for name, value in state.items() if name not in names}


def rewrite(tree: Any, rules: Rules) -> Any:
    """A copy with the rules applied, to an object's parts before the object itself.

    An object of the core is looked up as `_core.NAME`.
    """
    if isinstance(tree, list):
        return [rewrite(item, rules) for item in tree]
    if not isinstance(tree, dict):
        return tree
    node = {key: rewrite(item, rules) for key, item in tree.items()}
    kind = f"_core.{node['$core']}" if "$core" in node else node.get("$object")
    return rules[kind](node["state"]) if kind in rules else node
