"""From format 1 to 2: the agents and the lifelong learner."""

from klrl._migrations.tree import Rules

RULES: Rules = {}
