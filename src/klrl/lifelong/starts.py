"""Builds a new task's first policy from the skills of the tasks that it resembles."""

import numpy as np

from klrl import _core
from klrl._state import Stateful, entries
from klrl.lifelong.identification import Neighbour
from klrl.lifelong.skills import SkillSet, TaskName
from klrl.lifelong.task import Task


class Start(Stateful, saved_as="Start"):
    """A policy to try, and the return expected of it."""

    _saved = entries("policy", "expected")

    def __init__(self, policy: _core.KernelPolicy, expected: float) -> None:
        self.policy, self.expected = policy, expected


def mixed_start(
    neighbours: list[Neighbour], skills: SkillSet, tasks: dict[TaskName, Task]
) -> Start:
    """The neighbours' mean policy, on the nearest one's points, which are fewer than the pool's."""
    onto = tasks[neighbours[0].task].summary.policy.dictionary
    weights = np.sum(
        [
            each.share * each.sign * _core.project_expansion(onto, *skills.expansion(each.task))
            for each in neighbours
        ],
        axis=0,
    )
    return Start(
        _core.KernelPolicy(onto, weights, skills.centre),
        sum(each.share * tasks[each.task].score for each in neighbours),
    )
