"""From format 1 to 2: kernels and the online GP."""

from klrl._migrations.tree import Rules

RULES: Rules = {}
