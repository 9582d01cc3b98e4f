"""The export of a library of models."""

from klrl._state import Model, entries
from klrl.control.kernel_policy import KernelPolicy
from klrl.lifelong.models.task import size_of
from klrl.parts.task_names import TaskName, require_known


class PolicySet(Model, saved_as="PolicySet"):
    """The tasks' policies, and nothing else."""

    _saved = entries(policies="_policies")

    def __init__(self, policies: dict[TaskName, KernelPolicy]) -> None:
        self._policies = policies

    @property
    def tasks(self) -> list[TaskName]:
        """The tasks' names."""
        return list(self._policies)

    @property
    def nbytes(self) -> int:
        """The size of the policies' arrays."""
        return sum(size_of(policy.function) for policy in self._policies.values())

    def policy(self, task: TaskName) -> KernelPolicy:
        """That task's policy."""
        require_known(task, self.tasks)
        return self._policies[task]
