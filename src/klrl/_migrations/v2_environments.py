"""From format 1 to 2: spaces and environments."""

from klrl._migrations.tree import Rules

RULES: Rules = {}
