"""The export of a library of policies: the atoms, and each task's code and residual."""

import numpy as np

from klrl import _core
from klrl._checks import Array
from klrl._state import Model, Stateful, entries
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Interface
from klrl.kernels import kernel_from_state
from klrl.lifelong.task import Task
from klrl.parts.bounds import ActionBounds
from klrl.parts.task_names import TaskName, require_known

RESIDUAL_RIDGE = 4e-4  # It weights a residual's errors away from the task's stored states.


class Skill(Stateful, saved_as="Skill"):
    """A task's `code`, and its residual's `points` and `coefficients` (points × actions)."""

    _saved = entries("code", "points", "coefficients", "noise", "interface")

    def __init__(self, library: _core.SkillLibrary, task: Task, tolerance: float | None) -> None:
        self.noise, self.interface = task.noise, task.interface
        if tolerance is None:
            self.code = library.code(task.summary)
            self.points, self.coefficients = task.summary.states[:0], task.summary.actions[:0]
        else:
            fit = _core.fit_skill(
                library, task.summary, RESIDUAL_RIDGE, action_tolerance(task, tolerance)
            )
            self.code, self.points, self.coefficients = fit.code, fit.points, fit.coefficients

    @property
    def nbytes(self) -> int:
        return self.code.nbytes + self.points.nbytes + self.coefficients.nbytes


class SkillSet(Model, saved_as="SkillSet"):
    """Policies centre + Σₖ codeₖ·atomₖ + residual, where atomₖ = kernel(·, pool)·atoms[:, :, k]."""

    _saved = entries("kernel", "pool", "atoms", "centre", "skills", seed="_seed")

    def __init__(
        self,
        library: _core.SkillLibrary,
        skills: dict[TaskName, Skill],
        interface: Interface,
        seed: int,
    ) -> None:
        centre = ActionBounds(interface.actions.low, interface.actions.high).centre
        side_by_side = library.atom_coefficients()
        shape = (library.size, side_by_side.shape[1] // len(centre), len(centre))
        self.kernel = kernel_from_state(library.kernel.state())
        self.pool = library.points
        self.atoms = np.ascontiguousarray(side_by_side.reshape(shape).transpose(0, 2, 1))
        self.centre = centre
        self.skills = skills
        self._seed = seed

    @property
    def tasks(self) -> list[TaskName]:
        """The tasks' names."""
        return list(self.skills)

    @property
    def nbytes(self) -> int:
        """The size of the pool, the atoms, the codes and the residuals."""
        skills = sum(skill.nbytes for skill in self.skills.values())
        return self.pool.nbytes + self.atoms.nbytes + skills

    def policy(self, task: TaskName) -> KernelPolicy:
        """That task's policy, from its code and its residual."""
        require_known(task, self.tasks)
        points, coefficients = self.expansion(task)
        scaler, skill = _core.Scaler(points.shape[1]), self.skills[task]
        function = _core.KernelFunction(
            self.kernel.native, scaler, points, coefficients, self.centre
        )
        return KernelPolicy(function, skill.interface, skill.noise, self._seed)

    def expansion(self, task: TaskName) -> tuple[Array, Array]:
        """The points and coefficients of a task's policy, without its constant offset."""
        skill = self.skills[task]
        shared = (self.atoms * skill.code).sum(axis=2)
        return np.vstack([self.pool, skill.points]), np.vstack([shared, skill.coefficients])


def action_tolerance(task: Task, tolerance: float) -> Array:
    """The error allowed in each action, in units of the noise that the policy was trained with."""
    floor = 1e-9 * np.abs(task.summary.actions).max(axis=0) + 1e-100
    allowed: Array = np.maximum(tolerance * task.noise, floor)
    return allowed
