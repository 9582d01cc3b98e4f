"""From format 2 to 3: policies gain a memory."""

from klrl._migrations.tree import Rules, python_object

RULES: Rules = {
    "KernelPolicy": lambda state: python_object("KernelPolicy", state | {"memory": None}),
}
