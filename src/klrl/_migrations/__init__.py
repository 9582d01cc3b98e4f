"""Brings the tree of an older file or pickle up to the present format, a version at a time."""

from typing import Any

from klrl._migrations import (
    v2_agents,
    v2_environments,
    v2_lifelong,
    v2_regression,
    v2_selection,
    v3_agents,
    v4_agents,
    v4_lifelong,
    v4_model_free,
    v4_regression,
    v4_selection,
)
from klrl._migrations.tree import Rules, rewrite

# For each version, the rules that make it from the one before.
_RULES: dict[int, Rules] = {
    2: v2_environments.RULES
    | v2_regression.RULES
    | v2_agents.RULES
    | v2_selection.RULES
    | v2_lifelong.RULES,
    3: v3_agents.RULES,
    4: v4_agents.RULES
    | v4_model_free.RULES
    | v4_regression.RULES
    | v4_selection.RULES
    | v4_lifelong.RULES,
}

FORMAT_VERSION = max(_RULES)


def migrate(tree: Any, version: int) -> Any:
    """`tree` as this release would have written it."""
    for later in range(version + 1, FORMAT_VERSION + 1):
        tree = rewrite(tree, _RULES[later])
    return tree
