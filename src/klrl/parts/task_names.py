"""The names of the tasks in a stream."""

from typing import TypeAlias

import numpy as np

TaskName: TypeAlias = str | int


def as_task_name(task: object) -> TaskName:
    if isinstance(task, str):
        return str(task)
    if isinstance(task, int | np.integer):
        return int(task)
    raise TypeError(f"task must be a string or an integer, got {task!r}")


def unused_name(tasks: list[TaskName]) -> str:
    """The first free name of the form "task-N", counting from the number of tasks."""
    taken = set(tasks)
    names = (f"task-{number}" for number in range(len(taken), 2 * len(taken) + 1))
    return next(name for name in names if name not in taken)


def require_known(task: object, tasks: list[TaskName]) -> None:
    if task not in tasks:
        shown = ", ".join(map(repr, tasks[:10])) + ", …" * (len(tasks) > 10)
        raise KeyError(f"task {task!r} is not known; the tasks are [{shown}]")
