"""From format 1 to 2: kernels and the online GP."""

from klrl._migrations.tree import Rules, python_object

RULES: Rules = {
    "KernelFamily": lambda state: python_object(
        "KernelFamily", state | {"variances": None, "noise": None}
    ),
}
